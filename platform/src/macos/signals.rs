//! The executor's own signals.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal as Named};
use rustix::event::kqueue::{EventFilter, kqueue};
use rustix::process::Signal;

use super::sys;
use crate::posix::{self, SignalAction};

/// Readable when a child has exited, or the executor is told to end. A fork does not inherit it.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn new() -> io::Result<Self> {
        // If `SIGCHLD` is inherited as ignored, the kernel reaps children and their exit status is lost.
        posix::set_signal_action(Named::SIGCHLD, SignalAction::Default)?;
        let queue = kqueue()?;
        for signal in [Signal::CHILD, Signal::TERM] {
            sys::subscribe(queue.as_fd(), signal)?;
        }
        // kqueue also reports a signal that is blocked.
        SigSet::from(Named::SIGTERM).thread_block()?;
        Ok(Self(queue))
    }

    pub fn take_sigterm(&self) -> bool {
        let events = sys::take_events(self.0.as_fd());
        events.iter().any(|event| matches!(event, EventFilter::Signal { signal: Signal::TERM, .. }))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
