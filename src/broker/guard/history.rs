//! When the [committed versions](super::versions) of a worktree are read: as late as possible, but before
//! the jail changes its git folder.

use std::io;
use std::path::{Path, PathBuf};

use autohand_sandbox::AbsPath;

use super::Guard;
use super::exposure::{Exposure, Root};
use super::known::{KnownRoot, Ownership};
use super::versions::TrackedPlaces;
use super::view::is_dot_git;

impl Guard {
    /// The worktree of `root`, if it has tracked places whose committed versions are yet to be read.
    pub(super) fn awaits_history<'a>(&self, root: &'a Root, known: &KnownRoot) -> Option<&'a Path> {
        let worktree = root.worktree().filter(|_| known.is_surveyed && known.ownership == Ownership::User)?;
        let is_top = self.area.folders.iter().any(|top| top.starts_with(worktree));
        let has_places = || !self.tracked_places(worktree, &known.exposure).is_empty();
        (!self.versions.has_history_of(worktree) && (is_top || has_places())).then_some(worktree)
    }

    fn tracked_places(&self, worktree: &Path, exposure: &Exposure) -> TrackedPlaces {
        let settings = self
            .roots
            .iter()
            .filter(|(root, _)| matches!(root, Root::Settings(_)) && root.path().starts_with(worktree));
        let is_here = |folder: &Path| {
            folder.ancestors().find(|it| it.join(".git").symlink_metadata().is_ok()) == Some(worktree)
        };
        let settings = settings
            .filter(|(root, _)| is_here(root.path()))
            .map(|(root, known)| (Some(root.path().into()), &known.exposure));
        let is_tracked = |it: &&PathBuf| it.starts_with(worktree) && !it.ancestors().any(is_dot_git);
        let places = |exposure: &Exposure| {
            Vec::from_iter(
                exposure
                    .places
                    .keys()
                    .chain(exposure.accepted.iter().map(|it| &it.path).filter(|it| it.is_symlink()))
                    .filter(is_tracked)
                    .cloned(),
            )
        };
        settings
            .chain([(None, exposure)])
            .map(|(scope, exposure)| (scope, places(exposure)))
            .filter(|(_, it)| !it.is_empty())
            .collect()
    }

    /// Call it before the jail changes `path`. A change to the index alters no history, so it needs none
    /// read.
    pub(super) fn read_history_before(&mut self, path: &Path) -> io::Result<()> {
        let is_index = path.file_name().is_some_and(|name| name == "index" || name == "index.lock");
        let is_related = |it: &Path| !is_index && (path.starts_with(it) || it.starts_with(path));
        self.read_histories(&|root, exposure| {
            is_related(root.path()) || exposure.git_folders().any(|it| is_related(it))
        })
    }

    /// Reads the histories that could hold a version of `path`. Returns whether that succeeded.
    pub(super) fn read_history_for(&mut self, path: &Path) -> bool {
        let tops = self.area.folders.clone();
        let is_source = |it: &Path| path.starts_with(it) || tops.iter().any(|top| top == it);
        self.read_histories(&|root, _| root.worktree().is_some_and(is_source)).is_ok()
    }

    fn read_histories(&mut self, is_wanted: &dyn Fn(&Root, &Exposure) -> bool) -> io::Result<()> {
        for (root, known) in self.roots.iter().filter(|(root, known)| is_wanted(root, &known.exposure)) {
            if let Some(worktree) = self.awaits_history(root, known) {
                let git_folder = known.exposure.git_folder.as_deref().unwrap_or(root.path());
                self.versions.read_history(
                    worktree,
                    git_folder,
                    self.tracked_places(worktree, &known.exposure),
                )?;
                // Worktrees share git folders. The supervisor stops asking about one only when no worktree
                // still needs its history read.
                let is_awaited = |folder: &PathBuf| {
                    self.roots.iter().any(|(root, it)| {
                        it.exposure.git_folders().any(|it| it == folder)
                            && self.awaits_history(root, it).is_some()
                    })
                };
                for folder in Vec::from_iter(known.exposure.git_folders().filter(|it| !is_awaited(it))) {
                    self.sites_known.remove(&(folder.clone(), true));
                    self.sites.trees.retain(|tree| **tree != **folder);
                    self.sites.released.extend(AbsPath::new(folder));
                }
            }
        }
        Ok(())
    }
}
