//! What the host has done, or refused to do, on a jail's behalf.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use autohand_sandbox::Attributed;
use autohand_sandbox::proxy::Destination;
use serde::Serialize;

use crate::broker::explain::Ruling;

/// Until they are taken. A command can ask without end.
const MAX_UNTOLD: usize = 16;
const MAX_REMEMBERED: usize = 10_000;

#[derive(Clone, Serialize)]
pub struct Pushed {
    pub remote: String,
    /// The ref's full name.
    pub name: String,
    pub old: Option<String>,
    /// `None` if it was deleted.
    pub new: Option<String>,
}

/// Clones share one record.
#[derive(Clone, Default)]
pub struct HostReports(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    refusals: Vec<Attributed<Ruling>>,
    notices: Vec<String>,
    pushes: Vec<Pushed>,
    hosts: BTreeSet<String>,
}

impl HostReports {
    pub fn refuse(&self, ruling: Ruling, command: Option<u32>) {
        let refusals = &mut self.lock().refusals;
        if refusals.len() < MAX_UNTOLD
            && refusals.iter().all(|earlier| earlier.what.attempt != ruling.attempt)
        {
            refusals.push(Attributed { command, what: ruling });
        }
    }

    pub fn notice(&self, text: String) {
        let notices = &mut self.lock().notices;
        if notices.len() < MAX_UNTOLD && !notices.contains(&text) {
            notices.push(text);
        }
    }

    pub fn note_push(&self, pushed: Pushed) {
        let Pushed { remote, name, new, .. } = &pushed;
        let notice = match new {
            Some(new) => format!("the host has pushed {new:.12} to {name} of {remote}"),
            None => format!("the host has deleted {name} of {remote}"),
        };
        let mut record = self.lock();
        record.notices.push(notice);
        record.pushes.push(pushed);
    }

    pub fn note_connection(&self, destination: &Destination) {
        let hosts = &mut self.lock().hosts;
        if hosts.len() < MAX_REMEMBERED {
            hosts.insert(destination.to_string());
        }
    }

    pub fn take_refusals(&self) -> Vec<Attributed<Ruling>> {
        std::mem::take(&mut self.lock().refusals)
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.lock().notices)
    }

    fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
