//! The kernel's side of the supervisor: stopped calls come in, answers go out.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::Caller;
use crate::linux::sys;

/// Breaks a thread out of a blocking call.
const INTERRUPT: Signal = Signal::SIGUSR1;
/// The kernel's own errno for "run the handler, then restart the call or fail it with `EINTR`".
const RESTART_AFTER_SIGNAL: Errno = Errno::from_raw_os_error(512);

pub enum Answer {
    /// The kernel makes the call. Only for calls that are harmless whatever memory holds by then.
    Proceed,
    Value(i64),
    Descriptor {
        fd: OwnedFd,
        close_on_exec: bool,
    },
    /// The call may block, so it gets a thread of its own.
    Later(Box<dyn FnOnce() -> Result<Answer, Errno> + Send>),
}

pub const DONE: Answer = Answer::Value(0);

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        sys::set_signal_action(INTERRUPT, true)?;
        // From Linux 6.6, the two sides can take turns on one core, which is several times faster.
        const SET_FLAGS: u64 = 0x4008_2104;
        const SYNC_WAKE_UP: u64 = 1;
        let _ = sys::call_with_numbers(libc::SYS_ioctl, [fd.as_raw_fd() as u64, SET_FLAGS, SYNC_WAKE_UP]);
        Ok(Self(fd))
    }

    /// `None` once no process is left to make a call.
    pub fn receive(&self) -> Option<Caller> {
        loop {
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            if self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call).is_ok() {
                let thread = Pid::from_raw(call.pid as i32)?;
                return Some(Caller {
                    id: call.id,
                    thread,
                    number: call.data.nr.into(),
                    arguments: call.data.args,
                });
            }
            // Either that caller died before it was heard, or all have.
            let mut state = [PollFd::new(&self.0, PollFlags::IN)];
            if rustix::event::poll(&mut state, None).is_ok() && state[0].revents().contains(PollFlags::HUP) {
                return None;
            }
        }
    }

    pub fn answer(&'static self, caller: &Caller, answer: Result<Answer, Errno>) {
        let mut response = libc::seccomp_notif_resp { id: caller.id, val: 0, error: 0, flags: 0 };
        match answer {
            Ok(Answer::Proceed) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Answer::Value(value)) => response.val = value,
            Ok(Answer::Descriptor { fd, close_on_exec }) => {
                // The caller resumes only after `fd` is closed here. A lingering copy would hold
                // its locks, and make a program that it has just written "busy".
                return self.answer(caller, self.install(caller, fd, close_on_exec).map(Answer::Value));
            }
            Ok(Answer::Later(call)) => {
                let waiting = caller.clone();
                let wait = move || self.answer(&waiting, self.wait_for(&waiting, call));
                if std::thread::Builder::new().spawn(wait).is_ok() {
                    return;
                }
                response.error = -libc::EAGAIN;
            }
            Err(errno) => response.error = -errno.raw_os_error(),
        }
        // This fails only if the caller has died.
        let _ = self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    /// Moves `fd` into the caller, and returns its number there.
    pub fn install(&self, caller: &Caller, fd: OwnedFd, close_on_exec: bool) -> Result<i64, Errno> {
        let mut request = libc::seccomp_notif_addfd {
            id: caller.id,
            flags: 0,
            srcfd: fd.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request)
    }

    /// Makes a blocking call, and gives it up if the caller dies or has a signal to handle.
    fn wait_for(
        &self,
        caller: &Caller,
        call: Box<dyn FnOnce() -> Result<Answer, Errno> + Send>,
    ) -> Result<Answer, Errno> {
        let (finished, outcome) = mpsc::channel();
        let blocked = std::thread::Builder::new().spawn(move || drop(finished.send(call())));
        let blocked = blocked.map_err(|_| Errno::AGAIN)?;
        loop {
            match outcome.recv_timeout(Duration::from_millis(20)) {
                Ok(Err(Errno::INTR)) => return Err(RESTART_AFTER_SIGNAL),
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Disconnected) => return Err(Errno::IO),
                Err(RecvTimeoutError::Timeout) => {
                    let is_waiting =
                        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { caller.id }).is_ok();
                    if !is_waiting || caller.has_signal_to_handle() {
                        let _ = nix::sys::pthread::pthread_kill(blocked.as_pthread_t() as _, INTERRUPT);
                    }
                }
            }
        }
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i64, Errno> {
        assert_eq!((request as usize >> 16) & 0x3fff, size_of::<T>());
        // SAFETY: the kernel touches as many bytes as the request encodes, which was just compared
        // with `T`, and each `T` used here is plain numbers.
        sys::checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }
}
