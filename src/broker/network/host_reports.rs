//! What the host has done, or refused to do, on a jail's behalf.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use autohand_sandbox::Attributed;
use autohand_sandbox::proxy::Destination;

use crate::broker::explain::Ruling;
use crate::broker::run_record::{Pushed, RunRecord};

/// Until they are taken. A command can ask without end.
const MAX_UNTOLD: usize = 16;

/// Clones share what is yet to be told.
#[derive(Clone)]
pub struct HostReports {
    untold: Arc<Mutex<Untold>>,
    record: RunRecord,
}

#[derive(Default)]
struct Untold {
    refusals: Vec<Attributed<Ruling>>,
    notices: Vec<String>,
}

impl HostReports {
    pub fn new(record: RunRecord) -> Self {
        Self { untold: Arc::default(), record }
    }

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
        self.lock().notices.push(notice);
        self.record.add_push(pushed);
    }

    pub fn note_connection(&self, destination: &Destination) {
        self.record.add_host(destination.to_string());
    }

    pub fn take_refusals(&self) -> Vec<Attributed<Ruling>> {
        std::mem::take(&mut self.lock().refusals)
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.lock().notices)
    }

    fn lock(&self) -> MutexGuard<'_, Untold> {
        self.untold.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
