//! Each command gets a seccomp filter of its own, so that one can read natively while another cannot.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use rustix::io::Errno;
use rustix::process::Pid;

use super::call_groups::{self, CallGroup};
use super::notifications::Notifications;
use super::state::Supervisor;
use super::{calls, listener};
use crate::linux::lineage;
use crate::linux::seccomp::{self, Wait};
use crate::{Reads, protocol};

/// The executor's side.
pub struct CommandFilter {
    pub(super) to_supervisor: UnixStream,
    pub(super) groups: Vec<CallGroup>,
    pub(super) wait: Wait,
}

impl CommandFilter {
    /// Call it between the fork and the exec. The first stopped call waits until the supervisor listens.
    pub fn install(&self, command: u32, reads: Reads) -> io::Result<()> {
        let supervised = calls::supervised(&call_groups::for_command(&self.groups, reads));
        let refusals = if reads == Reads::Checked { &[][..] } else { &[&calls::OPENAT2] };
        let listener = seccomp::supervise(refusals, &supervised, self.wait)?;
        // The message is small enough to be sent whole, so those of two commands cannot mix.
        protocol::send(&self.to_supervisor, &(command, reads), &[listener.as_fd()])
    }
}

/// The supervisor's side: the commands that may still have a process.
#[derive(Default)]
pub struct Commands(Mutex<HashMap<u32, ServedCommand>>);

struct ServedCommand {
    reads: Reads,
    notifications: Arc<Notifications>,
    threads: Vec<JoinHandle<()>>,
}

impl Commands {
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    fn reads_of(&self, thread: Pid) -> Reads {
        lineage::command_of(thread).and_then(|it| Some(self.lock().get(&it)?.reads)).unwrap_or(Reads::Native)
    }

    /// Before Linux 6.11, a thread goes on waiting for a call after the last process has ended.
    fn forget_ended(&self) {
        self.lock().retain(|_, command| {
            command.threads.retain(|thread| !thread.is_finished());
            if command.notifications.has_no_process() {
                command.threads.iter().for_each(listener::interrupt);
            }
            !command.threads.is_empty()
        });
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u32, ServedCommand>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Supervisor {
    /// Returns when the executor has ended.
    pub(super) fn accept_commands(&'static self, from_executor: &UnixStream) {
        // The kernel wakes every idle thread for each call, so more threads are not always faster.
        let cores = rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count());
        while let Ok(((command, reads), mut fds)) = protocol::receive(from_executor) {
            let Some(notifications) = fds.pop().map(Notifications::new).map(Arc::new) else { continue };
            // With no thread the listener is closed, and each stopped call fails with `ENOSYS`.
            let start = |_| {
                let notifications = Arc::clone(&notifications);
                std::thread::Builder::new().spawn(move || self.serve_calls(&notifications)).ok()
            };
            let threads = (0..(cores / 4).clamp(1, 8)).filter_map(start).collect();
            self.commands.lock().insert(command, ServedCommand { reads, notifications, threads });
            self.commands.forget_ended();
        }
    }

    fn serve_calls(&'static self, notifications: &Arc<Notifications>) {
        while let Some(caller) = listener::receive(notifications) {
            // An unanswered command would hang, so even a bug here must give an answer.
            let decide = std::panic::AssertUnwindSafe(|| self.decide(&caller));
            self.listener.answer(&caller, std::panic::catch_unwind(decide).unwrap_or(Err(Errno::IO)));
        }
    }

    /// Whether the filter of `thread` sends this call here.
    #[cfg(target_arch = "x86_64")]
    pub(super) fn stops(&self, thread: Pid, number: libc::c_long, arguments: &[u64; 6]) -> bool {
        let groups = call_groups::for_command(&self.groups, self.commands.reads_of(thread));
        calls::supervised(&groups)
            .iter()
            .any(|(call, when)| *call == number && seccomp::holds(when, arguments))
    }
}
