//! Replaces guarded files in a way that no jail can redirect.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{AtFlags, Mode, OFlags};

use super::rules::QUARANTINED;
use super::view::Contents;

pub fn put_with_folders(path: &Path, contents: &Contents) -> io::Result<()> {
    let missing = path.ancestors().skip(1).take_while(|it| it.symlink_metadata().is_err());
    for missing in Vec::from_iter(missing).into_iter().rev() {
        let (outer, name) = folder_and_name(missing)?;
        rustix::fs::mkdirat(outer, name, Mode::from_raw_mode(0o777))?;
    }
    put(path, contents, None)
}

/// Replaces what is at `path` in one step, on a new inode. No link is followed.
pub fn put(path: &Path, contents: &Contents, modified: Option<SystemTime>) -> io::Result<()> {
    let (folder, name) = folder_and_name(path)?;
    let draft = format!(".autohand-{}{QUARANTINED}", std::process::id());
    let _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty());
    let write = || match contents {
        Contents::File { bytes, mode } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::openat(&folder, &draft, flags, Mode::RUSR)?);
            file.write_all(bytes)?;
            file.set_permissions(Permissions::from_mode(*mode))?;
            modified.map_or(Ok(()), |time| file.set_modified(time))
        }
        Contents::Link(target) => Ok(rustix::fs::symlinkat(target, &folder, &draft)?),
        Contents::Other => Err(io::ErrorKind::Unsupported.into()),
    };
    let renamed = write().and_then(|()| Ok(rustix::fs::renameat(&folder, &draft, &folder, name)?));
    renamed.inspect_err(|_| _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty()))
}

pub(super) fn folder_and_name(path: &Path) -> io::Result<(File, &std::ffi::OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    Ok((autohand_sandbox::open_without_symlinks(folder)?, name))
}
