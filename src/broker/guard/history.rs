//! When the [committed versions](super::versions) of a worktree are read: as late as possible, but before
//! the jail changes its git folder.

use std::io;
use std::path::{Path, PathBuf};

use autohand_sandbox::AbsPath;

use super::Guard;
use super::exposure::{Exposure, Root};
use super::roots::{KnownRoot, Ownership};
use super::versions::TrackedPlaces;
use super::view::is_dot_git;

impl Guard {
    /// The worktree of `root`, if it has tracked places whose committed versions are yet to be read.
    pub(super) fn awaits_history<'a>(&self, root: &'a Root, known: &KnownRoot) -> Option<&'a Path> {
        let worktree = root.worktree().filter(|_| known.is_surveyed && known.standing == Ownership::User)?;
        let is_top = self.territory.folders.iter().any(|top| top.starts_with(worktree));
        let has_places = || !self.tracked_places(worktree, &known.reach).is_empty();
        (!self.versions.has_history_of(worktree) && (is_top || has_places())).then_some(worktree)
    }

    fn tracked_places(&self, worktree: &Path, reach: &Exposure) -> TrackedPlaces {
        let settings = self
            .roots
            .iter()
            .filter(|(root, _)| matches!(root, Root::Settings(_)) && root.path().starts_with(worktree));
        let is_here = |folder: &Path| {
            folder.ancestors().find(|it| it.join(".git").symlink_metadata().is_ok()) == Some(worktree)
        };
        let settings = settings
            .filter(|(root, _)| is_here(root.path()))
            .map(|(root, known)| (Some(root.path().into()), &known.reach));
        let is_tracked = |it: &&PathBuf| it.starts_with(worktree) && !it.ancestors().any(is_dot_git);
        let places = |reach: &Exposure| {
            Vec::from_iter(
                reach
                    .places
                    .keys()
                    .chain(reach.accepted.iter().map(|it| &it.path).filter(|it| it.is_symlink()))
                    .filter(is_tracked)
                    .cloned(),
            )
        };
        settings
            .chain([(None, reach)])
            .map(|(scope, reach)| (scope, places(reach)))
            .filter(|(_, it)| !it.is_empty())
            .collect()
    }

    /// Call it before the jail changes `path`. The index is no part of the history.
    pub(super) fn read_history_before(&mut self, path: &Path) -> io::Result<()> {
        let is_index = path.file_name().is_some_and(|name| name == "index" || name == "index.lock");
        let is_related = |it: &Path| !is_index && (path.starts_with(it) || it.starts_with(path));
        self.read_histories(&|root, reach| {
            is_related(root.path()) || reach.git_folders().any(|it| is_related(it))
        })
    }

    /// Says whether the histories that could have `path` have been read.
    pub(super) fn read_history_for(&mut self, path: &Path) -> bool {
        let tops = self.territory.folders.clone();
        let is_source = |it: &Path| path.starts_with(it) || tops.iter().any(|top| top == it);
        self.read_histories(&|root, _| root.worktree().is_some_and(is_source)).is_ok()
    }

    fn read_histories(&mut self, is_wanted: &dyn Fn(&Root, &Exposure) -> bool) -> io::Result<()> {
        for (root, known) in self.roots.iter().filter(|(root, known)| is_wanted(root, &known.reach)) {
            if let Some(worktree) = self.awaits_history(root, known) {
                let git_folder = known.reach.git_folder.as_deref().unwrap_or(root.path());
                self.versions.read_history(
                    worktree,
                    git_folder,
                    self.tracked_places(worktree, &known.reach),
                )?;
                // Worktrees share folders, so each is released only when none waits for it.
                let is_awaited = |folder: &PathBuf| {
                    self.roots.iter().any(|(root, it)| {
                        it.reach.git_folders().any(|it| it == folder)
                            && self.awaits_history(root, it).is_some()
                    })
                };
                for folder in Vec::from_iter(known.reach.git_folders().filter(|it| !is_awaited(it))) {
                    self.sites_known.remove(&(folder.clone(), true));
                    self.sites.trees.retain(|tree| **tree != **folder);
                    self.sites.released.extend(AbsPath::new(folder));
                }
            }
        }
        Ok(())
    }
}
