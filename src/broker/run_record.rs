//! What all of a session's jails have reached and been denied, for its receipt.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use super::log::LoggedDenial;

/// Of each list. A command can make up hosts and paths without end.
const MAX_ENTRIES: usize = 1000;

#[derive(Clone, Serialize)]
pub struct Pushed {
    pub remote: String,
    /// The ref's full name.
    pub name: String,
    pub old: Option<String>,
    /// `None` if it was deleted.
    pub new: Option<String>,
}

#[derive(Clone, Default, Serialize)]
pub struct Recorded {
    /// Those that the proxy has connected to, and the remotes that the host has.
    pub hosts: BTreeSet<String>,
    /// If so, a command had the network or the host's ports, and `hosts` may lack some.
    pub hosts_may_be_incomplete: bool,
    pub pushes: Vec<Pushed>,
    pub denials: Vec<LoggedDenial>,
    /// The command lines that ran with no jail.
    pub outside: Vec<String>,
}

/// Clones share one record.
#[derive(Clone, Default)]
pub struct RunRecord(Arc<Mutex<Recorded>>);

impl RunRecord {
    pub fn so_far(&self) -> Recorded {
        self.lock().clone()
    }

    pub(super) fn add_host(&self, host: String) {
        let mut all = self.lock();
        match all.hosts.len() < MAX_ENTRIES {
            true => _ = all.hosts.insert(host),
            false => all.hosts_may_be_incomplete = true,
        }
    }

    pub(super) fn note_unseen_connections(&self) {
        self.lock().hosts_may_be_incomplete = true;
    }

    pub(super) fn add_push(&self, pushed: Pushed) {
        self.lock().pushes.push(pushed);
    }

    pub(super) fn add_outside(&self, line: String) {
        let mut all = self.lock();
        all.hosts_may_be_incomplete = true;
        add_new(&mut all.outside, line);
    }

    pub(super) fn add_denials(&self, denials: impl Iterator<Item = LoggedDenial>) {
        denials.for_each(|denial| add_new(&mut self.lock().denials, denial));
    }

    fn lock(&self) -> MutexGuard<'_, Recorded> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, entry: T) {
    if list.len() < MAX_ENTRIES && !list.contains(&entry) {
        list.push(entry);
    }
}
