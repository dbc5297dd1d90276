//! The repositories and settings that the guard knows of, and whose each one is.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use autohand_sandbox::AbsPath;
use autohand_sandbox::watch::Interest;

use super::Guard;
use super::area::Zone;
use super::exposure::{Exposure, Root};
use super::known::{KnownRoot, Ownership};
use super::rules::GuardedKind;
use super::view::{View, is_dot_git, is_repository};
use crate::base::files::FileId;
use crate::broker::remembered::RememberedFile;

const MAX_ROOTS: usize = 5000;

impl Guard {
    pub(super) fn present_exposure(&self, root: &Root, view: &View) -> io::Result<Exposure> {
        root.exposure(view, &self.area, &mut |hazard| !self.pending.is_planted(hazard, view))
    }

    /// All but the throwaways.
    pub(super) fn strict_roots(&self) -> impl Iterator<Item = (&Root, &Exposure)> {
        let strict = self.roots.iter().filter(|(_, known)| known.ownership != Ownership::Throwaway);
        strict.map(|(root, known)| (root, &known.exposure))
    }

    pub(super) fn roots_in_tree(&self) -> Vec<Root> {
        let tops = self.area.folders.iter().filter(|top| top.is_dir()).cloned().map(Root::Settings);
        let dot_gits =
            self.area.folders.iter().map(|top| top.join(".git")).chain(self.area.git_folder.clone());
        let found = self.tree.notable().filter_map(|path| self.root_at(path));
        tops.chain(dot_gits.filter(|it| it.symlink_metadata().is_ok()).map(Root::Repository))
            .chain(found)
            .collect()
    }

    /// The root that `path`, one of the tree's notable names, belongs to.
    pub(super) fn root_at(&self, path: &Path) -> Option<Root> {
        let repository = if is_dot_git(path) { path } else { path.parent()? };
        self.settings_root_of(path)
            .or_else(|| is_repository(repository).then(|| Root::Repository(repository.into())))
    }

    /// The root of the settings at `path`. A folder that the jail made has none, since no editor is open in
    /// it.
    pub(super) fn settings_root_of(&self, path: &Path) -> Option<Root> {
        let folder =
            path.parent().filter(|_| path.file_name().is_some_and(|it| self.area.settings.has_name(it)))?;
        (self.tree.was_there_at_start(folder) || self.is_users_repository(&folder.join(".git")))
            .then(|| Root::Settings(folder.into()))
    }

    pub(super) fn is_users_repository(&self, path: &Path) -> bool {
        self.roots.get(&Root::Repository(path.into())).is_some_and(|known| known.ownership == Ownership::User)
    }

    /// Whose `root` is after the change that `view` shows. `is_entered` means that another repository will
    /// enter it.
    pub(super) fn ownership_after(
        &self,
        root: &Root,
        view: &View,
        is_entered: bool,
    ) -> io::Result<Ownership> {
        let Root::Repository(path) = root else { return Ok(Ownership::User) };
        let present = view.present_path(path).unwrap_or_else(|| path.clone());
        let is_users = self.is_users_repository(path)
            || View::default().is_repository(&present)? && !self.is_made(&present);
        let is_entered_here = |(_, exposure): (&Root, &Exposure)| {
            exposure.entered_repositories.contains(path)
                || exposure.entered_folders.iter().any(|it| path.starts_with(it))
        };
        let is_apart =
            || self.area.zone(path) == Zone::Temp || self.tree.is_ignored(root.worktree().unwrap_or(path));
        Ok(match is_users {
            true => Ownership::User,
            false if !is_entered && is_apart() && !self.strict_roots().any(is_entered_here) => {
                Ownership::Throwaway
            }
            false => Ownership::Made,
        })
    }

    pub(super) fn is_made(&self, path: &Path) -> bool {
        self.area.zone(path) == Zone::Temp
            || RememberedFile::of(path).is_some_and(|it| it.is_kept(&self.store.made))
    }

    pub(super) fn note_made(&mut self, path: &Path) {
        // Without the record it counts as the user's, which is only stricter.
        self.has_made |= !self.is_made(path)
            && RememberedFile::of(path).is_some_and(|it| it.keep(&self.store.made).is_ok());
    }

