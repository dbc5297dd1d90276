//! The kernel's side of the supervisor: stopped calls come in, answers go out.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::signal::Signal;
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::Caller;
use super::notifications::Notifications;
use super::same_core::SameCore;
use super::{resolve, staged_file};
use crate::linux::seccomp::Wait;
use crate::posix::{self, SignalAction};

const INTERRUPT: Signal = Signal::SIGUSR1;
/// The kernel's own errno for "run the handler, then restart the call or fail it with `EINTR`".
pub const RESTART_AFTER_SIGNAL: Errno = Errno::from_raw_os_error(512);

pub enum CallResult {
    /// The kernel makes the call. Only for calls that are harmless even if the caller changes its memory
    /// after the check.
    Proceed,
    Value(i64),
    Descriptor {
        fd: OwnedFd,
        opened: Opened,
        close_on_exec: bool,
    },
    /// The call may block, so it gets a thread of its own.
    Later(Box<dyn FnOnce() -> Result<CallResult, Errno> + Send>),
}

pub const DONE: CallResult = CallResult::Value(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opened {
    /// A regular file or a folder.
    File,
    /// A pipe or a terminal. Its other end sees no end of file while the supervisor has a copy.
    Stream,
    /// A staged file or a snapshot. It gets one of [`staged_file::DESCRIPTORS`], whose calls are stopped.
    InMemory,
}

pub struct Listener {
    /// The threads whose blocking call was given up for a signal.
    interrupted: Mutex<HashSet<Pid>>,
    /// Before Linux 5.19, a signal can interrupt a call that the supervisor has already made. The result
    /// is kept here, and returned when the thread repeats the call.
    missed: Option<Mutex<HashMap<Pid, Missed>>>,
    /// Held for reading while a descriptor is on its way to a caller.
    copies: RwLock<()>,
    /// Held from finding a free descriptor number until it is taken.
    numbering: Mutex<()>,
}

/// The next stopped call, or `None` once no process is left to make one.
pub fn receive(notifications: &Arc<Notifications>) -> Option<Caller> {
    loop {
        match notifications.receive() {
            Ok(libc::seccomp_notif { id, pid, data, .. }) => {
                let (thread, notifications) = (Pid::from_raw(pid as i32)?, Arc::clone(notifications));
                return Some(Caller {
                    notifications,
                    id,
                    thread,
                    number: data.nr.into(),
                    arguments: data.args,
                });
            }
            Err(_) if notifications.has_no_process() => return None,
            // The caller died before its call was received.
            Err(_) => {}
        }
    }
}

/// Breaks `thread` out of a blocking call.
pub fn interrupt(thread: &JoinHandle<()>) {
    let _ = nix::sys::pthread::pthread_kill(thread.as_pthread_t() as _, INTERRUPT);
}

type Missed = (Caller, CallResult);

impl Listener {
    pub fn new(wait: Wait) -> io::Result<Self> {
        posix::set_signal_action(INTERRUPT, SignalAction::Interrupt)?;
        Ok(Self {
            numbering: Mutex::default(),
            copies: RwLock::default(),
            interrupted: Mutex::default(),
            missed: (wait == Wait::Interruptible).then(Mutex::default),
        })
    }

    /// The kept result, if the thread is repeating the call that it missed it for.
    pub fn take_missed(&self, caller: &Caller) -> Option<CallResult> {
        let mut missed = self.missed.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        let is_again =
            |(then, _): &Missed| (then.number, then.arguments) == (caller.number, caller.arguments);
        missed.remove(&caller.thread).filter(is_again).map(|(_, answer)| answer)
    }

    #[cfg(target_arch = "x86_64")]
    pub fn take_interrupted(&self, thread: Pid) -> bool {
        self.interrupted.lock().unwrap_or_else(PoisonError::into_inner).remove(&thread)
    }

    pub fn answer(&'static self, caller: &Caller, answer: Result<CallResult, Errno>) {
        let mut response = libc::seccomp_notif_resp { id: caller.id, val: 0, error: 0, flags: 0 };
        let mut made = None;
        match answer {
            Ok(CallResult::Proceed) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(CallResult::Value(value)) => (response.val, made) = (value, Some(CallResult::Value(value))),
            Ok(CallResult::Descriptor { fd, opened, close_on_exec }) => {
                // Resuming the caller together with the descriptor saves a round trip, but the
                // supervisor's copy then stays open a moment after the caller has resumed.
                let same_core = self.missed.is_none().then(|| SameCore::with(caller.thread)).flatten();
                let resumes = opened == Opened::File && self.missed.is_none() && same_core.is_none();
                let _open = self.copies.read().unwrap_or_else(PoisonError::into_inner);
                let numbering = (opened == Opened::InMemory).then(|| self.numbering.lock());
                let number = numbering.as_ref().and_then(|_| free_number(caller, staged_file::DESCRIPTORS));
                match self.add_descriptor(caller, &fd, number, close_on_exec, resumes) {
                    Ok(_) if resumes => return drop(fd),
                    Ok(value) => (response.val, made) = (value, Some(CallResult::Value(value))),
                    Err(Errno::NOENT | Errno::SRCH) => {
                        return self
                            .note_missed(caller, CallResult::Descriptor { fd, opened, close_on_exec });
                    }
                    Err(errno) => response.error = -errno.raw_os_error(),
                }
            }
            Ok(CallResult::Later(call)) => {
                let waiting = caller.clone();
                let wait = move || self.answer(&waiting, self.wait_for(&waiting, call));
                if std::thread::Builder::new().spawn(wait).is_ok() {
                    return;
                }
                response.error = -libc::EAGAIN;
            }
            Err(errno) => response.error = -errno.raw_os_error(),
        }
        if let (Err(_), Some(made)) = (caller.notifications.respond(&response), made) {
            self.note_missed(caller, made);
        }
    }

    /// `exec` fails with `ETXTBSY` while the supervisor still has the program open for writing.
    pub fn after_copies_are_closed(&self) -> CallResult {
        drop(self.copies.write());
        CallResult::Proceed
    }

    fn note_missed(&self, caller: &Caller, answer: CallResult) {
        if let Some(missed) = self.missed.as_ref().filter(|_| caller.status().is_ok()) {
            missed
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(caller.thread, (caller.clone(), answer));
        }
    }

    /// Copies `fd` into the caller under one of `numbers`, or under any other if none is free.
    pub fn install_among(
        &self,
        caller: &Caller,
        fd: &OwnedFd,
        numbers: Range<i32>,
        close_on_exec: bool,
    ) -> Result<i64, Errno> {
        let _numbering = self.numbering.lock();
        self.add_descriptor(caller, fd, free_number(caller, numbers), close_on_exec, false)
    }

    fn add_descriptor(
        &self,
        caller: &Caller,
        fd: &OwnedFd,
        number: Option<i32>,
        close_on_exec: bool,
        resumes: bool,
    ) -> Result<i64, Errno> {
        let flag_if = |is_set, flag| if is_set { flag as u32 } else { 0 };
        let request = libc::seccomp_notif_addfd {
            id: caller.id,
            flags: flag_if(number.is_some(), libc::SECCOMP_ADDFD_FLAG_SETFD)
                | flag_if(resumes, libc::SECCOMP_ADDFD_FLAG_SEND),
            srcfd: fd.as_raw_fd() as u32,
            newfd: number.unwrap_or(0) as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        match caller.notifications.add_descriptor(&request) {
            // The caller's limit on descriptors is lower.
            Err(Errno::BADF) if number.is_some() => {
                self.add_descriptor(caller, fd, None, close_on_exec, resumes)
            }
            added => added,
        }
    }

    /// Makes a blocking call, and gives it up if the caller dies or has a signal to handle.
    fn wait_for(
        &self,
        caller: &Caller,
        call: Box<dyn FnOnce() -> Result<CallResult, Errno> + Send>,
    ) -> Result<CallResult, Errno> {
        let (finished, outcome) = mpsc::channel();
        let blocked = std::thread::Builder::new().spawn(move || drop(finished.send(call())));
        let blocked = blocked.map_err(|_| Errno::AGAIN)?;
        loop {
            match outcome.recv_timeout(Duration::from_millis(20)) {
                Ok(Err(Errno::INTR)) => {
                    self.interrupted.lock().unwrap_or_else(PoisonError::into_inner).insert(caller.thread);
                    return Err(RESTART_AFTER_SIGNAL);
                }
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Disconnected) => return Err(Errno::IO),
                Err(RecvTimeoutError::Timeout) => {
                    if !caller.notifications.is_waiting(caller.id) || caller.has_signal_to_handle() {
                        interrupt(&blocked);
                    }
                }
            }
        }
    }
}

/// The highest free number, since the kernel gives the caller's other threads the lowest.
fn free_number(caller: &Caller, numbers: Range<i32>) -> Option<i32> {
    numbers.rev().find(|number| resolve::start(caller, *number).is_err())
}
