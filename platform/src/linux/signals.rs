//! The executor's own signals.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::posix::{self, SignalAction};

/// What the executor is sent when its supervisor dies.
pub const PARENT_DIED: rustix::process::Signal = rustix::process::Signal::TERM;

/// Readable when a child has exited, or the executor is told to end.
pub struct Signals(SignalFd);

impl Signals {
    pub fn new() -> io::Result<Self> {
        // If `SIGCHLD` is inherited as ignored, the kernel reaps children and their exit status is lost.
        posix::set_signal_action(Signal::SIGCHLD, SignalAction::Default)?;
        let mut wanted = SigSet::from(Signal::SIGCHLD);
        // The first process of a PID namespace ignores any signal that it does not handle, which protects
        // it.
        if !rustix::process::getpid().is_init() {
            wanted.add(Signal::SIGTERM);
        }
        wanted.thread_block()?;
        Ok(Self(SignalFd::with_flags(&wanted, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    pub fn take_sigterm(&self) -> bool {
        let mut pending = std::iter::from_fn(|| self.0.read_signal().ok().flatten());
        pending.any(|signal| signal.ssi_signo == libc::SIGTERM as u32)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
