//! [`crate::watch`], by inotify.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::event::{Interest, WatchEvent};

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

    /// A folder keeps the widest interest that it has been given.
    pub fn add(&self, folder: &Path, interest: Interest) -> io::Result<()> {
        let mut flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        flags |= WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD;
        if interest == Interest::Contents {
            flags |= WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        }
        let id = inotify::add_watch(&self.inotify, folder, flags)?;
        self.folders.lock().unwrap_or_else(PoisonError::into_inner).insert(id, folder.into());
        Ok(())
    }

    /// All that happened before this call and has not been taken yet, oldest first.
    pub fn take(&self) -> Vec<WatchEvent> {
        const MAX_CHANGES: usize = 1 << 16;
        let mut folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut changes = Vec::new();
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) || changes.len() > MAX_CHANGES {
                changes.push(WatchEvent::Overflow);
                break;
            }
            if event.events().contains(ReadFlags::IGNORED) {
                folders.remove(&event.wd());
            }
            let (Some(folder), Some(name)) = (folders.get(&event.wd()), event.file_name()) else { continue };
            let path = folder.join(OsStr::from_bytes(name.to_bytes()));
            changes.push(WatchEvent::At { path, is_folder: event.events().contains(ReadFlags::ISDIR) });
        }
        changes
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
