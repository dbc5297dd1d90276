//! What a change would add to what the host runs.
//!
//! Each repository that the change touches is looked at as it is, and as it would be. What is there
//! already is the user's, since no jail could have put it there, unless a [note](super::pending) says
//! otherwise. What would be new must be a [version](super::versions) of the user's.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use autohand_sandbox::Change;

use super::Guard;
use super::exposure::{Exposure, Hazard, Root};
use super::roots::Ownership;
use super::rules::{COMMON_FOLDER, GIT_FOLDER_SIGNS, GuardedKind};
use super::scope::Zone;
use super::versions::VersionScope;
use super::view::{Contents, FileKind, View, is_dot_git};

/// One root that a change touches.
pub struct AffectedRoot {
    pub root: Root,
    pub standing: Ownership,
    pub before: Exposure,
    pub after: Exposure,
    /// Whether what is known of the root must be brought up to date after the change.
    pub may_differ: bool,
}

impl Guard {
    /// Fills `cases`, and returns the files that are guarded as things are. All in `trusted` is the user's.
    pub(super) fn examine(
        &mut self,
        change: &Change,
        before: &View,
        after: &View,
        trusted: Option<&Path>,
        cases: &mut Vec<AffectedRoot>,
    ) -> io::Result<HashSet<PathBuf>> {
        let mut queue = Vec::from_iter(self.touched_by(change, after)?.into_iter().map(|root| (root, false)));
        let mut present = Present { view: before, reaches: BTreeMap::new(), accepted: HashMap::new() };
        queue.iter().try_for_each(|(root, _)| present.look_at(root, self).map(drop))?;
        let (territory, mut led_to) = (self.territory.clone(), BTreeSet::new());
        while let Some((root, is_led_to)) = queue.pop() {
            present.look_at(&root, self)?;
            let standing = self.standing_after(&root, after, is_led_to)?;
            let reach = loop {
                let mut is_users = |hazard: &Hazard| {
                    trusted == Some(&hazard.path)
                        || present.has(hazard, &root, standing, after)
                        || self.is_users_version(hazard, &root, standing, after)
                };
                let reach = root.reach(after, &territory, &mut is_users)?;
                // A new pointer can lead to a git folder of the user's.
                let mut is_new = false;
                for folder in reach.git_folders().filter_map(|folder| after.present_path(folder)) {
                    is_new |= present.look_at(&Root::Repository(folder), self)?;
                }
                if !is_new || reach.unaccepted.is_empty() {
                    break reach;
                }
            };
            let old_leads = present.reaches.get(&root).map(|it| &it.leads);
            let new_leads = reach.leads.iter().filter(|it| {
                standing != Ownership::Throwaway && !old_leads.is_some_and(|old| old.contains(*it))
            });
            queue.extend(
                new_leads
                    .filter(|it| led_to.insert((*it).clone()))
                    .map(|it| (Root::Repository(it.clone()), true)),
            );
            cases.push(AffectedRoot {
                root,
                standing,
                before: Exposure::default(),
                after: reach,
                may_differ: true,
            });
        }
        let guarded = present.reaches.values().flat_map(|reach| reach.files.keys().cloned()).collect();
        for case in cases {
            case.before = present.reaches.remove(&case.root).unwrap_or_default();
            let is_known = |it: &super::KnownRoot| it.standing == case.standing && it.reach == case.after;
            case.may_differ = !self.roots.get(&case.root).is_some_and(is_known);
        }
        Ok(guarded)
    }

