//! The guard and the masks together: the rules that the workspace's contents add to a policy.

use std::sync::Arc;

use anyhow::Result;
use autohand_sandbox::{Access, Jail, Policy, Rule};

use super::git::JailedGit;
use super::guard::{Guard, GuardedArea, SharedGuard};
use super::masks::{Masks, Phase};
use super::path_rules::RestrictionList;
use super::plan::Plan;
use super::store::Store;
use super::tree::WorkspaceTree;
use crate::base::files::{self, FileId};

/// Where this falls short of the promises on every backend, by the promise's name.
pub const EXCEPTIONS: &[(&str, &str)] = &[
    ("dotenv", "in a folder that git ignores, only the first 200 names are searched"),
    (
        "dotenv",
        "a dotenv file, or a token in .git/config, that you add while a command runs is masked within one file-watch event, or on Seatbelt when the command ends",
    ),
    (
        "secrets",
        "a token in the config of a repository deep in an ignored folder is masked only after the first change there",
    ),
    (
        "persistence",
        "a repository that a command makes in an ignored folder can hold hooks until that command ends, or after a \
         kill until the next start",
    ),
    (
        "persistence",
        "jails that run at once in one repository know of each other only if they share $AUTOHAND_HOME",
    ),
];

pub struct Protection {
    pub guard: SharedGuard,
    pub masks: Masks,
    pub store: Arc<Store>,
    git: Arc<JailedGit>,
    area: GuardedArea,
    is_supervised: bool,
    restrictions: Vec<Rule>,
}

impl Protection {
    pub fn survey(plan: &Plan, store: Arc<Store>) -> Result<Self> {
        let (area, launcher) = (plan.guarded_area.clone(), plan.launcher.clone());
        let user_excludes = plan.user_git_excludes.clone();
        let is_supervised = launcher.backends.iter().all(|backend| backend.has_supervisor());
        let own_excludes = area.git_folder.as_ref().and_then(|it| files::read(&it.join("info/exclude")).ok());
        let excludes = [&user_excludes[..], &own_excludes.unwrap_or_default()].join(&b'\n');
        let mut tree =
            WorkspaceTree::survey(&plan.searched, &area.asked, Guard::notable_names(&area), excludes);
        let git = Arc::new(JailedGit::new(launcher, area.changeable.clone()));
        let masks = Masks::recall(
            &mut tree,
            plan.searched.clone(),
            user_excludes,
            Arc::clone(&git),
            Arc::clone(&store),
        );
        let guard = Guard::survey(area.clone(), tree, Arc::clone(&git), Arc::clone(&store), is_supervised);
        let guard = SharedGuard::new(guard);
        guard.lock().pass(None)?;
        let mut protection = Self { guard, masks, store, git, area, is_supervised, restrictions: Vec::new() };
        protection.update(None, Phase::BeforeAnyCommand, &mut Vec::new())?;
        Ok(protection)
    }

    pub fn is_supervised(&self) -> bool {
        self.is_supervised
    }

    pub fn policy(&self) -> Policy {
        let mut policy = self.area.asked.clone();
        policy.rules.retain(|rule| rule.access.is_grant());
        policy.rules.extend_from_slice(&self.restrictions);
        let is_changeable = |rule: &Rule| files::is_within_any(&rule.path, &self.area.changeable);
        policy.override_ownership |= self.guard.lock().tree.has_foreign_folder();
        policy.exact_metadata |= !self.masks.is_empty()
            || policy
                .rules
                .iter()
                .any(|rule| matches!(rule.access, Access::StandIn(_)) && is_changeable(rule));
        policy.guarded = self.area.patterns();
        policy
    }

    pub fn restrictions(&self) -> &[Rule] {
        &self.restrictions
    }

    /// Brings the restrictions up to date with what the guard has seen. Returns whether they must be applied
    /// to the jail again.
    pub fn update(&mut self, jail: Option<&Jail>, phase: Phase, notices: &mut Vec<String>) -> Result<bool> {
        let (are_restrictions_stale, moves, index_version) = {
            let mut guard = self.guard.lock();
            (
                std::mem::take(&mut guard.are_restrictions_stale),
                std::mem::take(&mut guard.moves),
                guard.index_version,
            )
        };
        let updated = self.masks.update(
            &self.guard,
            are_restrictions_stale.then_some(&moves[..]),
            jail,
            phase,
            notices,
        );
        // A running command may hold the index's lock.
        if phase != Phase::During {
            self.masks.keep_out_of_index(self.is_supervised.then_some(index_version), phase, notices);
        }
        if !updated? && !are_restrictions_stale {
            return Ok(false);
        }
        let asked = &self.area.asked;
        let mut restrictions =
            RestrictionList(asked.rules.iter().filter(|rule| !rule.access.is_grant()).cloned().collect());
        self.masks.add_restrictions(&mut restrictions, asked)?;
        let mut guard = self.guard.lock();
        guard.add_restrictions(&mut restrictions)?;
        let files = restrictions.0.iter().filter(|rule| rule.access != Access::Pinned);
        guard.masked = files.clone().filter_map(|rule| FileId::of(&rule.path)).collect();
        let is_shown = |rule: &&Rule| rule.path.parent().is_some_and(|it| asked.can_read(it).is_allowed());
        guard.watch_restricted(files.filter(is_shown).map(|rule| rule.path.to_path_buf()).collect());
        self.restrictions = restrictions.0;
        Ok(true)
    }

    pub fn close(&mut self) {
        self.guard.lock().close();
        self.git.close();
        self.store.end_run();
    }
}
