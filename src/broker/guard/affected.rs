//! Works out what a change would add to what the host runs.
//!
//! Each root that the change touches is scanned twice: as it is, and as it would be. What is there already
//! counts as the user's, unless a [pending note](super::pending) says that a jail wrote it. What would be new
//! must be one of the user's [versions](super::versions).

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use autohand_sandbox::Change;

use super::Guard;
use super::area::Zone;
use super::exposure::{Exposure, Hazard, Root};
use super::known::{AffectedRoot, Ownership};
use super::rules::{COMMON_FOLDER, GIT_FOLDER_SIGNS, GuardedKind};
use super::versions::VersionScope;
use super::view::{Contents, FileKind, View, is_dot_git};
use crate::broker::added_remotes::AddedRemotes;

impl Guard {
    /// Fills `affected`, and returns the files that are guarded before the change. The file at `trusted`
    /// counts as the user's, whatever it holds.
    pub(super) fn examine(
        &mut self,
        change: &Change,
        before: &View,
        after: &View,
        trusted: Option<&Path>,
        affected: &mut Vec<AffectedRoot>,
    ) -> io::Result<HashSet<PathBuf>> {
        let mut queue = Vec::from_iter(self.touched_by(change, after)?.into_iter().map(|root| (root, false)));
        let mut present = Present { view: before, exposures: BTreeMap::new(), accepted: HashMap::new() };
        queue.iter().try_for_each(|(root, _)| present.rescan(root, self).map(drop))?;
        let (area, mut entered) = (self.area.clone(), BTreeSet::new());
        while let Some((root, is_entered)) = queue.pop() {
            present.rescan(&root, self)?;
            let ownership = self.ownership_after(&root, after, is_entered)?;
            let exposure = loop {
                let mut is_users = |hazard: &Hazard| {
                    trusted == Some(&hazard.path)
                        || present.has(hazard, &root, ownership, after)
                        || self.is_users_version(hazard, &root, ownership, after)
                };
                let exposure = root.exposure(after, &area, &mut is_users)?;
                // A new pointer can lead to a git folder of the user's.
                let mut is_new = false;
                for folder in exposure.git_folders().filter_map(|folder| after.present_path(folder)) {
                    is_new |= present.rescan(&Root::Repository(folder), self)?;
                }
                if !is_new || exposure.unaccepted.is_empty() {
                    break exposure;
                }
            };
            let entered_before = present.exposures.get(&root).map(|it| &it.entered_repositories);
            let newly_entered = exposure.entered_repositories.iter().filter(|it| {
                ownership != Ownership::Throwaway && !entered_before.is_some_and(|old| old.contains(*it))
            });
            queue.extend(
                newly_entered
                    .filter(|it| entered.insert((*it).clone()))
                    .map(|it| (Root::Repository(it.clone()), true)),
            );
            affected.push(AffectedRoot {
                root,
                ownership,
                before: Exposure::default(),
                after: exposure,
                may_differ: true,
            });
        }
        let guarded =
            present.exposures.values().flat_map(|exposure| exposure.files.keys().cloned()).collect();
        for affected_root in affected {
            affected_root.before = present.exposures.remove(&affected_root.root).unwrap_or_default();
            let is_known = |it: &super::KnownRoot| {
                it.ownership == affected_root.ownership && it.exposure == affected_root.after
            };
            affected_root.may_differ = !self.roots.get(&affected_root.root).is_some_and(is_known);
        }
        Ok(guarded)
    }

