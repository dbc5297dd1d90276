//! The guard and the masks together: the rules that the workspace's contents add to a policy.

use std::sync::Arc;

use anyhow::Result;
use autohand_sandbox::secrets::SecretFiles;
use autohand_sandbox::{Access, Backend, Jail, Policy, Reads, Rule};

use super::git::JailedGit;
use super::guard::{Guard, GuardedArea, SharedGuard};
use super::masks::{Masks, Phase, Reflogs};
use super::path_rules::RestrictionList;
use super::plan::Plan;
use super::store::Store;
use super::tree::WorkspaceTree;
use crate::base::files::{self, FileId};

/// Where this falls short of the promises on every backend, by the promise's name.
pub const EXCEPTIONS: &[(&str, &str)] = &[
    ("secrets", "the first token that you add to .git/config while a command runs is not masked instantly"),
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
    pub reflogs: Reflogs,
    pub store: Arc<Store>,
    /// Whether git in the jail must be shown again that the stand-ins of tracked files are unchanged.
    pub is_refresh_due: bool,
    git: Arc<JailedGit>,
    area: GuardedArea,
    is_supervised: bool,
    restrictions: Vec<Rule>,
    /// As the supervisor was last told.
    secrets: Option<SecretFiles>,
    /// The number of unsearched folders last sent to the supervisor.
    unsearched: usize,
    /// Whether a file that the user may save at any moment is masked or hidden, or will be once it is saved.
    hides_a_file: bool,
}

impl Protection {
    pub fn survey(plan: &Plan, store: Arc<Store>) -> Result<Self> {
        let (area, launcher) = (plan.guarded_area.clone(), plan.launcher.clone());
        let is_supervised = launcher.backends.iter().all(|backend| backend.has_supervisor());
        let own_excludes = area.git_folder.as_ref().and_then(|it| files::read(&it.join("info/exclude")).ok());
        let excludes = [&plan.user_git_excludes[..], &own_excludes.unwrap_or_default()].join(&b'\n');
        let mut tree = WorkspaceTree::survey(
            &plan.searched,
            &area.asked,
            Guard::notable_names(&area),
            plan.secrets.names.clone(),
            excludes,
        );
        let git = Arc::new(JailedGit::new(launcher, area.changeable.clone()));
        let masks = Masks::recall(&mut tree, plan, Arc::clone(&git), Arc::clone(&store))?;
        let guard = Guard::survey(area.clone(), tree, Arc::clone(&git), Arc::clone(&store), is_supervised);
        let guard = SharedGuard::new(guard);
        guard.lock().pass(None)?;
        let (reflogs, restrictions, secrets, unsearched, hides_a_file) = Default::default();
        let mut protection = Self {
            guard,
            masks,
            reflogs,
            store,
            is_refresh_due: true,
            git,
            area,
            is_supervised,
            restrictions,
            secrets,
            unsearched,
            hides_a_file,
        };
        protection.update(None, Phase::BeforeAnyCommand, &mut Vec::new())?;
        protection.masks.take_notice();
        protection.masks.readable.forget_unseen();
        Ok(protection)
    }

    pub fn is_supervised(&self) -> bool {
        self.is_supervised
    }

    /// How a command that asks for `wanted` must read, given what the workspace holds.
    pub fn reads_for(&mut self, wanted: Reads, backend: Backend) -> Reads {
        match (wanted, backend) {
            // A mount is lost when the user replaces its file.
            (Reads::Native, Backend::Bubblewrap)
                if self.hides_a_file || self.reflogs.with_login().is_some() =>
            {
                Reads::Supervised
            }
            _ => wanted,
        }
    }

    pub fn policy_for_new_jail(&self) -> Policy {
        Policy { secrets: self.secrets.clone(), ..self.policy() }
    }

    pub fn policy(&self) -> Policy {
        let mut policy = self.area.asked.clone();
        policy.rules.retain(|rule| rule.access.is_grant());
        policy.rules.extend_from_slice(&self.restrictions);
        policy.override_ownership |= self.guard.lock().tree.has_foreign_folder();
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
        let updated = self.masks.update(&self.guard, are_restrictions_stale.then_some(&moves[..]), jail);
        // A short command ends before the file watch has started.
        if let Some(jail) = jail.filter(|_| phase == Phase::AfterTheLast) {
            jail.own_versions()?.into_iter().try_for_each(|version| self.masks.readable.add(version))?;
        }
        let mut has_commits = false;
        // A running command may hold the index's lock.
        if phase != Phase::During {
            self.masks.keep_out_of_index(self.is_supervised.then_some(index_version), phase, notices);
            has_commits = phase == Phase::BetweenRequests
                && self.masks.note_indexes()
                && self.masks.follow_commits()?;
        }
        self.is_refresh_due |= has_commits;
        let has_unsearched = self.guard.lock().tree.unsearched().len() != self.unsearched;
        if !updated? && !are_restrictions_stale && !has_commits && !has_unsearched {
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

        let hides = |rule: &Rule| matches!(rule.access, Access::Hidden | Access::StandIn(_));
        let is_saved =
            |rule: &&Rule| files::is_within_any(&rule.path, &self.area.changeable) && !rule.path.is_dir();
        self.hides_a_file = self.masks.has_readable_dotenv()
            || restrictions.0.iter().filter(is_saved).chain(&asked.patterns).any(hides);
        self.restrictions = restrictions.0;
        self.reflogs.cover(guard.git_folders());
        let secrets = self.masks.for_supervisor(&guard.tree, &self.reflogs)?;
        self.unsearched = guard.tree.unsearched().len();
        // The supervisor may be waiting for the guard.
        drop(guard);
        if self.secrets.as_ref() != Some(&secrets) {
            jail.map(|jail| jail.update_secrets(secrets.clone())).transpose()?;
            self.secrets = Some(secrets);
        }
        Ok(true)
    }

    pub fn close(&mut self) {
        self.guard.lock().close();
        self.git.close();
        self.store.end_run();
    }
}
