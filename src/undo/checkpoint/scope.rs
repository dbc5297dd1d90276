//! The places that a task can change, and those in them that need care.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::stored_path;
use crate::base::files;
use crate::base::resolve::ResolvedPath;
use crate::broker::store::Store;
use crate::broker::{Setup, path_from_setting};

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
    #[serde(with = "stored_path::list")]
    pub out_of_reach: Vec<PathBuf>,
    /// The workspace's own git folder, and then the one that it shares with other worktrees.
    #[serde(with = "stored_path::list")]
    pub git_folders: Vec<PathBuf>,
}

impl Scope {
    pub fn of(setup: &Setup, store: &Store) -> Result<Self> {
        let filesystem = &setup.settings.filesystem;
        let mut secret =
            resolved(setup, setup.config_file.as_slice(), &filesystem.deny_read, "filesystem.denyRead")?;
        secret.extend(resolved(setup, &[], &setup.settings.credentials.files, "credentials.files")?);
        let (git, writable) = (setup.workspace.git_folders(), writable(setup)?);
        let roots = outermost(writable.clone());
        secret.retain(|path| files::is_within_any(path, &roots));
        // A deeper grant opens a denied folder again.
        let is_closed = |path: &PathBuf| !writable.iter().any(|folder| folder.starts_with(path));
        let is_surely_jailed = !setup.unconfined && setup.settings.fail_if_unavailable;
        let mut skipped = vec![ResolvedPath::to(&setup.host.autohand_home)?.end, store.home.clone()];
        skipped.extend(secret.iter().filter(|path| is_surely_jailed && is_closed(path)).cloned());
        skipped.retain(|path| files::is_within_any(path, &roots));

        let mut out_of_reach = resolved(setup, &[], &filesystem.deny_write, "filesystem.denyWrite")?;
        out_of_reach.extend(git.iter().flat_map(|git| ["config", "hooks"].map(|it| git.common.join(it))));
        // A limit needs something to sit on.
        let is_there = |path: &PathBuf| path.symlink_metadata().is_ok_and(|it| !it.is_symlink());
        out_of_reach.retain(|path| !setup.unconfined && is_closed(path) && is_there(path));
        let git_folders = git.into_iter().flat_map(|git| [git.own, git.common]).collect();
        Ok(Self { roots, skipped, secret, out_of_reach, git_folders })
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

/// The workspace, the added folders and the repository's git folder.
pub fn writable(setup: &Setup) -> Result<Vec<PathBuf>> {
    // With no jail the setting grants nothing, and nothing checks that it does not name a whole home.
    let allowed = if setup.unconfined { &[][..] } else { &setup.settings.filesystem.allow_write };
    let mut folders = resolved(setup, &setup.flags.add_dir, allowed, "filesystem.allowWrite")?;
    folders.push(setup.workspace.root.clone());
    folders.extend(setup.workspace.git_folders().map(|git| git.common));
    Ok(folders)
}

/// Where the paths lead that were `given` with a flag, or `set` under a key of the `sandbox` settings.
pub fn resolved(setup: &Setup, given: &[PathBuf], set: &[String], key: &str) -> Result<Vec<PathBuf>> {
    let key = format!("sandbox.{key}");
    let set = set.iter().map(|text| path_from_setting(text, &key, &setup.host.home, &setup.workspace.root));
    let given = given.iter().map(|path| Ok(std::path::absolute(path)?));
    given.chain(set).map(|path| Ok(ResolvedPath::to(&path?)?.end)).collect()
}

pub fn outermost(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}

/// Wider than what the guard masks, since a run may have had no guard.
pub fn may_be_dotenv(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let name = name.trim_matches(['#', '~']);
    name == ".env"
        || name.starts_with(".env.") && !["example", "sample", "template"].iter().any(|it| name.ends_with(it))
}
