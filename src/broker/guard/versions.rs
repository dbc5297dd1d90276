//! The contents that are the user's for a guarded file: what it has held, and what they have committed.
//!
//! A jail can commit too, so the committed versions are read before it first changes the repository.
//! A version that appears while it runs is the jail's. It is marked by an empty file that is named after
//! its digest, and the mark is removed once the user has checked that version out.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use crate::base::{digest, files};
use crate::broker::git::{JailedGit, VersionSource};
use crate::broker::remembered::RememberedFile;
use crate::broker::store::Store;
use crate::broker::workspace;

/// The file or folder for which a version is valid. `None` stands for all tracked hooks.
pub type VersionScope = Option<PathBuf>;
/// The tracked places of one worktree.
pub type TrackedPlaces = BTreeMap<VersionScope, Vec<PathBuf>>;

/// The parts of a git folder that hold none of its refs or objects.
const UNREAD: [&str; 3] = ["hooks", "lfs", "modules"];

pub struct Versions {
    git: Arc<JailedGit>,
    store: Arc<Store>,
    users: HashSet<(VersionScope, String)>,
    /// By worktree.
    histories: BTreeMap<PathBuf, CommittedVersions>,
}

struct CommittedVersions {
    /// Known by its inode, since the jail can rename it.
    git_folder: RememberedFile,
    places: TrackedPlaces,
    committed: BTreeSet<(VersionScope, String)>,
    branches: Option<Vec<Vec<u8>>>,
}

impl Versions {
    pub fn new(git: Arc<JailedGit>, store: Arc<Store>) -> Self {
        Self { git, store, users: HashSet::new(), histories: BTreeMap::new() }
    }

    pub fn has(&self, scope: &VersionScope, blob: &[u8]) -> bool {
        self.users.contains(&(scope.clone(), digest::of_blob(blob)))
    }

    pub fn has_any(&self, scope: &VersionScope) -> bool {
        self.users.iter().any(|(known, _)| known == scope)
    }

    /// Records the contents that the user has in place as a version of theirs.
    pub fn learn(&mut self, scope: VersionScope, blob: &[u8]) {
        let _ = fs::remove_file(self.store.hook_versions.join(digest::of_blob(blob)));
        self.users.insert((scope, digest::of_blob(blob)));
    }

    pub fn has_history_of(&self, worktree: &Path) -> bool {
        self.histories.contains_key(worktree)
    }

    pub fn is_new_branch(&self, worktree: &Path, name: &[u8]) -> bool {
        let branches = self.histories.get(worktree).and_then(|history| history.branches.as_ref());
        branches.is_some_and(|branches| !branches.iter().any(|branch| branch == name))
    }

    /// The jail must not have changed the repository yet.
    pub fn read_history(
        &mut self,
        worktree: &Path,
        git_folder: &Path,
        places: TrackedPlaces,
    ) -> io::Result<()> {
        let git_folder =
            RememberedFile::of(git_folder).unwrap_or(RememberedFile { key: 0, path: git_folder.into() });
        let committed = self.committed(worktree, &places);
        let digests: BTreeSet<&str> = committed.iter().map(|(_, digest)| &**digest).collect();
        // A jail that is still running, or was killed, has not noted its commits.
        let prefix = format!("{}.", git_folder.key);
        for other in self.store.hook_versions.read_dir().into_iter().flatten().flatten() {
            let Some(run) =
                other.file_name().to_str().and_then(|it| it.strip_prefix(&prefix)).map(String::from)
            else {
                continue;
            };
            let theirs = fs::read_to_string(other.path())?;
            digests
                .iter()
                .filter(|digest| !theirs.contains(**digest))
                .try_for_each(|digest| self.note(digest))?;
            if !self.store.is_running(&run) {
                fs::remove_file(other.path())?;
            }
        }
        files::create_private(&self.store.hook_versions)?;
        fs::write(self.start_file(&git_folder), Vec::from_iter(digests).join("\n"))?;
        self.users
            .extend(committed.iter().filter(|(_, it)| !self.store.hook_versions.join(it).exists()).cloned());
        self.histories.insert(
            worktree.into(),
            CommittedVersions { git_folder, places, committed, branches: self.git.branches(worktree) },
        );
        Ok(())
    }

    /// Call it when the jail has ended. `present` is what the user has in place. Returns the worktrees
    /// that have gained a version. After a failure, the next jail notes those.
    pub fn close(&mut self, present: impl Fn(&[u8]) -> bool) -> Vec<PathBuf> {
        let has_gained = |worktree: &Path, history: &CommittedVersions| -> anyhow::Result<bool> {
            let CommittedVersions { git_folder, places, committed, .. } = history;
            anyhow::ensure!(
                RememberedFile::of(&git_folder.path).is_some_and(|now| now.key == git_folder.key)
            );
            let mut has_gained = false;
            for (scope, places) in places {
                for blob in self.git.versions(worktree, places, VersionSource::CommitsAndIndex)? {
                    let version = (scope.clone(), digest::of_blob(&blob));
                    if !committed.contains(&version) && !self.users.contains(&version) && !present(&blob) {
                        self.note(&version.1)?;
                        has_gained = true;
                    }
                }
            }
            // Otherwise a later jail could change the history with no change to the git folder.
            if !leads_elsewhere(workspace::common_folder_of(&git_folder.path)) {
                let _ = fs::remove_file(self.start_file(git_folder));
            }
            Ok(has_gained)
        };
        let gained = self.histories.iter().filter(|(worktree, it)| has_gained(worktree, it).unwrap_or(false));
        gained.map(|(worktree, _)| worktree.clone()).collect()
    }

    fn committed(&self, worktree: &Path, places: &TrackedPlaces) -> BTreeSet<(VersionScope, String)> {
        let blobs = |places: &[PathBuf]| {
            self.git.versions(worktree, places, VersionSource::Commits).unwrap_or_default()
        };
        places
            .iter()
            .flat_map(|(scope, it)| blobs(it).into_iter().map(|blob| (scope.clone(), digest::of_blob(&blob))))
            .collect()
    }

    fn note(&self, digest: &str) -> io::Result<()> {
        fs::write(self.store.hook_versions.join(digest), "")
    }

    fn start_file(&self, git_folder: &RememberedFile) -> PathBuf {
        self.store.hook_versions.join(format!("{}.{}", git_folder.key, self.store.run()))
    }
}

/// Whether git would find some of its refs or objects outside `git_folder`.
fn leads_elsewhere(git_folder: &Path) -> bool {
    let mut folders = vec![git_folder.to_path_buf()];
    while let Some(folder) = folders.pop() {
        let Ok(entries) = folder.read_dir() else { return true };
        for entry in entries
            .flatten()
            .filter(|it| folder != git_folder || !UNREAD.iter().any(|name| it.file_name() == *name))
        {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                Ok(kind) if !kind.is_symlink() && !entry.path().ends_with("info/alternates") => {}
                _ => return true,
            }
        }
    }
    false
}
