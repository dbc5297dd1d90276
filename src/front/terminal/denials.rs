//! The recent denials, and the grants that were offered for them.

use std::collections::VecDeque;

use super::call::CallView;
use crate::broker::explain::Ruling;
use crate::protocol::SessionGrant;

const MAX_RECENT: usize = 20;

#[derive(Clone)]
pub enum Denied {
    BySandbox(Ruling),
    /// With the reason.
    Call(CallView, String),
}

#[derive(Default)]
pub struct ShownDenials {
    /// The latest first.
    pub recent: VecDeque<Denied>,
    /// Grants that have been offered, and are not offered again.
    pub offered: Vec<SessionGrant>,
}

impl ShownDenials {
    pub fn add_ruling(&mut self, ruling: Ruling) {
        self.recent.retain(|old| !matches!(old, Denied::BySandbox(old) if old.attempt == ruling.attempt));
        self.add(Denied::BySandbox(ruling));
    }

    /// Whatever the answer, the host is not offered again as a grant.
    pub fn note_asked(&mut self, host: &str) {
        self.offered.push(SessionGrant::Domain(host.into()));
    }

    pub fn add_call(&mut self, call: CallView, reason: &str) {
        self.add(Denied::Call(call, reason.into()));
    }

    fn add(&mut self, denied: Denied) {
        self.recent.push_front(denied);
        self.recent.truncate(MAX_RECENT);
    }
}
