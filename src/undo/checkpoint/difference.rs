//! Sorts changes into those that a patch shows and those that it leaves out.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::object_id::ObjectId;
use super::tree::{Entry, EntryKind, TreeChange};
use crate::base::path_names::listed;

/// A larger one is data that nobody reads, and would make the patch as large.
const MAX_SHOWN_IGNORED_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IgnoredFiles {
    Shown,
    LeftOut,
}

/// Changes, sorted into those that a patch can show and those that it must not or cannot.
#[derive(Default)]
pub struct Difference {
    pub shown: Vec<TreeChange>,
    secret: Vec<PathBuf>,
    ignored: Vec<PathBuf>,
    unsaved: Vec<PathBuf>,
    in_git: Vec<PathBuf>,
}

impl Difference {
    pub fn sort(
        changes: Vec<TreeChange>,
        roots: &[PathBuf],
        ignored: IgnoredFiles,
        is_secret: impl Fn(&TreeChange) -> bool,
    ) -> Self {
        let mut sorted = Self::default();
        // A secret stays one under a new name.
        let secrets = changes.iter().filter(|it| is_secret(it)).filter_map(|it| it.old.as_ref());
        let secrets: HashSet<ObjectId> =
            secrets.filter(|it| it.kind == EntryKind::File && it.size > 0).map(|it| it.id).collect();
        for change in changes.into_iter().filter(|change| !change.sides().all(Entry::is_folder)) {
            let root = roots.iter().find(|root| change.path.starts_with(root));
            let inner =
                change.path.strip_prefix(root.and_then(|root| root.parent()).unwrap_or(Path::new("")));
            // `git~1` is the Windows short name of `.git`, and `git apply` refuses both.
            let is_git =
                |name: &std::ffi::OsStr| [".git", "git~1"].iter().any(|it| name.eq_ignore_ascii_case(it));
            let is_ignored = change.sides().all(|side| side.ignored);
            let is_left_out = |side: &Entry| {
                side.kind.is_unsaved()
                    || side.kind == EntryKind::Special
                    || is_ignored && side.size > MAX_SHOWN_IGNORED_BYTES
            };
            let list = if inner.is_ok_and(|inner| inner.iter().any(is_git)) {
                &mut sorted.in_git
            } else if is_secret(&change) || change.sides().any(|side| secrets.contains(&side.id)) {
                &mut sorted.secret
            } else if is_ignored && (ignored == IgnoredFiles::LeftOut || change.new.is_none()) {
                &mut sorted.ignored
            } else if change.sides().any(is_left_out) {
                &mut sorted.unsaved
            } else {
                sorted.shown.push(change);
                continue;
            };
            list.push(change.path);
        }
        sorted
    }

    /// What changed and is not shown.
    pub fn notes(&self, workspace: &Path) -> Vec<String> {
        let is_ref = |path: &&PathBuf| {
            let has = |name| path.iter().any(|it| it == name);
            !has("logs") && (has("refs") || path.ends_with("HEAD") || path.ends_with("packed-refs"))
        };
        let refs: Vec<PathBuf> = self.in_git.iter().filter(is_ref).cloned().collect();
        let lists = [
            (&self.secret, "they may hold secrets"),
            (&self.ignored, "git ignores them"),
            (&self.unsaved, "they are build output, too large, or no regular files"),
            (&refs, "they are git's own"),
        ];
        let note = |(paths, why): (&Vec<PathBuf>, &str)| {
            format!("changed and not shown, because {why}: {}", listed(paths, workspace))
        };
        lists.into_iter().filter(|(paths, _)| !paths.is_empty()).map(note).collect()
    }
}