    /// The roots that the change can matter to: known ones, those around it, and those that it moves.
    fn touched_by(&self, change: &Change, after: &View) -> io::Result<BTreeSet<Root>> {
        let (mut roots, now) = (BTreeSet::new(), View::default());
        for path in change.paths() {
            roots.extend(
                self.roots
                    .iter()
                    .filter(|(_, it)| it.reach.is_touched_by(path))
                    .map(|(root, _)| root.clone()),
            );
            for folder in path.ancestors().take_while(|it| self.territory.zone(it) != Zone::Outside) {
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
                            self.territory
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

    fn is_users_version(&mut self, hazard: &Hazard, root: &Root, standing: Ownership, after: &View) -> bool {
        let scope = self.scope_of(&hazard.path, root, standing);
        let is_like = |known: &Path| {
            Contents::of(known)
                .is_ok_and(|it| after.contents(&hazard.path).is_ok_and(|new| new.blob() == it.blob()))
        };
        // A copy of a repository has the same settings.
        let is_copied =
            |it: &Hazard| it.kind == GuardedKind::Config && it.part.is_some() && it.part == hazard.part;
        standing == Ownership::Made && self.users_hazards().any(is_copied)
            || hazard.part.is_none()
                && self.namesakes(&hazard.path, hazard.kind, &scope).iter().any(|known| is_like(known))
            || self.is_committed_version(hazard, root, standing, after)
    }

    pub(super) fn is_committed_version(
        &mut self,
        hazard: &Hazard,
        root: &Root,
        standing: Ownership,
        after: &View,
    ) -> bool {
        let Hazard { kind, path, .. } = hazard;
        let is_lifted = self.territory.lifts(root, path);
        let is_checked_out = || {
            *kind == GuardedKind::Config
                && !path.ancestors().any(|it| after.is_repository(it).unwrap_or(true))
        };
        if is_lifted || !(matches!(kind, GuardedKind::Hook | GuardedKind::Settings) || is_checked_out()) {
            return is_lifted;
        }
        let Ok(contents) = after.contents(path) else { return false };
        let scope = self.scope_of(path, root, standing);
        self.versions.has(&scope, contents.blob())
            || standing != Ownership::Throwaway
                && self.read_history_for(path)
                && self.versions.has(&scope, contents.blob())
    }

    fn users_hazards(&self) -> impl Iterator<Item = &Hazard> {
        self.strict_roots().flat_map(|(_, reach)| &reach.accepted)
    }

    /// Where the user's own hooks of this name are. For a narrower scope, only the file itself counts.
    pub(super) fn namesakes(&self, path: &Path, kind: GuardedKind, scope: &VersionScope) -> Vec<PathBuf> {
        let is_it = |it: &&Hazard| {
            it.kind == kind
                && (it.path == path
                    || scope.is_none()
                        && kind == GuardedKind::Hook
                        && it.path.file_name() == path.file_name())
        };
        let template =
            self.territory.template_hook(path).filter(|_| scope.is_none() && kind == GuardedKind::Hook);
        self.users_hazards().filter(is_it).map(|it| it.path.clone()).chain(template).collect()
    }

    /// Nothing is checked out in a git folder, so a file of the user's there can only stay as it is.
    pub(super) fn scope_of(&self, path: &Path, root: &Root, standing: Ownership) -> VersionScope {
        let is_in_git_folder =
            || path.ancestors().any(is_dot_git) || root.worktree().is_none() && path.starts_with(root.path());
        match root {
            Root::Settings(folder) => Some(folder.clone()),
            Root::Repository(_) => (standing == Ownership::User && is_in_git_folder()).then(|| path.into()),
        }
    }
}

/// What the host would run as things are.
struct Present<'a> {
    view: &'a View,
    reaches: BTreeMap<Root, Exposure>,
    /// Each with whether it is outside a throwaway.
    accepted: HashMap<Hazard, bool>,
}

impl Present<'_> {
    /// Says whether it is the first time.
    fn look_at(&mut self, root: &Root, guard: &Guard) -> io::Result<bool> {
        if self.reaches.contains_key(root) {
            return Ok(false);
        }
        let reach = guard.present_reach(root, self.view)?;
        let is_strict = guard.standing_after(root, self.view, false)? != Ownership::Throwaway;
        reach.accepted.iter().for_each(|it| *self.accepted.entry(it.clone()).or_default() |= is_strict);
        self.reaches.insert(root.clone(), reach);
        Ok(true)
    }

    /// A repository's files stay the user's when it moves whole. Settings belong to their place. Not
    /// every way out of a throwaway is guarded, so what one holds counts for nothing elsewhere.
    fn has(&self, hazard: &Hazard, root: &Root, standing: Ownership, after: &View) -> bool {
        let (folder, name) =
            (hazard.path.parent().unwrap_or(&hazard.path), hazard.path.file_name().unwrap_or_default());
        let is_moved = hazard.kind != GuardedKind::Settings
            && after.present_path(root.path()).is_some_and(|present| present != root.path());
        let moved = after.present_path(folder).filter(|_| is_moved);
        let path = moved.map_or_else(|| hazard.path.clone(), |folder| folder.join(name));
        let is_same_file = hazard.part.is_some() || after.present_path(&hazard.path).as_ref() == Some(&path);
        let is_strict = self.accepted.get(&Hazard { path, ..hazard.clone() });
        is_same_file && is_strict.is_some_and(|is_strict| *is_strict || standing == Ownership::Throwaway)
    }
}
