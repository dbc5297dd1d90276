//! The names of the files that a run has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::tree::{Entry, EntryKind, TreeChange};

#[derive(Clone, Default)]
pub struct ChangeList {
    /// From the workspace, if they are in it.
    pub files: BTreeMap<PathBuf, ChangedFile>,
    /// About what has changed and is not listed.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct ChangedFile {
    pub change: ChangeKind,
    pub is_executable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

impl ChangeList {
    /// `changes` are later than those so far.
    pub(in crate::undo) fn add(&mut self, changes: &[TreeChange], workspace: &Path) {
        for TreeChange { path, old, new } in changes {
            let path = path.strip_prefix(workspace).unwrap_or(path);
            let is_file = |side: &Option<Entry>| side.as_ref().is_some_and(|it| !it.is_folder());
            let existed =
                self.files.remove(path).map_or(is_file(old), |earlier| earlier.change != ChangeKind::Added);
            let change = match (existed, is_file(new)) {
                (false, false) => continue,
                (false, true) => ChangeKind::Added,
                (true, true) => ChangeKind::Modified,
                (true, false) => ChangeKind::Deleted,
            };
            let is_executable =
                new.as_ref().is_some_and(|it| it.kind == EntryKind::File && it.mode & 0o111 != 0);
            self.files.insert(path.into(), ChangedFile { change, is_executable });
        }
    }
}
