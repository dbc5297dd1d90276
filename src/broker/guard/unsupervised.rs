//! The same rules where no supervisor asks first, which is on Seatbelt.
//!
//! What is the user's and untracked is denied by path. The rest gets one pass after each command.
//! Nothing says who made a change there, so whatever is new and would run is taken out and kept.

use std::collections::HashSet;

use anyhow::Result;
use autohand_sandbox::{Access, Policy};

use super::area::Zone;
use super::exposure::{Hazard, Root};
use super::known::{LastPass, Ownership};
use super::rules::GuardedKind;
use super::view::{Contents, View};
use super::{Guard, quarantine, replace};
use crate::broker::path_rules::RestrictionList;

impl Guard {
    pub(super) fn add_unsupervised_restrictions(&self, restrictions: &mut RestrictionList) -> Result<()> {
        if self.unsupervised.is_none() {
            return Ok(());
        }
        // Seatbelt lets the jail reach any socket that it can move to TMPDIR.
        for folder in self.tree.folders_with_sockets() {
            restrictions.add(folder, Access::Pinned, "a folder that holds a socket of the host's")?;
        }
        // A bare repository is mostly test data, which git must be able to check out.
        let is_denied = |root: &Root| root.worktree().is_some() || matches!(root, Root::Settings(_));
        for (root, known) in
            self.roots.iter().filter(|(root, it)| it.ownership == Ownership::User && is_denied(root))
        {
            for (place, kind) in
                known.exposure.places.iter().filter(|(place, _)| self.area.zone(place) == Zone::Changeable)
            {
                let is_tracked = known.exposure.git_folder_holding(place).is_none()
                    && self.versions.has_any(&(*kind == GuardedKind::Settings).then(|| root.path().into()));
                if !is_tracked
                    && !matches!(kind, GuardedKind::Index | GuardedKind::Steps)
                    && !root.is_lifted_at(place, &self.area)
                {
                    let lock = (*kind == GuardedKind::Config).then(|| place.with_added_extension("lock"));
                    [place]
                        .into_iter()
                        .chain(&lock)
                        .try_for_each(|it| restrictions.add(it, Access::ReadOnly, kind.describe()))?;
                }
            }
        }
        Ok(())
    }

    /// `in_force` is the policy of the commands that have run since the last call, if any have.
    pub fn pass(&mut self, in_force: Option<&Policy>) -> Result<()> {
        let Some(before) = self.unsupervised.take() else { return Ok(()) };
        self.unsupervised = Some(LastPass::default());
        self.tree.refresh(None);
        if let Some(policy) = in_force {
            self.take_out_what_is_new(&before, policy)?;
        }
        self.rescan_all();
        for worktree in
            Vec::from_iter(self.roots.keys().filter_map(|root| Some(root.worktree()?.join(".git"))))
        {
            self.read_history_before(&worktree)?;
        }
        let hazards: HashSet<Hazard> =
            self.roots.values().flat_map(|it| it.exposure.accepted.iter().cloned()).collect();
        let files =
            hazards.iter().filter_map(|it| Some((it.path.clone(), Contents::of(&it.path).ok()?))).collect();
        self.unsupervised = Some(LastPass { hazards, files });
        Ok(())
    }

    fn take_out_what_is_new(&mut self, before: &LastPass, policy: &Policy) -> Result<()> {
        let (view, area) = (View::default(), self.area.clone());
        let mut queue = Vec::from_iter(self.roots.keys().cloned().chain(self.roots_in_tree()));
        let (mut seen, mut replaced) = (std::collections::BTreeSet::new(), Vec::new());
        while let Some(root) = queue.pop() {
            if !seen.insert(root.clone()) {
                continue;
            } else if !self.roots.contains_key(&root) && matches!(root, Root::Repository(_)) {
                self.note_made(root.path());
            }
            quarantine::restore_access(&root.path().join("hooks"), &area.changeable);
            let ownership = self.roots.get(&root).map_or(Ownership::Made, |known| known.ownership);
            let mut is_users = |it: &Hazard| {
                let is_same =
                    || view.contents(&it.path).is_ok_and(|now| before.files.get(&it.path) == Some(&now));
                !policy.can_write(&it.path).is_allowed()
                    || before.hazards.contains(it) && (it.part.is_some() || is_same())
                    || self.is_committed_version(it, &root, ownership, &view)
            };
            let exposure = root.exposure(&view, &area, &mut is_users)?;
            for hazard in &exposure.unaccepted {
                self.pending.note_planted(hazard, &view, None)?;
                replaced.extend(before.files.get_key_value(&hazard.path).filter(|_| hazard.part.is_none()));
            }
            queue.extend(exposure.entered_repositories.into_iter().map(Root::Repository));
        }
        self.settle(&|_| false)?;
        Ok(replaced.into_iter().try_for_each(|(path, was)| replace::put(path, was, None))?)
    }
}
