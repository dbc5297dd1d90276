//! Patterns for paths. `*` matches any text, `/` included.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::rule::{Effect, PermissionRule};
use crate::base::host::Host;
use crate::base::wildcard;
use crate::protocol::Tool;

/// The folders that patterns are relative to.
#[derive(Clone, Debug)]
pub struct Anchors {
    pub workspace: PathBuf,
    /// The workspace that the user knows, which differs if the task works in a copy or a worktree.
    pub original: PathBuf,
    pub home: PathBuf,
}

impl Anchors {
    pub fn new(workspace: &Path, original: &Path, host: &Host) -> Self {
        let home = host.home.canonicalize().unwrap_or_else(|_| host.home.clone());
        Self { workspace: workspace.into(), original: original.into(), home }
    }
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

    /// What `rules` keep `tool` from reading.
    pub fn withheld_by(rules: &[PermissionRule], tool: Tool, anchors: &Anchors) -> Vec<Self> {
        let matchers = rules.iter().filter(|rule| rule.effect != Effect::Allow).map(|rule| &rule.matcher);
        let relevant = matchers
            .filter(|it| it.covers(tool.name()) || tool == Tool::Search && it.covers(Tool::ReadFile.name()));
        relevant.map(|matcher| Self::new(matcher.pattern().unwrap_or("/*"), anchors)).collect()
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
