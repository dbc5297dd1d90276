//! Tells which command a process came from, after `setsid` and after its parents have gone.
//!
//! Each command is marked with its own value of `RLIMIT_LOCKS`, which Linux has not enforced since 2.4 and
//! which every descendant inherits. A process could lower the value and so outlast a timeout. It cannot
//! outlast the jail, whose processes are found by PID namespace or by ancestry.

use std::io;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use rustix::process::{Pid, Resource, Rlimit, Signal};

use super::processes::{self, ProcStatus, Processes};
use super::sys;
use crate::posix;
use crate::protocol::{ExecutorReply, ExecutorSetup};

pub struct Lineage {
    /// Opened early: if the supervisor dies, the executor can open nothing more.
    processes: Processes,
}

/// `None` if the inherited limit leaves no room for values that only this jail uses.
pub fn first_mark() -> Option<u64> {
    static FIRST: LazyLock<Option<u64>> = LazyLock::new(|| {
        let inherited = sys::lock_limit_of(rustix::process::getpid()).ok()?;
        let random = posix::random() >> 6;
        (inherited > 1 << 62).then(|| inherited - random - (1 << 33))
    });
    *FIRST
}

pub fn command_of(pid: Pid) -> Option<u32> {
    u32::try_from(sys::lock_limit_of(pid).ok()?.checked_sub(first_mark()?)?).ok()
}

impl Lineage {
    pub fn new(_setup: &ExecutorSetup) -> io::Result<Self> {
        // Chosen before any fork, so that every child inherits the same value.
        first_mark();
        Ok(Self { processes: Processes::open()? })
    }

    pub fn mark_self(&self, command: u32) -> io::Result<()> {
        let Some(first_mark) = first_mark() else { return Ok(()) };
        let mark = Some(first_mark + u64::from(command));
        Ok(rustix::process::setrlimit(Resource::Locks, Rlimit { current: mark, maximum: mark })?)
    }

    pub fn started(&mut self, _command: u32, _first: Pid) {}

    pub fn reaped(&mut self, _command: u32) {}

    /// The executor is a subreaper, so orphans are its children and are counted as such.
    pub fn has_orphans(&mut self) -> bool {
        false
    }

    pub fn processes_of(&mut self, commands: &RangeInclusive<u32>) -> Vec<Pid> {
        let mut processes = self.processes.list();
        processes.retain(|pid| command_of(*pid).is_some_and(|command| commands.contains(&command)));
        processes
    }

    pub fn command_at_port(&mut self, port: u16) -> Option<u32> {
        let sockets = processes::tcp_sockets_at(port);
        let mut commands = self.processes.list().into_iter().filter_map(|pid| Some((pid, command_of(pid)?)));
        let (_, command) =
            commands.find(|(pid, _)| processes::open_files(*pid).any(|it| sockets.contains(&it)))?;
        Some(command)
    }

    pub fn measure(&mut self, commands: RangeInclusive<u32>, is_quick: bool) -> ExecutorReply {
        let (mut processes, mut memory_bytes) = (0, 0);
        let pids = match first_mark() {
            Some(_) => self.processes_of(&commands),
            None => processes::descendants(rustix::process::getpid()),
        };
        for (pid, status) in pids.into_iter().filter_map(|pid| Some((pid, ProcStatus::of(pid)?))) {
            processes += status.sum(&["Threads"]);
            let share = if is_quick { None } else { proportional_memory(pid, &status) };
            memory_bytes += share.unwrap_or_else(|| status.sum(&["RssAnon", "RssShmem", "VmSwap"])) << 10;
        }
        ExecutorReply::Usage { processes, memory_bytes }
    }

    /// Kills the processes of these commands, and says how many there were.
    pub fn kill(&mut self, commands: RangeInclusive<u32>) -> usize {
        // A process may fork between the listing and its death, so go on until no new one shows.
        let mut killed = std::collections::HashSet::new();
        for _ in 0..100 {
            let before = killed.len();
            for pid in self.processes_of(&commands) {
                if rustix::process::kill_process(pid, Signal::KILL).is_ok() {
                    killed.insert(pid);
                }
            }
            if killed.len() == before {
                break;
            }
        }
        killed.len()
    }
}

/// The process's memory in KiB, with each shared page split among its users. This walks the page tables.
fn proportional_memory(pid: Pid, status: &ProcStatus) -> Option<u64> {
    // After `vfork`, the child uses its waiting parent's memory, which must not count twice.
    let parent = Pid::from_raw(status.sum(&["PPid"]) as i32).and_then(ProcStatus::of);
    if parent.is_some_and(|parent| parent.is_blocked() && parent.sum(&["VmSize"]) == status.sum(&["VmSize"]))
    {
        return Some(0);
    }
    ProcStatus::of_memory(pid).map(|shares| shares.sum(&["Pss_Anon", "Pss_Shmem", "SwapPss"]))
}
