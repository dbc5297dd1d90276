use super::event::{Interest, WatchEvent};

pub enum Watch {}

impl Watch {
    pub fn new() -> std::io::Result<Self> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub fn add(&self, _folder: &std::path::Path, _interest: Interest) -> std::io::Result<()> {
        match *self {}
    }

    pub fn take(&self) -> Vec<WatchEvent> {
        match *self {}
    }
}

impl std::os::fd::AsFd for Watch {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        match *self {}
    }
}
