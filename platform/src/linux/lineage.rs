//! Tells which command a process came from, after `setsid` and after its parents have gone.
//!
//! Each command gets its own value for the limit on file locks, which Linux has not enforced since
//! 2.4 and which every descendant inherits. A process could shed the mark and so outlast a timeout.
//! It cannot outlast the jail, whose end rests on the PID namespace or on ancestry.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::RangeInclusive;

use rustix::process::{Resource, Rlimit, Signal};

use super::processes::Processes;
use super::sys;

pub struct Lineage {
    /// Opened early: if the supervisor dies, the executor can open nothing more.
    processes: Processes,
    /// `None` if the inherited limit leaves no room for values that only this executor uses.
    first_mark: Option<u64>,
}

impl Lineage {
    pub fn new() -> io::Result<Self> {
        let inherited = sys::lock_limit_of(rustix::process::getpid())?;
        let random = RandomState::new().hash_one(()) >> 6;
        let first_mark = (inherited > 1 << 62).then(|| inherited - random - (1 << 33));
        Ok(Self { processes: Processes::open()?, first_mark })
    }

    pub fn mark_self(&self, command: u32) -> io::Result<()> {
        let Some(first_mark) = self.first_mark else { return Ok(()) };
        let mark = Some(first_mark + u64::from(command));
        Ok(rustix::process::setrlimit(Resource::Locks, Rlimit { current: mark, maximum: mark })?)
    }

    /// Kills the processes of these commands, and says how many there were.
    pub fn kill(&mut self, commands: RangeInclusive<u32>) -> usize {
        let Some(first_mark) = self.first_mark else { return 0 };
        let is_marked = |pid| {
            let command = sys::lock_limit_of(pid).ok().and_then(|mark| mark.checked_sub(first_mark));
            command.and_then(|command| u32::try_from(command).ok()).is_some_and(|id| commands.contains(&id))
        };
        // A process may fork between the listing and its death, so go on until no new one shows.
        let mut killed = std::collections::HashSet::new();
        for _ in 0..100 {
            let before = killed.len();
            for pid in self.processes.list().into_iter().filter(|pid| is_marked(*pid)) {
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
