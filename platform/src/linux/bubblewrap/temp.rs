//! The jail's temp folders, which are held in memory.
//!
//! The kernel lets each take half of it, and cannot get that back by killing a process. Together
//! they get one such half here. bwrap's own `--size` is not in version 0.6.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::mount::FsPickFlags;

use crate::linux::files::{TEMP_FOLDERS, open_without_links};
use crate::posix;

/// One that is a file system of the jail's own.
pub struct TempFolder {
    folder: OwnedFd,
    /// What the kernel's allowance for it is divided by.
    divisor: u64,
}

/// The mount options for one folder. They are made beforehand, since a forked child cannot allocate.
pub struct Share<'a> {
    folder: BorrowedFd<'a>,
    options: [(&'static CStr, CString); 2],
}

impl TempFolder {
    pub fn all_below(root: BorrowedFd<'_>) -> Vec<Self> {
        let open = |name: &str| {
            let folder = open_without_links(root, name.trim_start_matches('/')).ok()?;
            let device = rustix::fs::fstat(&folder).ok()?.st_dev;
            let is_hosts = rustix::fs::stat(name).is_ok_and(|hosts| hosts.st_dev == device);
            (!is_hosts).then_some(Self { folder, divisor: if name == "/tmp" { 2 } else { 4 } })
        };
        TEMP_FOLDERS.into_iter().filter_map(open).collect()
    }

    pub fn used_bytes(&self) -> u64 {
        rustix::fs::fstatvfs(&self.folder)
            .map_or(0, |system| (system.f_blocks - system.f_bfree) * system.f_frsize)
    }

    pub fn is_full(&self) -> bool {
        rustix::fs::fstatvfs(&self.folder).is_ok_and(|system| posix::is_full(&system))
    }

    pub fn share(&self) -> io::Result<Share<'_>> {
        let system = rustix::fs::fstatvfs(&self.folder)?;
        let part = |whole: u64| CString::new(whole.div_ceil(self.divisor).to_string());
        // An empty file takes memory too.
        let options = [(c"nr_blocks", part(system.f_blocks)?), (c"nr_inodes", part(system.f_files)?)];
        Ok(Share { folder: self.folder.as_fd(), options })
    }
}

impl Share<'_> {
    /// For a process with authority over the jail's mounts.
    pub fn impose(&self) -> Result<(), Errno> {
        let flags = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
        let system = rustix::mount::fspick(self.folder, c"", flags)?;
        for (name, value) in &self.options {
            rustix::mount::fsconfig_set_string(&system, *name, value.as_c_str())?;
        }
        rustix::mount::fsconfig_reconfigure(&system)
    }
}
