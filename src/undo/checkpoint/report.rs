//! What undo tells the user.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::kept::KeptBecause;
use super::moves::Renamed;
use super::objects::Objects;
use super::repository::refs::{self, STASH, STASH_LOG};
use super::restore::Restored;
use super::scope::outermost;
use super::tree::{Entry, Tree, TreeChange};
use crate::base::path_names::{listed, named};

const MAX_LINES_OF_A_KIND: usize = 50;

pub struct Undone {
    /// The records that were taken back, latest first.
    pub numbers: Vec<u64>,
    pub(super) kept: BTreeMap<PathBuf, KeptBecause>,
    pub(super) headings: Vec<String>,
    pub(super) notes: Vec<String>,
    pub(super) is_undecided: bool,
    pub(super) changes: Vec<TreeChange>,
    pub(super) refs: Vec<String>,
    pub(super) renamed: Vec<Renamed>,
    /// The suffix of the "no covered file was changed" line.
    pub(super) uncovered: String,
    pub(super) restored: Restored,
    pub(super) workspace: PathBuf,
}

impl Undone {
    /// Whether nothing has failed, is lost, or waits for the user's answer.
    pub fn is_whole(&self) -> bool {
        let is_lost =
            |(path, why): (&PathBuf, &KeptBecause)| *why == KeptBecause::Lost && !self.is_elsewhere(path);
        self.restored.failed.is_empty() && !self.is_undecided && !self.kept.iter().any(is_lost)
    }

    /// Whether what was at `path` is kept under another name.
    fn is_elsewhere(&self, path: &Path) -> bool {
        self.kept.values().any(|why| matches!(why, KeptBecause::OnlyCopy(Some(it)) if it == path))
    }

    /// For the user. It holds names that a command chose, so it must be made inert.
    pub fn report(&self) -> String {
        let name = |path: &Path| named(path, &self.workspace);
        let repositories =
            outermost(self.changes.iter().filter_map(|change| git_folder(&change.path)).collect());
        let is_told = |it: &&TreeChange| git_folder(&it.path).is_none() && !it.sides().all(Entry::is_folder);
        let verb = |change: &TreeChange| if change.new.is_some() { "restored" } else { "removed " };
        let changed =
            self.changes.iter().filter(is_told).map(|it| format!("  {} {}", verb(it), name(&it.path)));

        let mut lines = self.headings.clone();
        lines.extend(first_few(changed));
        lines.extend(
            (!repositories.is_empty())
                .then(|| format!("  restored {}", listed(&repositories, &self.workspace))),
        );
        lines.extend(first_few(self.refs.iter().cloned()));
        let renamed = self.renamed.iter();
        lines.extend(first_few(
            renamed.map(|it| format!("  moved    {} back to {}", name(&it.from), name(&it.to))),
        ));
        let changed_nothing = self.changes.is_empty() && self.renamed.is_empty();
        lines.extend(changed_nothing.then(|| format!("  no covered file was changed{}", self.uncovered)));
        let is_log_of_ref =
            |path: &Path| git_folder(path).is_some_and(|git| path.starts_with(git.join("logs/refs")));
        let kept = self.kept.iter().filter(|(path, why)| match why {
            KeptBecause::Lost | KeptBecause::NotRebuilt => !self.is_elsewhere(path),
            _ => !is_log_of_ref(path),
        });
        let can_be_forced = kept.clone().any(|(_, why)| why.yields_to_force());
        let (mut many, few): (Vec<_>, Vec<_>) = kept.partition(|(_, why)| {
            matches!(
                why,
                KeptBecause::OnlyCopy(None)
                    | KeptBecause::SharedRef
                    | KeptBecause::Shared
                    | KeptBecause::Unsure
                    | KeptBecause::Lost
            )
        });
        many.sort_by_key(|(_, why)| **why != KeptBecause::Lost);
        let kept_line = |(path, why): (&PathBuf, &KeptBecause)| {
            let verb = match why {
                KeptBecause::Lost => "LOST",
                KeptBecause::NotRebuilt => "gone",
                _ => "kept",
            };
            format!("  {verb}     {}: {}", name(path), why.explain(&self.workspace))
        };
        lines.extend(few.into_iter().map(kept_line));
        lines.extend(first_few(many.into_iter().map(kept_line)));
        let moved = self.restored.moved_aside.iter();
        lines.extend(
            moved.map(|(from, to)| format!("  moved    {} to {}: it was in the way", name(from), name(to))),
        );
        lines.extend(first_few(
            self.restored.failed.iter().map(|(path, error)| format!("  FAILED   {}: {error}", name(path))),
        ));
        lines.extend(self.notes.iter().map(|note| format!("Note: {note}.")));
        if self.is_undecided {
            lines.push("To take back what may be yours too, run the same command with `--yes`.".into());
        }
        for number in self.numbers.iter().filter(|_| !self.is_undecided) {
            if !self.restored.failed.is_empty() {
                lines.push(format!("`autohand undo {number}` tries again."));
            } else if can_be_forced {
                lines.push(format!("`autohand undo --force {number}` takes back what was kept, too."));
            }
        }
        lines.join("\n") + "\n"
    }
}

