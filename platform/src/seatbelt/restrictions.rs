//! A profile cannot change once it is applied. Each command therefore gets a fresh one, and a new
//! restriction is refused while a command that lacks it may still be running.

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

    /// Later commands get `restrictions`. Returns the path of one that a running command lacks.
    pub fn replace(&mut self, restrictions: Vec<Rule>) -> Option<AbsPath> {
        let is_missed = |restriction: &&Rule| self.in_use.iter().any(|policy| !holds(restriction, policy));
        let missed = restrictions.iter().find(is_missed).map(|restriction| restriction.path.clone());
        self.next.rules.retain(|rule| rule.access.is_grant());
        self.next.rules.extend(restrictions);
        missed
    }
}

fn holds(restriction: &Rule, policy: &Policy) -> bool {
    let is_unwritable = || !policy.can_write(&restriction.path).is_allowed();
    match restriction.access {
        Access::Hidden | Access::StandIn(_) => !is_readable(policy, &restriction.path),
        Access::Pinned => is_unwritable() || pinned(policy).any(|path| *path == *restriction.path),
        _ => is_unwritable(),
    }
}