    /// Finds the repositories that earlier sessions saw, since a jail can have git ignore them. The
    /// workspace's own repository is the user's from the next session on, whoever made it.
    pub(super) fn recall(&mut self) -> Vec<Root> {
        let tops = self.area.folders.iter().filter_map(|top| RememberedFile::of(&top.join(".git")));
        tops.for_each(|record| record.forget(&self.store.made));
        let (kept, gone): (Vec<_>, Vec<_>) =
            RememberedFile::all(&self.store.worktrees).into_iter().partition(|it| it.path.is_dir());
        gone.iter().for_each(|record| record.forget(&self.store.worktrees));
        kept.into_iter().flat_map(|it| [it.path.join(".git"), it.path]).map(Root::Repository).collect()
    }

    /// Finds the user's repositories above `path`. The first walk skips ignored folders, so it may have
    /// missed them.
    pub(super) fn discover_around(&mut self, path: &Path) {
        let folders = path.ancestors().take_while(|it| self.area.zone(it) == Zone::Changeable);
        let is_new = |root: &Root| {
            !self.roots.contains_key(root) && is_repository(root.path()) && !self.is_made(root.path())
        };
        let roots = folders.flat_map(|it| [it.join(".git"), it.into()]).map(Root::Repository).filter(is_new);
        self.rescan(roots.collect(), true);
    }

    pub(super) fn rescan_all(&mut self) {
        self.rescan(self.roots.keys().cloned().chain(self.roots_in_tree()).collect(), true);
    }

    /// Scans these roots again, and every repository that they enter.
    pub(super) fn rescan(&mut self, mut queue: Vec<Root>, is_survey: bool) {
        let mut seen = BTreeSet::new();
        while !queue.is_empty() && self.roots.len() <= MAX_ROOTS {
            for root in std::mem::take(&mut queue).into_iter().filter(|root| seen.insert(root.clone())) {
                let former = self.git_folder_of(&root);
                let mut entered_repositories = self.rescan_one(root.clone(), is_survey);
                // A git folder stays the user's when the `.git` file that pointed to it is removed.
                entered_repositories
                    .extend(former.filter(|it| self.git_folder_of(&root).as_ref() != Some(it)));
                let entered_repositories = entered_repositories.into_iter().map(Root::Repository);
                queue.extend(entered_repositories.filter(|root| {
                    self.roots.get(root).is_none_or(|it| it.ownership == Ownership::Throwaway)
                }));
            }
            if is_survey && queue.is_empty() {
                let linked =
                    self.linked_worktrees().into_iter().map(|(_, dot_git)| Root::Repository(dot_git));
                queue.extend(linked.filter(|it| {
                    it.worktree().is_some() && !seen.contains(it) && !self.roots.contains_key(it)
                }));
                queue.extend(self.modules_without_worktree().into_iter().filter(|it| !seen.contains(it)));
            }
        }
    }

    fn git_folder_of(&self, root: &Root) -> Option<PathBuf> {
        self.roots.get(root).filter(|known| known.ownership == Ownership::User)?.exposure.git_folder.clone()
    }

