//! System calls that no safe wrapper covers.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::io::Errno;
use rustix::net::SocketAddrAny;
use rustix::process::Pid;

use crate::posix::checked;

const CHILD_STACK_BYTES: usize = 256 << 10;

/// Runs `calls` in a child, and waits for its result. This process may have many threads. The child shares its
/// memory, as for `posix_spawn`, since a fork takes longer the more of it there is.
///
/// # Safety
///
/// `calls` must be async-signal-safe: it may make system calls, but not allocate, lock or panic.
pub unsafe fn in_child(calls: impl Fn() -> Result<(), Errno>) -> io::Result<()> {
    let mut stack = vec![0; CHILD_STACK_BYTES];
    let run = Box::new(|| calls().err().map_or(0, Errno::raw_os_error) as isize);
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: this thread is stopped until the child has exited, so the child alone uses `stack`, `run` and the
    // thread's locals. It runs only `calls`, since with every signal blocked no handler can run in it.
    let child = unsafe { nix::sched::clone(run, &mut stack, flags, Some(libc::SIGCHLD)) };
    mask.thread_set_mask()?;
    let child = Pid::from_raw(child?.as_raw()).ok_or(Errno::CHILD)?;
    let wait = || rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
    match rustix::io::retry_on_intr(wait)?.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EINTR))),
    }
}

/// Whether a child of this process may create the namespaces in `flags`.
pub fn try_unshare(flags: i32) -> io::Result<()> {
    // SAFETY: the child makes one system call, which takes no pointer, and exits straight after it.
    unsafe { in_child(|| checked(libc::unshare(flags)).map(drop)) }
}

/// Closes all descriptors but the standard streams.
///
/// # Safety
///
/// As for [`close_descriptors_except`].
pub unsafe fn close_other_descriptors() -> io::Result<()> {
    // SAFETY: the caller makes the same promise.
    unsafe { close_descriptors_except(&[]) }
}

/// Closes all descriptors but the standard streams and those in `keep`.
///
/// # Safety
///
/// No owner of a closed descriptor may use or drop it afterwards, on this thread or another.
pub unsafe fn close_descriptors_except(keep: &[BorrowedFd<'_>]) -> io::Result<()> {
    // SAFETY: the call takes no pointer, and the caller promises that these descriptors are not used again.
    let close =
        |first: u32, last: u32| checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) });
    let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep {
        if kept > first {
            close(first, kept - 1)?;
        }
        first = kept + 1;
    }
    close(first, u32::MAX)?;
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
pub fn owner_of(namespace: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    // SAFETY: this request takes no argument, and returns a new descriptor that nothing else owns.
    unsafe {
        let fd = checked(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS))?;
        Ok(OwnedFd::from_raw_fd(fd as i32))
    }
}

/// The hard limit on file locks of another process.
pub fn lock_limit_of(pid: Pid) -> Result<u64, Errno> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: nothing is set, and the kernel writes one `rlimit64` into `limit`.
    checked(unsafe { libc::prlimit64(pid.as_raw_pid(), libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) })?;
    Ok(limit.rlim_max)
}

/// Takes any signal number, real-time ones too, and leaves an invalid one for the kernel to refuse.
pub fn kill(pid: Pid, signal: i32) -> Result<(), Errno> {
    // SAFETY: the call takes no pointer.
    checked(unsafe { libc::kill(pid.as_raw_pid(), signal) }).map(drop)
}

/// `bind` with a `sockaddr` as bytes, which only the kernel validates.
pub fn bind_raw(socket: &OwnedFd, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel only reads `address`, and no more than the length that is passed with it.
    checked(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) })
        .map(drop)
}

/// `connect` with a `sockaddr` as bytes, which only the kernel validates.
pub fn connect_raw(socket: &OwnedFd, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel only reads `address`, and no more than the length that is passed with it.
    checked(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) })
        .map(drop)
}

/// `sendmsg` with its control messages as bytes, which only the kernel validates.
pub fn send_raw(
    socket: &OwnedFd,
    to: Option<&SocketAddrAny>,
    data: &[u8],
    control: &[u8],
    flags: i32,
) -> Result<i64, Errno> {
    let mut piece = libc::iovec { iov_base: data.as_ptr().cast_mut().cast(), iov_len: data.len() };
    // SAFETY: all zeros is an empty `msghdr`. The kernel only reads through its pointers, each of which is passed
    // with the length of what it borrows.
    unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        if let Some(to) = to {
            (message.msg_name, message.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.addr_len());
        }
        (message.msg_iov, message.msg_iovlen) = (&raw mut piece, 1);
        (message.msg_control, message.msg_controllen) =
            (control.as_ptr().cast_mut().cast(), control.len() as _);
        checked(libc::sendmsg(socket.as_raw_fd(), &message, flags) as i64)
    }
}

/// The next `linux_dirent64` records of `folder`, in at most `length` bytes.
pub fn getdents_raw(folder: &OwnedFd, length: usize) -> Result<Vec<u8>, Errno> {
    let mut entries = vec![0u8; length];
    // SAFETY: the kernel writes at most `length` bytes, which is the buffer's size.
    let filled =
        unsafe { libc::syscall(libc::SYS_getdents64, folder.as_raw_fd(), entries.as_mut_ptr(), length) };
    entries.truncate(checked(filled)? as usize);
    Ok(entries)
}

/// The bytes of the `struct stat` for `path`.
pub fn stat_raw(path: &CStr) -> Result<Vec<u8>, Errno> {
    let mut stat = vec![0u8; size_of::<libc::stat>()];
    // SAFETY: `path` ends in a NUL, and the kernel writes one `struct stat`, which is the buffer's size.
    checked(unsafe {
        libc::syscall(libc::SYS_newfstatat, libc::AT_FDCWD, path.as_ptr(), stat.as_mut_ptr(), 0)
    })?;
    Ok(stat)
}

/// The bytes of the `struct statx` for `path`.
pub fn statx_raw(path: &CStr, mask: i32) -> Result<Vec<u8>, Errno> {
    let mut stat = vec![0u8; size_of::<rustix::fs::Statx>()];
    // SAFETY: `path` ends in a NUL, and the kernel writes one `struct statx`, which is the buffer's size.
    checked(unsafe {
        libc::syscall(libc::SYS_statx, libc::AT_FDCWD, path.as_ptr(), 0, mask, stat.as_mut_ptr())
    })?;
    Ok(stat)
}

/// Takes or gives up a lease: `kind` is `F_RDLCK` or `F_UNLCK`. Another's `open` then sends this process `SIGIO`.
pub fn set_lease(file: BorrowedFd<'_>, kind: i32) -> Result<(), Errno> {
    // SAFETY: this request takes its argument by value, so the kernel touches no memory.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) }).map(drop)
}

/// The `ptrace` requests that take no address. nix lacks `PTRACE_LISTEN` and real-time signals.
pub enum Ptrace {
    Seize { options: i32 },
    Interrupt,
    Continue { signal: i32 },
    Listen,
    Detach { signal: i32 },
}

pub fn ptrace(thread: Pid, request: Ptrace) -> Result<(), Errno> {
    let (request, data) = match request {
        Ptrace::Seize { options } => (libc::PTRACE_SEIZE, options),
        Ptrace::Interrupt => (libc::PTRACE_INTERRUPT, 0),
        Ptrace::Continue { signal } => (libc::PTRACE_CONT, signal),
        Ptrace::Listen => (libc::PTRACE_LISTEN, 0),
        Ptrace::Detach { signal } => (libc::PTRACE_DETACH, signal),
    };
    // SAFETY: each of these requests reads `data` as a number, so the kernel touches no memory of this process.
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
