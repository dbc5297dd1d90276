//! The jail's temp folders, which are held in memory.
//!
//! The kernel lets each take half of it, and cannot get that back by killing a process. Together
//! they get one such half here. bwrap's own `--size` is not in version 0.6.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::mount::FsPickFlags;

/// What the kernel's allowance for each folder is divided by.
pub const DIVISORS: [(&str, u64); 3] = [("/tmp", 2), ("/var/tmp", 4), ("/dev/shm", 4)];

/// The mount options for one folder. They are made beforehand, since a forked child cannot allocate.
pub struct Share {
    folder: OwnedFd,
    options: [(&'static CStr, CString); 2],
}

impl Share {
    pub fn of(folder: OwnedFd, divisor: u64) -> io::Result<Self> {
        let system = rustix::fs::fstatvfs(&folder)?;
        let part = |whole: u64| CString::new(whole.div_ceil(divisor).to_string());
        // An empty file takes memory too.
        let options = [(c"nr_blocks", part(system.f_blocks)?), (c"nr_inodes", part(system.f_files)?)];
        Ok(Self { folder, options })
    }

    /// For a process with authority over the jail's mounts.
    pub fn impose(&self) -> Result<(), Errno> {
        let flags = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
        let system = rustix::mount::fspick(&self.folder, c"", flags)?;
        for (name, value) in &self.options {
            rustix::mount::fsconfig_set_string(&system, *name, value.as_c_str())?;
        }
        rustix::mount::fsconfig_reconfigure(&system)
    }
}
