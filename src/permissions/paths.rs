//! Patterns for paths. `*` matches any text, `/` included.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::shell::wildcard_matches;

/// The folders that patterns are relative to.
#[derive(Clone, Debug)]
pub struct Anchors {
    pub workspace: PathBuf,
    pub home: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathPattern {
    /// Kept apart from the pattern, so that a `*` in a folder's name stays a letter.
    base: String,
    pattern: String,
}

impl PathPattern {
    pub fn new(written: &str, anchors: &Anchors) -> Self {
        let (base, pattern) = match written.strip_prefix("~/") {
            Some(rest) => (anchors.home.as_path(), rest),
            None if written.starts_with('/') => (Path::new("/"), written),
            None => (anchors.workspace.as_path(), written.trim_start_matches("./")),
        };
        Self { base: base.to_string_lossy().into_owned(), pattern: pattern.trim_matches('/').to_owned() }
    }

    /// `path` is absolute and has no `..`. Matching a folder matches everything in it.
    pub fn matches(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        let Ok(relative) = Path::new(path.as_ref()).strip_prefix(&self.base) else { return false };
        // As in .gitignore, `**/` may stand for no folder at all.
        let spellings = [self.pattern.clone(), self.pattern.replace("**/", "")];
        let mut parts = relative.ancestors().map(Path::to_string_lossy);
        parts.any(|part| spellings.iter().any(|pattern| wildcard_matches(pattern, &part)))
    }
}