    /// The known roots that depend on a changed path, the repositories above it, and the roots inside a
    /// renamed folder.
    fn touched_by(&self, change: &Change, after: &View) -> io::Result<BTreeSet<Root>> {
        let (mut roots, now) = (BTreeSet::new(), View::default());
        for path in change.paths() {
            roots.extend(
                self.roots
                    .iter()
                    .filter(|(_, it)| it.exposure.is_touched_by(path))
                    .map(|(root, _)| root.clone()),
            );
            for folder in path.ancestors().take_while(|it| self.area.zone(it) != Zone::Outside) {
                if now.is_repository(folder)? || after.is_repository(folder)? {
                    roots.insert(Root::Repository(folder.into()));
                }
                roots.extend(self.settings_root_of(folder));
            }
        }
        let Change::Move { from, to, exchanges } = change else { return Ok(roots) };
        for (from, to) in [(from, to)].into_iter().chain(exchanges.then_some((to, from))) {
            let mut pending = Vec::from_iter((now.shape(from)? == Some(FileKind::Folder)).then(PathBuf::new));
            while let Some(folder) = pending.pop() {
                for entry in from.join(&folder).read_dir()? {
                    let entry = entry?;
                    let (name, inner) = (entry.file_name(), folder.join(entry.file_name()));
                    let is_sign =
                        [GIT_FOLDER_SIGNS[0], COMMON_FOLDER].iter().any(|it| name.eq_ignore_ascii_case(it));
                    let repository =
                        if is_dot_git(&inner) { Some(&inner) } else { is_sign.then_some(&folder) };
                    for top in [from, to] {
                        roots.extend(
                            repository.map(|it| Root::Repository(top.join(it).components().collect())),
                        );
                        roots.extend(
                            self.area
                                .settings
                                .has_name(&name)
                                .then(|| self.settings_root_of(&top.join(&inner)))
                                .flatten(),
                        );
                    }
                    pending.extend(entry.file_type()?.is_dir().then_some(inner));
                }
            }
        }
        Ok(roots)
    }

    fn is_users_version(&mut self, hazard: &Hazard, root: &Root, ownership: Ownership, after: &View) -> bool {
        let scope = self.scope_of(&hazard.path, root, ownership);
        let is_like = |known: &Path| {
            Contents::of(known)
                .is_ok_and(|it| after.contents(&hazard.path).is_ok_and(|new| new.blob() == it.blob()))
        };
        // Copying a repository copies its config, so a setting that the user has is accepted in the copy.
        let is_copied =
            |it: &Hazard| it.kind == GuardedKind::Config && it.part.is_some() && it.part == hazard.part;
        ownership == Ownership::Made && self.users_hazards().any(is_copied)
            || hazard.part.is_none()
                && self.users_files_like(&hazard.path, hazard.kind, &scope).iter().any(|known| is_like(known))
            || self.is_committed_version(hazard, root, ownership, after)
    }

    pub(super) fn is_committed_version(
        &mut self,
        hazard: &Hazard,
        root: &Root,
        ownership: Ownership,
        after: &View,
    ) -> bool {
        let Hazard { kind, path, .. } = hazard;
        let is_lifted = root.is_lifted_at(path, &self.area);
        let is_checked_out = || {
            *kind == GuardedKind::Config
                && !path.ancestors().any(|it| after.is_repository(it).unwrap_or(true))
        };
        if is_lifted || !(matches!(kind, GuardedKind::Hook | GuardedKind::Settings) || is_checked_out()) {
            return is_lifted;
        }
        let Ok(contents) = after.contents(path) else { return false };
        let scope = self.scope_of(path, root, ownership);
        self.versions.has(&scope, contents.blob())
            || ownership != Ownership::Throwaway
                && self.read_history_for(path)
                && self.versions.has(&scope, contents.blob())
    }

    fn users_hazards(&self) -> impl Iterator<Item = &Hazard> {
        self.strict_roots().flat_map(|(_, exposure)| &exposure.accepted)
    }

    /// The user's own files that `path` may be a copy of: any hook of the same name if `scope` is `None`, and
    /// otherwise only the file at `path`.
    pub(super) fn users_files_like(
        &self,
        path: &Path,
        kind: GuardedKind,
        scope: &VersionScope,
    ) -> Vec<PathBuf> {
        let is_it = |it: &&Hazard| {
            it.kind == kind
                && (it.path == path
                    || scope.is_none()
                        && kind == GuardedKind::Hook
                        && it.path.file_name() == path.file_name())
        };
        let template = self.area.template_hook(path).filter(|_| scope.is_none() && kind == GuardedKind::Hook);
        self.users_hazards().filter(is_it).map(|it| it.path.clone()).chain(template).collect()
    }

