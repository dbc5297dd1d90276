//! Tells which command a process came from. Orphans go to launchd here, and not to the executor.

use std::io;
use std::ops::RangeInclusive;

use rustix::process::{Pid, Signal};

use super::sessions::SessionProcesses;
use super::sys;
use crate::protocol::{ExecutorReply, ExecutorSetup};
use crate::seatbelt::{Marks, ProcessScan};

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
        if let Self::Unconfined(sessions) = self {
            sessions.started(command, first);
        }
    }

    pub fn reaped(&mut self, command: u32) {
        if let Self::Unconfined(sessions) = self {
            sessions.reaped(command);
        }
    }

    pub fn has_orphans(&mut self) -> bool {
        let scan = self.scan(&(0..=u32::MAX), |_| {});
        !scan.is_complete || !scan.members.is_empty()
    }

    pub fn processes_of(&mut self, commands: &RangeInclusive<u32>) -> Vec<Pid> {
        self.scan(commands, |_| {}).members
    }

    /// Not looked up on macOS.
    pub fn command_at_port(&mut self, _port: u16) -> Option<u32> {
        None
    }

    pub fn measure(&mut self, commands: RangeInclusive<u32>, _is_quick: bool) -> ExecutorReply {
        let members = self.processes_of(&commands);
        ExecutorReply::Usage {
            processes: members.iter().filter_map(|pid| sys::threads_of(*pid)).sum(),
            memory_bytes: members.iter().filter_map(|pid| sys::memory_of(*pid)).sum(),
        }
    }

    /// Kills the processes of these commands. Zero means that there were none.
    pub fn kill(&mut self, commands: RangeInclusive<u32>) -> usize {
        let scan = self.scan(&commands, kill);
        scan.members.len() + usize::from(!scan.is_complete)
    }

    /// `commands` is one command, or all.
    fn scan(&mut self, commands: &RangeInclusive<u32>, found: fn(Pid)) -> ProcessScan<Pid> {
        match self {
            Self::Marked(marks) if commands.start() == commands.end() => {
                marked_processes(*marks, &marks.of_command(*commands.start()), found)
            }
            Self::Marked(marks) => marked_processes(*marks, &marks.of_jail(), found),
            Self::Unconfined(sessions) => {
                let members = sessions.processes_of(commands);
                members.iter().copied().for_each(found);
                ProcessScan { members, is_complete: true }
            }
        }
    }
}

/// Calls `found` on each process at once, so that it has no time to fork, nor its id to be reused.
pub fn marked_processes(marks: Marks, mark: &str, found: fn(Pid)) -> ProcessScan<Pid> {
    ProcessScan::take(sys::all_processes, |pid| {
        marks.is_present(mark, |service| sys::may_look_up(pid, service)).then(|| found(pid)).is_some()
    })
}

pub fn kill_marked(marks: Marks, mark: &str) {
    marked_processes(marks, mark, kill);
}

fn kill(pid: Pid) {
    let _ = rustix::process::kill_process(pid, Signal::KILL);
}
