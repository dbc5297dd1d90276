//! Tells which command a process came from. Orphans go to launchd here, and not to the executor.

use std::io;
use std::ops::RangeInclusive;

use rustix::process::{Pid, Signal};

use super::sessions::SessionProcesses;
use super::sys;
use crate::protocol::{ExecutorSetup, Reply};
use crate::seatbelt::{Census, Marks};

pub enum Lineage {
    Marked(Marks),
    /// A profile would keep a command from `sudo` and from sandboxes of its own.
    Unconfined(SessionProcesses),
}

impl Lineage {
    pub fn new(setup: &ExecutorSetup) -> io::Result<Self> {
        Ok(match setup {
            ExecutorSetup::Seatbelt { marks, .. } => Self::Marked(Marks(*marks)),
            _ => Self::Unconfined(SessionProcesses::default()),
        })
    }

    /// The marks come with the profile.
    pub fn mark_self(&self, _command: u32) -> io::Result<()> {
        Ok(())
    }

    pub fn started(&mut self, command: u32, first: Pid) {
        if let Self::Unconfined(kin) = self {
            kin.started(command, first);
        }
    }

    pub fn reaped(&mut self, command: u32) {
        if let Self::Unconfined(kin) = self {
            kin.reaped(command);
        }
    }

    pub fn has_orphans(&mut self) -> bool {
        let census = self.census(&(0..=u32::MAX), |_| {});
        !census.is_complete || !census.members.is_empty()
    }

    pub fn processes_of(&mut self, commands: &RangeInclusive<u32>) -> Vec<Pid> {
        self.census(commands, |_| {}).members
    }

    /// Not looked up on macOS.
    pub fn command_at_port(&mut self, _port: u16) -> Option<u32> {
        None
    }

    pub fn measure(&mut self, commands: RangeInclusive<u32>, _is_quick: bool) -> Reply {
        let members = self.processes_of(&commands);
        Reply::Usage {
            processes: members.iter().filter_map(|pid| sys::threads_of(*pid)).sum(),
            memory_bytes: members.iter().filter_map(|pid| sys::memory_of(*pid)).sum(),
        }
    }

    /// Kills the processes of these commands. Zero means that there were none.
    pub fn kill(&mut self, commands: RangeInclusive<u32>) -> usize {
        let census = self.census(&commands, kill);
        census.members.len() + usize::from(!census.is_complete)
    }

    /// `commands` is one command, or all.
    fn census(&mut self, commands: &RangeInclusive<u32>, found: fn(Pid)) -> Census<Pid> {
        match self {
            Self::Marked(marks) if commands.start() == commands.end() => {
                bearers(*marks, &marks.of_command(*commands.start()), found)
            }
            Self::Marked(marks) => bearers(*marks, &marks.of_jail(), found),
            Self::Unconfined(kin) => {
                let members = kin.processes_of(commands);
                members.iter().copied().for_each(found);
                Census { members, is_complete: true }
            }
        }
    }
}

/// Each is `found` at once, which leaves it no time to fork and its id no time to be used again.
pub fn bearers(marks: Marks, mark: &str, found: fn(Pid)) -> Census<Pid> {
    Census::take(sys::all_processes, |pid| {
        marks.is_borne(mark, |service| sys::may_look_up(pid, service)).then(|| found(pid)).is_some()
    })
}

pub fn kill_bearers(marks: Marks, mark: &str) {
    bearers(marks, mark, kill);
}

fn kill(pid: Pid) {
    let _ = rustix::process::kill_process(pid, Signal::KILL);
}
