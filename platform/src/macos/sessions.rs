//! The processes of commands that have no sandbox: those in a command's session, and their children.
//! A daemon that has left the session and lost its parent is not among them.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use rustix::process::Pid;

use super::sys;

#[derive(Default)]
pub struct SessionProcesses(HashMap<u32, ProcessSession>);

struct ProcessSession {
    id: Pid,
    /// The session's members at the last look, once its leader has been reaped. The id can then be reused
    /// by an unrelated session, but not while one of these is still in it.
    last_seen: Option<Vec<ProcessInfo>>,
}

#[derive(Clone, Copy)]
struct ProcessInfo {
    id: Pid,
    started: (u64, u64),
    parent: i32,
    session: Pid,
}

impl SessionProcesses {
    pub fn started(&mut self, command: u32, first: Pid) {
        self.0.insert(command, ProcessSession { id: first, last_seen: None });
    }

    pub fn reaped(&mut self, command: u32) {
        if let Some(session) = self.0.get_mut(&command) {
            session.last_seen = Some(session.members(&ProcessInfo::all()));
        }
    }

    pub fn processes_of(&mut self, commands: &RangeInclusive<u32>) -> Vec<Pid> {
        let all = ProcessInfo::all();
        self.0.retain(|_, session| session.is_still_ours(&all));
        let sessions = self.0.iter().filter(|(command, _)| commands.contains(command));
        let mut found: Vec<Pid> =
            sessions.flat_map(|(_, session)| session.members(&all)).map(|it| it.id).collect();
        let mut next = 0;
        while let Some(parent) = found.get(next).map(|pid| pid.as_raw_pid()) {
            let children = all.iter().filter(|it| it.parent == parent && !found.contains(&it.id));
            found.extend(children.map(|it| it.id).collect::<Vec<_>>());
            next += 1;
        }
        found
    }
}

impl ProcessSession {
    fn members(&self, all: &[ProcessInfo]) -> Vec<ProcessInfo> {
        all.iter().filter(|process| process.session == self.id).copied().collect()
    }

    fn is_still_ours(&mut self, all: &[ProcessInfo]) -> bool {
        let now = self.members(all);
        let Some(last_seen) = &mut self.last_seen else { return true };
        let before = std::mem::replace(last_seen, now);
        before.iter().any(|old| last_seen.iter().any(|new| (old.id, old.started) == (new.id, new.started)))
    }
}

impl ProcessInfo {
    fn all() -> Vec<Self> {
        let of = |id| {
            let facts = sys::bsd_info_of(id)?;
            let (started, parent) = ((facts.pbi_start_tvsec, facts.pbi_start_tvusec), facts.pbi_ppid as i32);
            Some(Self { id, started, parent, session: sys::session_of(id)? })
        };
        sys::all_processes().into_iter().flatten().filter_map(of).collect()
    }
}
