//! What Linux and macOS do alike.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{StatVfs, XattrFlags, fgetxattr, flistxattr, fsetxattr};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit};

/// Turns the C convention of -1 and `errno` into a result.
pub fn checked(returned: impl Into<i64>) -> Result<i64, Errno> {
    match returned.into() {
        -1 => Err(errno_of(io::Error::last_os_error())),
        value => Ok(value),
    }
}

pub fn errno_of(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// Enough to keep names apart. It is not for secrets.
pub fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// Waits until `fd` is readable. False after `timeout`.
pub fn is_readable(fd: BorrowedFd<'_>, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).ok();
    let poll = || rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::IN)], timeout.as_ref());
    rustix::io::retry_on_intr(poll).is_ok_and(|ready| ready > 0)
}

pub enum SignalAction {
    Default,
    /// A handler that does nothing, so that the signal only interrupts a blocking call.
    #[cfg(target_os = "linux")]
    Interrupt,
    #[cfg(target_os = "linux")]
    Ignore,
}

pub fn set_signal_action(signal: Signal, action: SignalAction) -> io::Result<()> {
    let handler = match action {
        SignalAction::Default => SigHandler::SigDfl,
        #[cfg(target_os = "linux")]
        SignalAction::Ignore => SigHandler::SigIgn,
        #[cfg(target_os = "linux")]
        SignalAction::Interrupt => {
            extern "C" fn nothing(_: i32) {}
            SigHandler::Handler(nothing)
        }
    };
    // SAFETY: an empty handler is async-signal-safe, and the previous handler is dropped uncalled.
    unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::empty(), SigSet::empty())) }?;
    Ok(())
}

/// `SIG_DFL`, `SIG_IGN` or a handler's address.
fn handler_of(signal: Signal) -> Option<libc::sighandler_t> {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        (libc::sigaction(signal as i32, std::ptr::null(), &mut old) == 0).then_some(old.sa_sigaction)
    }
}

/// Whether this process was started under `nohup`.
pub fn is_hang_up_ignored() -> bool {
    handler_of(Signal::SIGHUP) == Some(libc::SIG_IGN)
}

/// A command starts with no signal blocked or ignored, because a shell cannot trap a signal that it
/// inherits as ignored.
pub fn reset_signals() -> io::Result<()> {
    // Setting an action is a supervised call, and reading one is not.
    for signal in Signal::iterator().filter(|signal| handler_of(*signal) != Some(libc::SIG_DFL)) {
        set_signal_action(signal, SignalAction::Default)?;
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Lowers `RLIMIT_NPROC`, which counts all of the account's processes.
pub fn limit_processes(wanted: u64) -> io::Result<()> {
    let limit =
        Some(rustix::process::getrlimit(Resource::Nproc).current.map_or(wanted, |own| own.min(wanted)));
    Ok(rustix::process::setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })?)
}

/// The space that these files and folders take.
pub fn bytes_in(mut pending: Vec<PathBuf>) -> u64 {
    let mut bytes = 0;
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        bytes += metadata.blocks() * 512;
        if metadata.is_dir() {
            pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    bytes
}

/// A disk with less free space than this counts as full: writes fail a little before the last block.
const SOME_BYTES: u64 = 1 << 20;

pub fn is_full(system: &StatVfs) -> bool {
    // Some file systems do not count their files.
    system.f_bavail.saturating_mul(system.f_frsize) < SOME_BYTES || system.f_files > 0 && system.f_favail == 0
}

/// Whether the host's disk that holds `folder` is full, and freeing `own_bytes` would help.
pub fn has_filled(folder: &Path, own_bytes: impl FnOnce() -> u64) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|system| is_full(&system)) && own_bytes() >= SOME_BYTES
}

/// Linux's maximum for an extended attribute's value, and for the list of names.
pub const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// Copies extended attributes, ACLs among them. An attribute that needs a privilege is skipped.
pub fn copy_attributes(from: &File, to: &File) {
    let (mut names, mut value) = (vec![0; MAX_ATTRIBUTE_BYTES], vec![0; MAX_ATTRIBUTE_BYTES]);
    let listed = flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..listed].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        _ = fgetxattr(from, name, &mut value[..])
            .and_then(|length| fsetxattr(to, name, &value[..length], XattrFlags::empty()));
    }
}
