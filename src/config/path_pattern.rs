//! Patterns for paths. `*` matches any text, `/` included.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::wildcard;

/// The folders that patterns are relative to.
#[derive(Clone, Debug)]
pub struct Anchors {
    pub workspace: PathBuf,
    /// The workspace that the user knows, which differs if the task works in a copy or a worktree.
    pub original: PathBuf,
    pub home: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathPattern {
    /// Kept apart from the pattern, so that a `*` in a folder's name is not a wildcard.
    base: String,
    pattern: String,
    /// As in [`Anchors`].
    workspace: String,
    original: String,
}

impl PathPattern {
    pub fn new(written: &str, anchors: &Anchors) -> Self {
        let (base, pattern) = match written.strip_prefix("~/") {
            Some(rest) => (anchors.home.as_path(), rest),
            None if written.starts_with('/') => (Path::new("/"), written),
            None => (anchors.workspace.as_path(), written.trim_start_matches("./")),
        };
        let [workspace, original] =
            [&anchors.workspace, &anchors.original].map(|folder| folder.to_string_lossy().into_owned());
        Self {
            base: base.to_string_lossy().into_owned(),
            pattern: pattern.trim_matches('/').to_owned(),
            workspace,
            original,
        }
    }

    /// `path` is absolute and has no `..`. Matching a folder matches everything in it.
    pub fn matches(&self, path: &Path) -> bool {
        let in_original = path.strip_prefix(&self.workspace).map(|rest| Path::new(&self.original).join(rest));
        self.matches_exactly(path) || in_original.is_ok_and(|path| self.matches_exactly(&path))
    }

    fn matches_exactly(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        let Ok(relative) = Path::new(path.as_ref()).strip_prefix(&self.base) else { return false };
        // As in .gitignore, `**/` may stand for no folder at all.
        let spellings = [self.pattern.clone(), self.pattern.replace("**/", "")];
        let mut parts = relative.ancestors().map(Path::to_string_lossy);
        parts.any(|part| spellings.iter().any(|pattern| wildcard::matches(pattern, &*part)))
    }
}
