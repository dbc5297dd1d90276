//! Changes in folders, as they happen. Only Linux has them: elsewhere [`Watch::new`] fails.

use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub use crate::linux::watch::Watch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// Names that come and go.
    Names,
    /// Also files that are written, and modes.
    Contents,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    At {
        path: PathBuf,
        is_folder: bool,
    },
    /// Too much has happened to tell.
    Overflow,
}

#[cfg(not(target_os = "linux"))]
pub enum Watch {}

#[cfg(not(target_os = "linux"))]
impl Watch {
    pub fn new() -> std::io::Result<Self> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub fn add(&self, _folder: &std::path::Path, _interest: Interest) -> std::io::Result<()> {
        match *self {}
    }

    pub fn take(&self) -> Vec<Event> {
        match *self {}
    }
}

#[cfg(not(target_os = "linux"))]
impl std::os::fd::AsFd for Watch {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        match *self {}
    }
}