    /// Which of the user's versions count for `path`. Git checks nothing out in a git folder, so only a
    /// file's own present contents count there.
    pub(super) fn scope_of(&self, path: &Path, root: &Root, ownership: Ownership) -> VersionScope {
        let is_in_git_folder =
            || path.ancestors().any(is_dot_git) || root.worktree().is_none() && path.starts_with(root.path());
        match root {
            Root::Settings(folder) => Some(folder.clone()),
            Root::Repository(_) => (ownership == Ownership::User && is_in_git_folder()).then(|| path.into()),
        }
    }
}

/// What the host would run before the change.
struct Present<'a> {
    view: &'a View,
    exposures: BTreeMap<Root, Exposure>,
    /// The value is false if only a throwaway repository has the hazard.
    accepted: HashMap<Hazard, bool>,
}

impl Present<'_> {
    /// Scans `root` unless that has been done. Returns whether it did.
    fn rescan(&mut self, root: &Root, guard: &Guard) -> io::Result<bool> {
        if self.exposures.contains_key(root) {
            return Ok(false);
        }
        let exposure = guard.present_exposure(root, self.view)?;
        let is_strict = guard.ownership_after(root, self.view, false)? != Ownership::Throwaway;
        exposure.accepted.iter().for_each(|it| *self.accepted.entry(it.clone()).or_default() |= is_strict);
        self.exposures.insert(root.clone(), exposure);
        Ok(true)
    }

    /// Whether `hazard` exists already. A repository's files stay the user's when the whole repository is
    /// renamed; settings count only at their own path. A throwaway's contents were never vetted, so they
    /// count for nothing outside it.
    fn has(&self, hazard: &Hazard, root: &Root, ownership: Ownership, after: &View) -> bool {
        let (folder, name) =
            (hazard.path.parent().unwrap_or(&hazard.path), hazard.path.file_name().unwrap_or_default());
        let is_moved = hazard.kind != GuardedKind::Settings
            && after.present_path(root.path()).is_some_and(|present| present != root.path());
        let moved = after.present_path(folder).filter(|_| is_moved);
        let path = moved.map_or_else(|| hazard.path.clone(), |folder| folder.join(name));
        let is_same_file = hazard.part.is_some() || after.present_path(&hazard.path).as_ref() == Some(&path);
        let is_strict = self.accepted.get(&Hazard { path, ..hazard.clone() });
        is_same_file && is_strict.is_some_and(|is_strict| *is_strict || ownership == Ownership::Throwaway)
    }
}

impl Guard {
    /// A new worktree has the remotes that its repository had, so those are not added.
    pub(super) fn record_added_remotes(&mut self, affected: &[AffectedRoot]) {
        for AffectedRoot { root, .. } in affected {
            let known = self.roots.get(root).filter(|known| known.ownership != Ownership::Throwaway);
            let Some((now, common)) =
                known.and_then(|it| Some((&it.exposure, it.exposure.common_folder.as_ref()?)))
            else {
                continue;
            };
            let untouched = self.roots.iter().filter(|(root, _)| affected.iter().all(|it| it.root != **root));
            let earlier =
                affected.iter().map(|it| &it.before).chain(untouched.map(|(_, known)| &known.exposure));
            let earlier = Vec::from_iter(
                earlier.filter(|it| it.common_folder.as_ref() == Some(common)).flat_map(|it| &it.entries),
            );
            let recorded = AddedRemotes::of(&self.store.folders.home, common)
                .record(now.entries.iter().filter(|it| !earlier.contains(it)));
            self.notices.extend(recorded.err().map(|it| format!("cannot note the jail's new remote: {it}")));
        }
    }
}
