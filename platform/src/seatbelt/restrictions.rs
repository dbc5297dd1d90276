//! A profile cannot change once it is applied. Each command therefore gets a fresh one, and a new
//! limit is refused while a command that lacks it may still be running.

use super::profile::{is_readable, pinned};
use crate::{AbsPath, Access, Policy, Rule};

pub struct RestrictionHistory {
    next: Policy,
    /// The policies of the commands that were started since the jail was last idle.
    in_use: Vec<Policy>,
}

impl RestrictionHistory {
    pub fn new(policy: Policy) -> Self {
        Self { next: policy, in_use: Vec::new() }
    }

    pub fn for_next_command(&self) -> &Policy {
        &self.next
    }

    pub fn command_started(&mut self) {
        if !self.in_use.contains(&self.next) {
            self.in_use.push(self.next.clone());
        }
    }

    pub fn jail_is_idle(&mut self) {
        self.in_use.clear();
    }

    /// Later commands get `limits`. Returns the path of one that a running command can get past.
    pub fn replace(&mut self, limits: Vec<Rule>) -> Option<AbsPath> {
        let is_loose = |limit: &&Rule| self.in_use.iter().any(|policy| !holds(limit, policy));
        let loose = limits.iter().find(is_loose).map(|limit| limit.path.clone());
        self.next.rules.retain(|rule| rule.access.is_grant());
        self.next.rules.extend(limits);
        loose
    }
}

fn holds(limit: &Rule, policy: &Policy) -> bool {
    let is_fixed = || !policy.can_write(&limit.path).is_allowed();
    match limit.access {
        Access::Hidden | Access::StandIn(_) => !is_readable(policy, &limit.path),
        Access::Pinned => is_fixed() || pinned(policy).any(|path| *path == *limit.path),
        _ => is_fixed(),
    }
}