impl KeptBecause {
    fn explain(&self, workspace: &Path) -> String {
        match self {
            Self::ChangedSince => "you have changed it since".into(),
            Self::Shared => "you or another program changed it after the task had".into(),
            Self::Unsure => "it is not known whether the task or you changed it".into(),
            Self::NotTheTasks => "the jail cannot write it, so the change is yours".into(),
            Self::RepositoryMovedOn => "you have committed or switched branches since".into(),
            Self::OtherWorktree => "it is in use in another worktree".into(),
            Self::SharedRef => "all worktrees share it, so the change may be yours".into(),
            Self::StillStaged(paths) => unstaging_advice(paths),
            Self::OnlyCopy(Some(old)) => format!("it is the only copy of what was {}", named(old, workspace)),
            Self::OnlyCopy(None) => "it was moved here from a place that checkpoints do not cover".into(),
            Self::NotCovered => "it is new, and checkpoints do not cover it".into(),
            Self::Lost => "it was removed or changed, and there is no saved copy".into(),
            Self::NotRebuilt => "checkpoints do not cover build output and dependencies".into(),
            Self::Occupied => "it is a folder now, and not all in it can be taken back".into(),
            Self::Unvetted(saved) => format!(
                "git or autohand would act on the saved version, and a jail may have written that. Read it first: {}",
                saved.display()
            ),
        }
    }

    fn yields_to_force(&self) -> bool {
        !matches!(
            self,
            Self::NotCovered | Self::Lost | Self::NotRebuilt | Self::Unvetted(_) | Self::OnlyCopy(_)
        )
    }
}

fn first_few(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut few: Vec<String> = lines.by_ref().take(MAX_LINES_OF_A_KIND).collect();
    few.extend(Some(lines.count()).filter(|more| *more > 0).map(|more| format!("  and {more} more")));
    few
}

fn git_folder(path: &Path) -> Option<PathBuf> {
    path.ancestors().find(|it| it.file_name() == Some(OsStr::new(".git"))).map(PathBuf::from)
}

/// A line for each ref that `changes` set or remove, with the commit that it was at.
pub fn ref_lines(
    changes: &[TreeChange],
    [old, new]: [&Tree; 2],
    workspace: &Path,
    objects: &Objects,
) -> io::Result<Vec<String>> {
    let places = changes.iter().flat_map(|change| change.path.ancestors());
    let places =
        places.filter(|it| it.ends_with("refs") || it.ends_with("packed-refs")).filter_map(Path::parent);
    let folders = places.filter(|it| git_folder(it).is_some());
    let folders = folders.map(|it| it.parent().filter(|_| it.ends_with("logs")).unwrap_or(it));
    let mut lines = Vec::new();
    for folder in BTreeSet::from_iter(folders) {
        let (old, new) = (refs::all(old, folder, objects)?, refs::all(new, folder, objects)?);
        let has_other_stashes = changes.iter().any(|change| change.path == folder.join(STASH_LOG));
        for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let path = named(&folder.join(name), workspace);
            let was = old.get(name).map(|tip| String::from_utf8_lossy(tip));
            let was = was.map(|tip| format!(", which was at {tip:.12}")).unwrap_or_default();
            if old.get(name) != new.get(name) {
                let verb = if new.contains_key(name) { "restored" } else { "removed " };
                lines.push(format!("  {verb} {path}{was}"));
            } else if has_other_stashes && name == Path::new(STASH) {
                lines.push(format!("  restored {path}: see `git stash list`"));
            }
        }
    }
    Ok(lines)
}

fn unstaging_advice(staged: &[PathBuf]) -> String {
    let names = Vec::from_iter(staged.iter().take(MAX_LINES_OF_A_KIND).map(|it| it.to_string_lossy()));
    let words = shlex::try_join(names.iter().map(AsRef::as_ref)).unwrap_or_default();
    let more = if staged.len() > names.len() { ". `git status` shows more" } else { "" };
    format!(
        "you have changed it since, so the task's work is still staged, and the next commit would hold it. \
         At the top of that checkout, run `git reset -- {words}`{more}"
    )
}
