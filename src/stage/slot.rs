//! The folder that holds one run's copy of the workspace.
//!
//! ```text
//! at/PATH      the copy of /PATH; the jail can write only these
//! objects/     the files as they were at the start
//! start.json   written once the copy is whole
//! ```

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::broker::files::{self, Stamp};
use crate::broker::store::create_private;
use crate::checkpoint::folder::Folder;

pub struct Slot {
    pub folder: PathBuf,
    /// It holds work that is nowhere else.
    pub is_kept: bool,
    /// Tells other runs that this one is alive.
    _lock: File,
}

impl Slot {
    /// `home` is autohand's, and `writable` what a jail of this workspace could write.
    pub fn new(home: &Path, writable: &[PathBuf]) -> Result<Self> {
        let mut parents =
            parents(home, writable).filter(|parent| create_private(parent).is_ok() && is_private(parent));
        let parent =
            parents.next().context("there is no private folder for a copy of the workspace; set TMPDIR")?;
        let folder = tempfile::Builder::new().prefix("").tempdir_in(parent)?.keep();
        let lock = File::open(&folder)?;
        let _ = lock.try_lock();
        Ok(Self { folder, is_kept: false, _lock: lock })
    }

    /// Those of runs that were killed.
    pub fn abandoned(home: &Path, writable: &[PathBuf]) -> Vec<Self> {
        let parents = parents(home, writable).filter(|parent| is_private(parent));
        let folders =
            parents.filter_map(|parent| parent.read_dir().ok()).flatten().flatten().map(|it| it.path());
        let claim = |folder: PathBuf| {
            // One that is just starting has no lock yet.
            let is_old =
                Stamp::of(&folder)?.age() > Duration::from_secs(10) || folder.join("start.json").exists();
            let lock = File::open(&folder).ok().filter(|lock| is_old && lock.try_lock().is_ok())?;
            Some(Self { folder, is_kept: true, _lock: lock })
        };
        folders.filter_map(claim).collect()
    }

    pub fn mirror(&self) -> PathBuf {
        self.folder.join("at")
    }

    pub fn copy_of(&self, real: &Path) -> PathBuf {
        self.mirror().join(real.strip_prefix("/").unwrap_or(real))
    }

    pub fn start_file(&self) -> PathBuf {
        self.folder.join("start.json")
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if !self.is_kept {
            // First, or a copy that is half removed would pass for a task's work.
            let _ = fs::remove_file(self.start_file());
            let _ = remove(&self.folder);
        }
    }
}

pub fn remove(path: &Path) -> io::Result<()> {
    Folder::holding(path).and_then(|(parent, name)| parent.remove_all(name))
}

/// Autohand's home itself is refused as a workspace. The temp folder comes second, being often in memory.
fn parents(home: &Path, writable: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let beside_home = PathBuf::from([home.as_os_str(), "-copies".as_ref()].join(std::ffi::OsStr::new("")));
    let name = format!("autohand-{}-copies", rustix::process::geteuid().as_raw());
    let in_temp = std::env::temp_dir().canonicalize().map(|temp| temp.join(name));
    [beside_home].into_iter().chain(in_temp).filter(|parent| !files::is_within_any(parent, writable))
}

fn is_private(folder: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    folder.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o077 == 0)
}
