//! Sorts changes into those that a patch shows and those that it leaves out.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::objects::ObjectId;
use super::tree::{Entry, EntryKind, TreeChange};
use crate::base::path_names::listed;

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
    pub fn sort(changes: Vec<TreeChange>, roots: &[PathBuf], is_secret: impl Fn(&Path) -> bool) -> Self {
        let mut sorted = Self::default();
        // A secret stays one under a new name.
        let secrets = changes.iter().filter(|it| is_secret(&it.path)).filter_map(|it| it.old.as_ref());
        let secrets: HashSet<ObjectId> =
            secrets.filter(|it| it.kind == EntryKind::File && it.size > 0).map(|it| it.id).collect();
        for change in changes.into_iter().filter(|change| !change.sides().all(Entry::is_folder)) {
            let root = roots.iter().find(|root| change.path.starts_with(root));
            let inner =
                change.path.strip_prefix(root.and_then(|root| root.parent()).unwrap_or(Path::new("")));
            // `git~1` is the Windows short name of `.git`, and `git apply` refuses both.
            let is_git =
                |name: &std::ffi::OsStr| [".git", "git~1"].iter().any(|it| name.eq_ignore_ascii_case(it));
            let list = if inner.is_ok_and(|inner| inner.iter().any(is_git)) {
                &mut sorted.in_git
            } else if is_secret(&change.path) || change.sides().any(|side| secrets.contains(&side.id)) {
                &mut sorted.secret
            } else if change.sides().all(|side| side.ignored) {
                &mut sorted.ignored
            } else if change.sides().any(|side| side.kind.is_unsaved() || side.kind == EntryKind::Special) {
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
