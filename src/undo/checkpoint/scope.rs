//! The places that a task can change, and those in them that need care.

use std::path::{Path, PathBuf};

use anyhow::Result;
use autohand_sandbox::Access;
use serde::{Deserialize, Serialize};

use super::stored_path;
use crate::base::files;
use crate::base::resolve::ResolvedPath;
use crate::broker::guard::{self, GuardedKind};
use crate::broker::store::Store;
use crate::broker::{Enforcement, JailSpec, profiles};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    /// None lies in another.
    #[serde(with = "stored_path::list")]
    pub roots: Vec<PathBuf>,
    /// Never saved.
    #[serde(with = "stored_path::list")]
    pub skipped: Vec<PathBuf>,
    /// Never shown in a diff.
    #[serde(with = "stored_path::list")]
    pub secret: Vec<PathBuf>,
    /// The jail cannot write these, so a change to one is the user's.
    #[serde(rename = "outOfReach", with = "stored_path::list")]
    pub unwritable: Vec<PathBuf>,
    /// The workspace's own git folder, and then the one that it shares with other worktrees.
    #[serde(with = "stored_path::list")]
    pub git_folders: Vec<PathBuf>,
    /// The guarded settings of the user's own profiles.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guarded: Vec<String>,
}

impl Scope {
    pub fn of(spec: &JailSpec, store: &Store) -> Result<Self> {
        let (mut secret, writable) = (spec.real_paths(Access::Hidden)?, spec.writable()?);
        let git = spec.workspace().git_folders();
        let roots = outermost(writable.clone());
        secret.retain(|path| files::is_within_any(path, &roots));
        // A deeper grant opens a denied folder again.
        let is_closed = |path: &PathBuf| !writable.iter().any(|folder| folder.starts_with(path));
        let is_surely_jailed = spec.enforcement() == Enforcement::Required;
        let mut skipped = vec![ResolvedPath::to(&spec.host().autohand_home)?.end, store.folders.home.clone()];
        skipped.extend(secret.iter().filter(|path| is_surely_jailed && is_closed(path)).cloned());
        skipped.retain(|path| files::is_within_any(path, &roots));

        let mut unwritable = spec.real_paths(Access::ReadOnly)?;
        for (git, kind) in git.iter().flat_map(|git| [(git, GuardedKind::Config), (git, GuardedKind::Hook)]) {
            unwritable.extend(guard::paths_of(kind, &git.own, &git.common));
        }
        // A restriction holds only on a path that exists and is no symlink.
        let is_there = |path: &PathBuf| path.symlink_metadata().is_ok_and(|it| !it.is_symlink());
        unwritable.retain(|path| spec.enforcement() != Enforcement::Off && is_closed(path) && is_there(path));
        let git_folders = git.into_iter().flat_map(|git| [git.own, git.common]).collect();
        let guarded = profiles::own_guarded(spec.host(), &spec.grants().extra_profiles, &writable)?.0;
        Ok(Self { roots, skipped, secret, unwritable, git_folders, guarded })
    }

    /// The files here that the guard has masked, among the links in `masked`.
    pub fn masked(&self, masked: &Path) -> Vec<PathBuf> {
        let files =
            masked.read_dir().into_iter().flatten().flatten().filter_map(|it| it.path().read_link().ok());
        files.filter(|file| files::is_within_any(file, &self.roots)).collect()
    }

    pub fn keep_secret(&mut self, files: Vec<PathBuf>) {
        self.secret.extend(files);
        self.secret.sort();
        self.secret.dedup();
    }
}

pub fn outermost(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}
