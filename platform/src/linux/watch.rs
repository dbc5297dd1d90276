//! Changes to the names in a few folders, as they happen.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::Change;

/// Readable when there are changes to take.
pub struct Watch {
    inotify: OwnedFd,
    folders: Mutex<HashMap<i32, PathBuf>>,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, folders: Mutex::default() })
    }

    pub fn add(&self, folder: &Path) -> io::Result<()> {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_TO | WatchFlags::MOVED_FROM;
        let flags = names
            | WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        let id = inotify::add_watch(&self.inotify, folder, flags)?;
        self.folders.lock().unwrap_or_else(PoisonError::into_inner).insert(id, folder.into());
        Ok(())
    }

    /// All that happened before this call and has not been taken yet, oldest first.
    pub fn take(&self) -> Vec<Change> {
        const MAX_CHANGES: usize = 1 << 16;
        let folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut changes = Vec::new();
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) || changes.len() > MAX_CHANGES {
                changes.push(Change::Overflow);
                break;
            }
            let (Some(folder), Some(name)) = (folders.get(&event.wd()), event.file_name()) else { continue };
            changes.push(Change::At(folder.join(OsStr::from_bytes(name.to_bytes()))));
        }
        changes
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
