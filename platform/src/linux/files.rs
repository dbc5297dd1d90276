//! Well-known paths, and opening files in places that a jail can write.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};

/// Folders that programs expect to write in. The jail's files there end with the jail.
pub const TEMP_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Names this program even if its file has been replaced since it started.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

pub fn is_anonymous_pipe(fd: BorrowedFd<'_>) -> bool {
    const PIPEFS_MAGIC: rustix::fs::FsWord = 0x5049_5045;
    rustix::fs::fstatfs(fd).is_ok_and(|system| system.f_type == PIPEFS_MAGIC)
}

/// An `O_PATH` handle on `path`. Any symlink in it, the last part included, is `ELOOP`.
pub fn path_handle(from: BorrowedFd<'_>, path: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(from, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Opens `path` for reading if no part of it is a symlink, without waiting on a FIFO. The host opens files
/// this way wherever a jail can write.
pub fn open_without_symlinks(path: &Path) -> io::Result<std::fs::File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(rustix::fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
}

/// Whether one call can show that no part of `path` is a symlink. It need not exist.
pub fn has_no_symlink(path: &Path) -> bool {
    path.is_absolute()
        && match path_handle(rustix::fs::CWD, path) {
            // After a missing part, `..` could lead back to parts that the kernel has not looked at.
            Err(rustix::io::Errno::NOENT) => !path.iter().any(|part| part == ".."),
            opened => opened.is_ok(),
        }
}

/// `path` as the kernel spells it. On Linux that is `path` itself.
pub fn as_stored(path: &Path) -> PathBuf {
    path.into()
}

/// Nothing to do on Linux: making a file immutable takes a capability that no jail has.
pub fn clear_immutable(_path: &Path) {}
