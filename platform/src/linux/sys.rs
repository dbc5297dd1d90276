//! System calls that no safe wrapper covers.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;
use rustix::process::Pid;

pub use crate::posix::{checked, fork_single_threaded, set_environment, set_signal_action};

/// Runs `calls` in a child of a process that may have many threads. `calls` makes system calls and
/// nothing else: it must not allocate or lock.
pub fn in_child(calls: impl FnOnce() -> Result<(), Errno>) -> io::Result<()> {
    // SAFETY: the child only makes system calls, so it needs no lock that another thread held.
    let Some(child) = Pid::from_raw(checked(unsafe { libc::fork() })? as i32) else {
        let status = calls().err().map_or(0, Errno::raw_os_error);
        // SAFETY: `_exit` runs none of the parent's destructors or exit handlers.
        unsafe { libc::_exit(status) }
    };
    let wait = || rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
    match rustix::io::retry_on_intr(wait)?.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EINTR))),
    }
}

/// Closes all but the standard streams.
pub fn close_other_descriptors() -> io::Result<()> {
    close_range(3, u32::MAX)
}

/// Closes all but the standard streams and those in `keep`.
pub fn close_descriptors_except(keep: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep {
        if kept > first {
            close_range(first, kept - 1)?;
        }
        first = kept + 1;
    }
    close_range(first, u32::MAX)
}

fn close_range(first: u32, last: u32) -> io::Result<()> {
    // SAFETY: callers are at the start of `main`, where nothing owns a descriptor, or in a forked
    // process that exits without returning to the frames that own them.
    checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
    Ok(())
}

/// Zero if the kernel has no Landlock, or does not let this process use it.
pub fn landlock_abi() -> u32 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory and creates no descriptor.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) };
    u32::try_from(abi).unwrap_or(0)
}

/// Sets `MOUNT_ATTR_*` flags on the mount at `mount`, and on all below it.
pub fn set_mount_attributes(mount: BorrowedFd<'_>, attr_set: u64) -> Result<(), Errno> {
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the kernel only reads the path and `attributes`, whose size is passed with it.
    checked(unsafe {
        let size = size_of_val(&attributes);
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &attributes, size)
    })
    .map(drop)
}

/// The user namespace that owns `namespace`.
pub fn owner_of(namespace: BorrowedFd<'_>) -> Result<std::os::fd::OwnedFd, Errno> {
    // SAFETY: this request takes no argument, and returns a new descriptor that nothing else owns.
    unsafe {
        let fd = checked(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS))?;
        Ok(std::os::fd::FromRawFd::from_raw_fd(fd as i32))
    }
}

/// The hard limit on file locks of another process.
pub fn lock_limit_of(pid: Pid) -> Result<u64, Errno> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: nothing is set, and the kernel writes one `rlimit64` into `limit`.
    checked(unsafe { libc::prlimit64(pid.as_raw_pid(), libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) })?;
    Ok(limit.rlim_max)
}

/// A system call whose arguments are all plain numbers, or null where a pointer may be.
pub fn call_with_numbers(number: libc::c_long, arguments: [u64; 3]) -> Result<i64, Errno> {
    // SAFETY: callers pass no address, so the kernel touches none of this process's memory.
    checked(unsafe { libc::syscall(number, arguments[0], arguments[1], arguments[2], 0u64, 0u64, 0u64) })
}

/// A `ptrace` request whose data is a number: options, or a signal.
pub fn trace(request: u32, thread: Pid, data: i32) -> Result<(), Errno> {
    let allowed = [
        libc::PTRACE_SEIZE,
        libc::PTRACE_INTERRUPT,
        libc::PTRACE_CONT,
        libc::PTRACE_LISTEN,
        libc::PTRACE_DETACH,
    ];
    assert!(allowed.contains(&(request as _)));
    // SAFETY: none of those requests takes an address, so the kernel touches no memory of this process.
    checked(unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw_pid(), 0usize, data as usize) })
        .map(drop)
}

/// A stop or an end of a thread that the calling thread traces, with its status.
pub fn next_traced_event() -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: the kernel writes one `int` into `status`.
    let thread = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD) };
    Some((Pid::from_raw(thread.max(0))?, status))
}
