//! The executor's own signals.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::processes::ProcStatus;
use super::sys;

/// What the executor is sent when its supervisor dies.
pub const PARENT_DIED: rustix::process::Signal = rustix::process::Signal::TERM;

/// Readable when a child has exited, or the executor is told to end.
pub struct Signals(SignalFd);

impl Signals {
    pub fn new() -> io::Result<Self> {
        // Left ignored by whoever started autohand, it would make children vanish unreaped.
        sys::set_signal_action(Signal::SIGCHLD, false)?;
        let mut wanted = SigSet::from(Signal::SIGCHLD);
        // A namespace's first process is safe from every signal that it does not ask for.
        if !rustix::process::getpid().is_init() {
            wanted.add(Signal::SIGTERM);
        }
        wanted.thread_block()?;
        Ok(Self(SignalFd::with_flags(&wanted, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    pub fn take_order_to_end(&self) -> bool {
        let mut pending = std::iter::from_fn(|| self.0.read_signal().ok().flatten());
        pending.any(|signal| signal.ssi_signo == libc::SIGTERM as u32)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether this process was started under `nohup`.
pub fn is_hang_up_ignored() -> bool {
    let ignored = ProcStatus::of(rustix::process::getpid()).and_then(|status| status.number("SigIgn", 16));
    ignored.is_some_and(|signals| signals & 1 << (libc::SIGHUP - 1) != 0)
}
