//! Keeps a signal from failing a stopped call with `EINTR`.
//!
//! Until the supervisor has received a call, a signal interrupts it, and the kernel restarts it only
//! if the handler has `SA_RESTART`. No program expects that of `mkdir`. So a process that installs
//! another kind of handler is traced until its next `exec`, and each such call is marked for a
//! restart as the signal is delivered. A debugger in the jail gets the process when it asks.
//!
//! On arm64 a tracer cannot mark a call for a restart, so none of this is done there.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, Sender};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::Caller;
use super::listener::CallResult;
use super::state::Supervisor;
use crate::linux::processes;
use crate::linux::sys::{self, Ptrace};

/// The kernel's own errno for "restart the call, whatever the handler's flags".
const ALWAYS_RESTART: i32 = 513;
const OPTIONS: i32 = libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;

pub const IS_POSSIBLE: bool = cfg!(target_arch = "x86_64");

enum TracerRequest {
    /// Every thread of this process.
    Trace(Pid),
    /// Replies whether the thread is still traced, and if so, detaches at its next stop.
    Release(Pid),
}

/// The handle on the tracer thread. `ptrace` accepts requests only from the thread that attached.
pub struct Tracer {
    requests: Sender<(TracerRequest, Sender<bool>)>,
    wakeup: OwnedFd,
}

/// The tracer thread's own state.
pub struct TracerThread {
    stops: SignalFd,
    requests: Receiver<(TracerRequest, Sender<bool>)>,
    to_release: HashSet<Pid>,
}

impl Tracer {
    /// Call it before any other thread is started: all must have `SIGCHLD` blocked.
    pub fn new() -> io::Result<(Self, TracerThread)> {
        let stops = SigSet::from(Signal::SIGCHLD);
        stops.thread_block()?;
        let stops = SignalFd::with_flags(&stops, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let wakeup = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (requests, received) = mpsc::channel();
        Ok((
            Self { requests, wakeup },
            TracerThread { stops, requests: received, to_release: HashSet::new() },
        ))
    }

    fn send(&self, request: TracerRequest) -> bool {
        let (answer, answered) = mpsc::channel();
        let _ = self.requests.send((request, answer));
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
        answered.recv().unwrap_or(false)
    }

    /// No security decision depends on the memory that is read here, so the kernel may make the call.
    pub fn set_signal_action(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let word = |index: u64| caller.word(caller.arguments[1].wrapping_add(index * 8));
        if word(0).is_ok_and(|handler| handler > libc::SIG_IGN as u64)
            && word(1).is_ok_and(|flags| flags & libc::SA_RESTART as u64 == 0)
        {
            self.send(TracerRequest::Trace(caller.thread));
        }
        Ok(CallResult::Proceed)
    }

    /// A thread has one tracer at most, so the supervisor detaches before a debugger attaches.
    pub fn start_tracing(&'static self, caller: &Caller) -> Result<CallResult, Errno> {
        let is_about_itself = caller.arguments[0] == libc::PTRACE_TRACEME as u64;
        let target = if is_about_itself { Some(caller.thread) } else { Pid::from_raw(caller.int(1).max(0)) };
        let Some(target) = target.filter(|target| self.send(TracerRequest::Release(*target))) else {
            return Ok(CallResult::Proceed);
        };
        if target == caller.thread {
            // The caller stops as it leaves this call, is detached, and then repeats the call.
            return Err(Errno::from_raw_os_error(ALWAYS_RESTART));
        }
        Ok(CallResult::Later(Box::new(move || {
            for _ in (0..1000).take_while(|_| self.send(TracerRequest::Release(target))) {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            Ok(CallResult::Proceed)
        })))
    }
}

impl TracerThread {
    pub fn run(mut self, supervisor: &Supervisor) {
        let wakeup = &supervisor.tracer.wakeup;
        loop {
            let mut sources = [PollFd::new(&self.stops, PollFlags::IN), PollFd::new(wakeup, PollFlags::IN)];
            let _ = rustix::event::poll(&mut sources, None);
            let _ = (self.stops.read_signal(), rustix::io::read(wakeup, &mut [0; 8]));
            while let Ok((request, answer)) = self.requests.try_recv() {
                let _ = answer.send(self.handle_request(&request));
            }
            while let Some((thread, status)) = sys::next_traced_event() {
                self.resume(supervisor, thread, status);
            }
        }
    }

    fn handle_request(&mut self, request: &TracerRequest) -> bool {
        match *request {
            TracerRequest::Trace(process) => {
                // It fails for one that is traced already, by this thread or by a debugger.
                let seize = |thread| _ = sys::ptrace(thread, Ptrace::Seize { options: OPTIONS });
                processes::threads_of(process).into_iter().for_each(seize);
                true
            }
            TracerRequest::Release(thread) => {
                let is_traced = sys::ptrace(thread, Ptrace::Interrupt).is_ok();
                self.to_release.extend(is_traced.then_some(thread));
                is_traced
            }
        }
    }

    fn resume(&mut self, supervisor: &Supervisor, thread: Pid, status: i32) {
        let is_released = self.to_release.remove(&thread);
        if !libc::WIFSTOPPED(status) {
            return;
        }
        let (event, signal) = (status >> 16, libc::WSTOPSIG(status));
        if event == 0 {
            self.restart_stopped_call(supervisor, thread);
        }
        let to_deliver = if event == 0 { signal } else { 0 };
        let request = match event {
            // `exec` resets the signal handlers, so tracing is no longer needed.
            _ if is_released || event == libc::PTRACE_EVENT_EXEC => Ptrace::Detach { signal: to_deliver },
            // Job control has stopped it, and it must stay so.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => Ptrace::Listen,
            _ => Ptrace::Continue { signal: to_deliver },
        };
        let _ = sys::ptrace(thread, request);
    }

    #[cfg(target_arch = "x86_64")]
    fn restart_stopped_call(&self, supervisor: &Supervisor, thread: Pid) {
        let was_blocking = supervisor.listener.take_interrupted(thread);
        let traced = nix::unistd::Pid::from_raw(thread.as_raw_pid());
        let Ok(mut registers) = nix::sys::ptrace::getregs(traced) else { return };
        let arguments =
            [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9];
        let is_interrupted =
            registers.rax as i64 == -i64::from(super::listener::RESTART_AFTER_SIGNAL.raw_os_error());
        if is_interrupted && !was_blocking && supervisor.stops(thread, registers.orig_rax as _, &arguments) {
            registers.rax = -i64::from(ALWAYS_RESTART) as u64;
            let _ = nix::sys::ptrace::setregs(traced, registers);
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn restart_stopped_call(&self, _supervisor: &Supervisor, _thread: Pid) {}
}
