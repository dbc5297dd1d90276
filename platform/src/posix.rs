//! What Linux and macOS do alike.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::fs::{StatVfs, XattrFlags, fgetxattr, flistxattr, fsetxattr};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit};

/// Turns the C convention of -1 and `errno` into a result.
pub fn checked(returned: impl Into<i64>) -> Result<i64, Errno> {
    match returned.into() {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}

/// Returns the child's id in the parent. Only the executor and the supervisor call this, and
/// both before they have a second thread.
pub fn fork_single_threaded() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock can be held by a thread that the child lacks.
    let pid = checked(unsafe { libc::fork() })?;
    Ok(Pid::from_raw(pid as i32))
}

/// For a forked child of the executor, whose environment is empty.
pub fn set_environment(env: &[(OsString, OsString)]) {
    for (name, value) in env {
        // SAFETY: the child of a fork has one thread, so nothing reads the environment meanwhile.
        unsafe { std::env::set_var(name, value) }
    }
}

/// Gives `signal` its default action, or a handler that only interrupts a blocking call.
pub fn set_signal_action(signal: Signal, interrupt: bool) -> io::Result<()> {
    extern "C" fn nothing(_: i32) {}
    let handler = if interrupt { SigHandler::Handler(nothing) } else { SigHandler::SigDfl };
    // SAFETY: a handler that does nothing is safe in any context, and the old one is not used.
    unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::empty(), SigSet::empty())) }?;
    Ok(())
}

fn has_default_action(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_DFL
    }
}

/// A command starts with no signal blocked or ignored: a shell cannot trap one that was.
pub fn reset_signals() -> io::Result<()> {
    // Looking is cheaper than setting, which the supervisor stops.
    for signal in Signal::iterator().filter(|signal| !has_default_action(*signal)) {
        set_signal_action(signal, false)?;
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// The limit counts all of the account's processes. It is never raised.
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

/// Less than this is as good as nothing. A disk refuses writes a little before its last block.
const SOME_BYTES: u64 = 1 << 20;

pub fn is_full(system: &StatVfs) -> bool {
    // Some file systems do not count their files.
    system.f_bavail.saturating_mul(system.f_frsize) < SOME_BYTES || system.f_files > 0 && system.f_favail == 0
}

/// Whether the host's disk that holds `folder` is full, and freeing `own_bytes` would help.
pub fn has_filled(folder: &Path, own_bytes: impl FnOnce() -> u64) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|system| is_full(&system)) && own_bytes() >= SOME_BYTES
}

/// Linux's limit, for one value and for the list of names.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// Extended attributes, ACLs among them. One that takes a privilege to set must not stop the copy.
pub fn copy_attributes(from: &File, to: &File) {
    let (mut names, mut value) = (vec![0; MAX_ATTRIBUTE_BYTES], vec![0; MAX_ATTRIBUTE_BYTES]);
    let listed = flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..listed].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        _ = fgetxattr(from, name, &mut value[..])
            .and_then(|length| fsetxattr(to, name, &value[..length], XattrFlags::empty()));
    }
}
