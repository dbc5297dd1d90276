//! The jail's temp folders, which are held in memory.
//!
//! By default each tmpfs may fill half of the memory, and killing a process frees none of that. Here all
//! of them together get one half. bwrap's own `--size` is not in version 0.6.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::mount::FsPickFlags;

use crate::linux::files::{TEMP_FOLDERS, path_handle};
use crate::posix;

/// A temp folder that is a tmpfs of the jail's own.
pub struct TempFolder {
    folder: OwnedFd,
    /// The folder gets the kernel's default size divided by this.
    divisor: u64,
}

/// The mount options that shrink one folder. They are built before the fork, since the child must not
/// allocate.
pub struct SizeOptions<'a> {
    folder: BorrowedFd<'a>,
    options: [(&'static CStr, CString); 2],
}

impl TempFolder {
    pub fn all_below(root: BorrowedFd<'_>) -> Vec<Self> {
        let open = |name: &str| {
            let folder = path_handle(root, name.trim_start_matches('/')).ok()?;
            let device = rustix::fs::fstat(&folder).ok()?.st_dev;
            let is_on_host = rustix::fs::stat(name).is_ok_and(|hosts| hosts.st_dev == device);
            (!is_on_host).then_some(Self { folder, divisor: if name == "/tmp" { 2 } else { 4 } })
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

    pub fn size_options(&self) -> io::Result<SizeOptions<'_>> {
        let system = rustix::fs::fstatvfs(&self.folder)?;
        let part = |whole: u64| CString::new(whole.div_ceil(self.divisor).to_string());
        // An empty file takes memory too.
        let options = [(c"nr_blocks", part(system.f_blocks)?), (c"nr_inodes", part(system.f_files)?)];
        Ok(SizeOptions { folder: self.folder.as_fd(), options })
    }
}

impl SizeOptions<'_> {
    /// Needs authority over the jail's mounts. It runs in a forked child, so it must not allocate.
    pub fn apply(&self) -> Result<(), Errno> {
        let flags = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
        let system = rustix::mount::fspick(self.folder, c"", flags)?;
        for (name, value) in &self.options {
            rustix::mount::fsconfig_set_string(&system, *name, value.as_c_str())?;
        }
        rustix::mount::fsconfig_reconfigure(&system)
    }
}
