//! Changes to the names in a few folders, as they happen. The kernel says which folder, and no more.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::event::kqueue::{EventFilter, VnodeEvents, kqueue};

use super::{files, sys};
use crate::Change;

/// Each takes a descriptor, and a process starts with a limit of 256.
const MAX_FOLDERS: usize = 64;

/// Readable when there are changes to take.
pub struct Watch {
    queue: OwnedFd,
    folders: Mutex<HashMap<PathBuf, OwnedFd>>,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        Ok(Self { queue: kqueue()?, folders: Mutex::default() })
    }

    pub fn add(&self, folder: &Path) -> io::Result<()> {
        let mut folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        if folders.len() >= MAX_FOLDERS && !folders.contains_key(folder) {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let open = files::open_folder(folder)?;
        let flags = VnodeEvents::WRITE | VnodeEvents::DELETE | VnodeEvents::RENAME;
        sys::subscribe(self.queue.as_fd(), EventFilter::Vnode { vnode: open.as_raw_fd(), flags })?;
        // Closing the one before it ends its subscription.
        folders.insert(folder.into(), open);
        Ok(())
    }

    /// All that happened before this call and has not been taken yet.
    pub fn take(&self) -> Vec<Change> {
        let folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        let change = |event| {
            let EventFilter::Vnode { vnode, .. } = event else { return None };
            let (folder, _) = folders.iter().find(|(_, open)| open.as_raw_fd() == vnode)?;
            Some(Change::At(folder.clone()))
        };
        sys::take_events(self.queue.as_fd()).into_iter().filter_map(change).collect()
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}
