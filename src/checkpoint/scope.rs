//! The places that a task can change, and those in them that need care.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::stored_path;
use crate::broker::store::Store;
use crate::broker::{Route, Setup, files, path_from_setting};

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
        let git = setup.workspace.git_folders();
        let mut scope = Self {
            roots: outermost(writable(setup)?),
            skipped: vec![Route::to(&setup.host.autohand_home)?.end, store.home.clone()],
            secret,
            out_of_reach: Vec::new(),
            git_folders: git.iter().flat_map(|git| [git.own.clone(), git.common.clone()]).collect(),
        };
        if !setup.unconfined {
            scope.skipped.extend(scope.secret.iter().cloned());
            scope.out_of_reach = resolved(setup, &[], &filesystem.deny_write, "filesystem.denyWrite")?;
            scope
                .out_of_reach
                .extend(git.iter().flat_map(|git| ["config", "hooks"].map(|it| git.common.join(it))));
            // A limit needs something to sit on.
            scope.out_of_reach.retain(|path| path.symlink_metadata().is_ok_and(|it| !it.is_symlink()));
        }
        // A root is granted by its own name, also below a folder that is denied.
        scope.skipped.retain(|path| files::is_within_any(path, &scope.roots));
        scope.secret.retain(|path| files::is_within_any(path, &scope.roots));
        Ok(scope)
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
    let allowed = &setup.settings.filesystem.allow_write;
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
    given.chain(set).map(|path| Ok(Route::to(&path?)?.end)).collect()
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
