//! When a skill narrows the jail of one agent, this narrows the jails of the task's other agents too.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use super::Agent;
use crate::protocol::Observer;
use crate::toolbox::Toolbox;
use crate::toolbox::skills::SkillRestriction;
use crate::tools::SessionJail;

/// The skills' restrictions that any of the agents has taken on. Each of the others takes them on too.
#[derive(Default)]
pub struct SharedRestrictions(Mutex<Restrictions>);

#[derive(Default)]
struct Restrictions {
    all: Vec<SkillRestriction>,
    /// How many of them each member has applied. `None` once it has ended.
    applied: Vec<Option<usize>>,
}

pub struct Member<'a> {
    shared: &'a SharedRestrictions,
    index: usize,
}

impl SharedRestrictions {
    pub fn join(&self) -> Member<'_> {
        let mut state = self.lock();
        state.applied.push(Some(0));
        Member { shared: self, index: state.applied.len() - 1 }
    }

    fn lock(&self) -> MutexGuard<'_, Restrictions> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Member<'_> {
    /// Shares this agent's restrictions, and applies those of the others. Says whether every member has them all.
    pub fn catch_up(
        &self,
        agent: &mut Agent,
        toolbox: &mut Toolbox,
        jail: &mut SessionJail,
        observer: &mut dyn Observer,
    ) -> Result<bool> {
        let (own, mut state) = (agent.conversation.restrictions(), self.shared.lock());
        let new = Vec::from_iter(own.iter().filter(|it| !state.all.contains(it)).cloned());
        state.all.extend(new);
        state
            .all
            .iter()
            .filter(|it| !own.contains(it))
            .for_each(|it| toolbox.skills.add_restriction(it.clone()));
        let count = state.all.len();
        drop(state);
        agent
            .apply_skill_restrictions(toolbox, jail, observer)?
            .iter()
            .for_each(|notice| observer.notice(notice));
        let mut state = self.shared.lock();
        state.applied[self.index] = Some(count);
        Ok(state.applied.iter().flatten().all(|applied| *applied == state.all.len()))
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.shared.lock().applied[self.index] = None;
    }
}