    /// The git folders of submodules that are not checked out.
    fn modules_without_worktree(&self) -> Vec<Root> {
        let known = BTreeSet::from_iter(self.roots.keys().filter_map(|root| self.git_folder_of(root)));
        let (mut folders, mut found) =
            (Vec::from_iter(known.iter().map(|it| it.join("modules"))), Vec::new());
        while let Some(folder) = folders.pop() {
            let inner = folder.read_dir().into_iter().flatten().flatten();
            let inner = inner.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path());
            for path in inner.filter(|it| !known.contains(it)) {
                match View::default().is_repository(&path) {
                    Ok(false) => folders.push(path),
                    _ => found.push(Root::Repository(path)),
                }
            }
        }
        found
    }

    /// Returns the repositories that it enters.
    fn rescan_one(&mut self, root: Root, is_survey: bool) -> BTreeSet<PathBuf> {
        let (view, zone) = (View::default(), self.area.zone(root.path()));
        let folder = root.worktree().unwrap_or(root.path());
        let is_gone =
            folder.symlink_metadata().is_err() || folder.canonicalize().is_ok_and(|it| it != folder);
        if is_gone || !matches!(zone, Zone::Changeable | Zone::Temp) {
            self.are_restrictions_stale |= self.roots.remove(&root).is_some();
            return BTreeSet::new();
        }
        let (Ok(ownership), Ok(exposure)) =
            (self.ownership_after(&root, &view, false), self.present_exposure(&root, &view))
        else {
            // A root that is known already keeps its last scan, and every change to it is refused while it
            // cannot be read.
            self.unreadable
                .extend((!self.roots.contains_key(&root) && !self.has_started).then(|| root.path().into()));
            return BTreeSet::new();
        };
        let is_self_contained = exposure.places.keys().all(|place| place.starts_with(root.path()))
            && exposure.git_folder.as_deref() == Some(root.path());
        let is_empty = ownership != Ownership::User && !view.is_repository(root.path()).unwrap_or(true);
        if is_empty || ownership == Ownership::Throwaway && is_self_contained && !is_survey {
            // The supervisor's patterns cover all of it, so it needs no sites.
            self.roots.remove(&root);
            return BTreeSet::new();
        }
        let is_surveyed = self.roots.get(&root).map_or(is_survey, |known| known.is_surveyed);
        let is_nested = !self.area.changeable.iter().any(|top| top == folder);
        let is_remembered = ownership == Ownership::User || zone == Zone::Changeable && !is_self_contained;
        if is_remembered
            && matches!(root, Root::Repository(_))
            && is_nested
            && !self.roots.contains_key(&root)
        {
            let _ = FileId::of(folder)
                .map(|it| RememberedFile { key: it.inode, path: folder.into() }.keep(&self.store.worktrees));
        }
        let entered_repositories = if ownership == Ownership::Throwaway {
            BTreeSet::new()
        } else {
            exposure.entered_repositories.clone()
        };
        let known = KnownRoot { ownership, exposure, is_surveyed };
        self.guard_sites_of(&root, &known);
        self.are_restrictions_stale = true;
        self.roots.insert(root, known);
        entered_repositories
    }

    fn guard_sites_of(&mut self, root: &Root, known: &KnownRoot) {
        let KnownRoot { exposure, .. } = known;
        let locked = exposure.places.iter().filter(|(_, kind)| **kind == GuardedKind::Config);
        let paths = exposure
            .traversed
            .iter()
            .cloned()
            .chain(locked.map(|(config, _)| config.with_added_extension("lock")));
        let awaits_history = self.awaits_history(root, known).is_some();
        let trees = exposure.places.keys().chain(exposure.git_folders().filter(|_| awaits_history)).cloned();
        for (path, is_tree) in paths.map(|it| (it, false)).chain(trees.map(|it| (it, true))) {
            if self.area.zone(&path) != Zone::Outside && self.sites_known.insert((path.clone(), is_tree)) {
                if is_tree { &mut self.sites.trees } else { &mut self.sites.paths }
                    .extend(AbsPath::new(path));
            }
        }
        self.watch_sites_of(known);
    }

    /// Watches the places, so that the user's own changes to what git runs are seen.
    fn watch_sites_of(&self, KnownRoot { exposure, ownership, .. }: &KnownRoot) {
        let Some(watch) = self.watch.as_ref().filter(|_| *ownership != Ownership::Throwaway) else { return };
        let linked = exposure.common_folder.iter().map(|common| common.join("worktrees"));
        let each_linked =
            linked.clone().flat_map(|it| it.read_dir().into_iter().flatten().flatten().map(|it| it.path()));
        let linked = Vec::from_iter(linked.chain(each_linked));
        let beside_files =
            exposure.files.keys().filter_map(|file| file.parent()).map(|it| (it, Interest::Contents));
        let others = exposure.traversed.iter().chain(&linked).map(|it| (&**it, Interest::Names));
        for (folder, interest) in std::collections::BTreeMap::from_iter(others.chain(beside_files)) {
            if self.area.zone(folder) == Zone::Changeable {
                // This fails for a file or a missing path, whose changes are seen in the folder above.
                let _ = watch.add(folder, interest);
            }
        }
    }

    pub(super) fn ensure_few_enough(&self) -> Result<()> {
        ensure!(
            self.roots.len() <= MAX_ROOTS,
            "there are more than {MAX_ROOTS} git repositories to guard. Use --path for a part of them"
        );
        Ok(())
    }
}
