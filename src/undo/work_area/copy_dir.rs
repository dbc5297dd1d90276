//! The folder that holds one run's copy of the workspace.
//!
//! ```text
//! at/PATH      the copy of /PATH; the jail can write only these
//! aside/       what was in at/, while a check has that place
//! objects/     the files as they were at the start
//! start.json   written once the copy is whole
//! ```

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use anyhow::{Context, Result};

use crate::base::files::{self, create_private, is_private};
use crate::base::folder_lock::FolderLock;
use crate::undo::checkpoint::folder::OpenFolder;

const ASIDE: &str = "aside";
const START_FILE: &str = "start.json";

pub struct CopyDir {
    pub folder: PathBuf,
    /// If set, the folder is not removed on drop, because it holds the only copy of a task's work.
    pub is_kept: bool,
    /// If set, nobody waits for the folder's removal.
    pub is_large: bool,
    claim: FolderLock,
}

impl CopyDir {
    /// `home` is autohand's, and `writable` what a jail of this workspace could write.
    pub fn new(home: &Path, writable: &[PathBuf]) -> Result<Self> {
        let mut parents =
            parents(home, writable).filter(|parent| create_private(parent).is_ok() && is_private(parent));
        let parent =
            parents.next().context("there is no private folder for a copy of the workspace; set TMPDIR")?;
        let folder = tempfile::Builder::new().prefix("").tempdir_in(parent)?.keep();
        Ok(Self { claim: FolderLock::on_new(&folder)?, folder, is_kept: false, is_large: false })
    }

    /// The copies left by runs that were killed.
    pub fn abandoned(home: &Path, writable: &[PathBuf]) -> Vec<Self> {
        let parents = parents(home, writable).filter(|parent| is_private(parent));
        let claimed =
            parents.flat_map(|parent| FolderLock::on_abandoned(&parent, |it| it.join(START_FILE).exists()));
        claimed.map(|(folder, claim)| Self { folder, is_kept: true, is_large: false, claim }).collect()
    }

    pub fn mirror(&self) -> PathBuf {
        self.folder.join("at")
    }

    pub fn copy_of(&self, real: &Path) -> PathBuf {
        self.mirror().join(real.strip_prefix("/").unwrap_or(real))
    }

    /// Puts a link to `real` where its copy would be.
    pub fn link_to(&self, real: &Path) -> io::Result<PathBuf> {
        let link = self.copy_of(real);
        create_private(&link.with_file_name(""))?;
        std::os::unix::fs::symlink(real, &link).map(|()| link)
    }

    pub fn set_aside(&self) -> io::Result<()> {
        fs::rename(self.mirror(), self.folder.join(ASIDE))
    }

    /// Does nothing if nothing has been set aside.
    pub fn put_back(&self) -> io::Result<()> {
        let aside = self.folder.join(ASIDE);
        if !aside.exists() {
            return Ok(());
        } else if self.mirror().exists() {
            remove(&self.mirror())?;
        }
        fs::rename(aside, self.mirror())
    }

    pub fn start_file(&self) -> PathBuf {
        self.folder.join(START_FILE)
    }

    /// `rm` holds the folder's lock. What it leaves counts as abandoned, and a later run removes it.
    fn remove_in_background(&self) -> io::Result<()> {
        let mut rm = Command::new("/bin/rm");
        rm.arg("-rf").arg(&self.folder).env_clear().current_dir("/").process_group(0);
        rm.stdin(self.claim.shared()?).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
    }
}

impl Drop for CopyDir {
    fn drop(&mut self) {
        if !self.is_kept {
            // The start file goes first, or a half-removed copy would look like a task's work.
            let _ = fs::remove_file(self.start_file());
            if !self.is_large || self.remove_in_background().is_err() {
                let _ = remove(&self.folder);
            }
        }
    }
}

pub fn remove(path: &Path) -> io::Result<()> {
    OpenFolder::holding(path).and_then(|(parent, name)| parent.remove_all(name))
}

/// The folders that may hold copies. They lie outside autohand's home, which is refused as a workspace. The
/// temp folder comes second, as it is often in memory.
fn parents(home: &Path, writable: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let beside_home = PathBuf::from([home.as_os_str(), "-copies".as_ref()].join(std::ffi::OsStr::new("")));
    let name = format!("autohand-{}-copies", rustix::process::geteuid().as_raw());
    let in_temp = std::env::temp_dir().canonicalize().map(|temp| temp.join(name));
    [beside_home].into_iter().chain(in_temp).filter(|parent| !files::is_within_any(parent, writable))
}
