//! The jail's own temp and cache folders, inside the two that macOS keeps for each account.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;

use super::{files, sys};
use crate::AbsPath;
use crate::error::Step;
use crate::seatbelt::Marks;

/// Where `/usr/bin/git`, `cc` and `make` remember the real tools. Finding them again takes seconds.
const TOOL_CACHE: &str = "xcrun_db";

/// The temp folder is the first.
pub fn folders(marks: Marks) -> io::Result<Vec<AbsPath>> {
    let own = |kind| {
        let accounts = sys::account_folder(kind).and_then(fs::canonicalize).step("find your temp folder")?;
        AbsPath::new(files::as_stored(&accounts).join(marks.folder_name())).map_err(io::Error::other)
    };
    [libc::_CS_DARWIN_USER_TEMP_DIR, libc::_CS_DARWIN_USER_CACHE_DIR].into_iter().map(own).collect()
}

/// `mktemp`, clang and Foundation ignore `TMPDIR` and ask the system, which appends
/// `DIRHELPER_USER_DIR_SUFFIX`.
pub fn temp_variables(temp: &AbsPath) -> Vec<(&'static str, OsString)> {
    vec![
        ("TMPDIR", temp.as_os_str().into()),
        ("DIRHELPER_USER_DIR_SUFFIX", temp.file_name().unwrap_or_default().into()),
        (TOOL_CACHE, temp.join(TOOL_CACHE).into()),
        // zsh's here-documents.
        ("TMPPREFIX", temp.join("zsh").into()),
    ]
}

/// Dropping it removes the folders.
pub struct Temp(Vec<AbsPath>);

impl Temp {
    pub fn create(folders: &[AbsPath]) -> io::Result<Self> {
        let mut temp = Self(Vec::new());
        for folder in folders {
            DirBuilder::new().mode(0o700).create(folder)?;
            temp.0.push(folder.clone());
        }
        // The jail gets a copy, since the host runs whichever tools its own cache names.
        if let Some(first) = folders.first() {
            let _ = fs::copy(first.with_file_name(TOOL_CACHE), first.join(TOOL_CACHE));
        }
        Ok(temp)
    }

    pub fn folders(&self) -> &[AbsPath] {
        &self.0
    }
}

impl Drop for Temp {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

/// Call it only when no command is left that could change the files meanwhile.
pub fn remove(folders: &[AbsPath]) {
    for folder in folders {
        if fs::remove_dir_all(folder).is_err() {
            make_removable(folder.to_path_buf());
            let _ = fs::remove_dir_all(folder);
        }
    }
}

/// Go and Bazel make read-only folders.
fn make_removable(top: PathBuf) {
    let mut pending = vec![top];
    while let Some(path) = pending.pop() {
        files::clear_immutable(&path);
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
            pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
}
