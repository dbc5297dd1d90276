//! A lock on a folder, which tells other runs that its owner is alive.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::files::FileStamp;

/// A folder younger than this may belong to a run that has yet to lock it.
const TIME_TO_CLAIM: Duration = Duration::from_secs(10);

pub struct FolderLock {
    lock: File,
}

impl FolderLock {
    pub fn on_new(folder: &Path) -> io::Result<Self> {
        let lock = File::open(folder)?;
        // Without locks, as on some network file systems, no folder is ever taken for abandoned.
        let _ = lock.try_lock();
        Ok(Self { lock })
    }

    /// The lock lasts while this is open too, in any process.
    pub fn shared(&self) -> io::Result<File> {
        self.lock.try_clone()
    }

    pub fn may_be_held(folder: &Path) -> bool {
        File::open(folder).is_ok_and(|lock| lock.try_lock().is_err())
    }

    /// The folders in `parent` whose runs were killed. A young folder counts only if `was_claimed`
    /// says that its run had locked it.
    pub fn on_abandoned(
        parent: &Path,
        was_claimed: fn(&Path) -> bool,
    ) -> impl Iterator<Item = (PathBuf, Self)> + use<> {
        let claim = move |folder: PathBuf| {
            let is_due = FileStamp::of(&folder)?.age() > TIME_TO_CLAIM || was_claimed(&folder);
            let lock = File::open(&folder).ok().filter(|lock| is_due && lock.try_lock().is_ok())?;
            Some((folder, Self { lock }))
        };
        parent.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter_map(claim)
    }
}
