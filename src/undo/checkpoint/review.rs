//! What one record changed, for the user to read.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::difference::{Difference, IgnoredFiles};
use super::history::{History, numbered};
use super::journal::Lock;
use super::patch::{self, PatchWriter, Style};
use super::progress::Waiting;
use super::record::{BuildChanges, Record, RecordState};
use super::repository::refs;
use super::scope::Scope;
use super::tree::TreeChange;
use crate::base::files;
use crate::base::host::Host;
use crate::base::path_names::{listed, named};
use crate::base::programs::TrustedPrograms;
use crate::broker::profiles::{self, SecretKind};

pub struct Changes<'a> {
    /// The folders in which there is something to show.
    pub folders: Vec<PathBuf>,
    /// What the user should know beside the patch.
    pub notes: Vec<String>,
    history: &'a History,
    roots: Vec<PathBuf>,
    pub(super) difference: Difference,
    _lock: Lock,
}

impl History {
    /// By default, of the latest task that changed something and has not been undone. A task that is
    /// running is shown as far as it has got.
    pub fn changes(&self, number: Option<u64>, waiting: &mut Waiting<'_>) -> Result<Changes<'_>> {
        let (lock, objects) = (self.journal.share(waiting)?, &self.journal.objects);
        let records = self.records_with_ends(waiting)?;
        let (record, mut notes) = match number {
            Some(number) => (numbered(&records, number)?, Vec::new()),
            None => self.last_task(&records)?,
        };
        let mut record = record.clone();
        if record.is_task() && record.state == RecordState::Open {
            self.complete(&mut record, waiting)?;
        }
        if record.is_task() && record.changed_nothing(objects)? {
            let uncovered = self.uncovered(&record.after)?;
            notes.push(format!("task {} changed no covered file{uncovered}", record.number));
        }
        let Scope { roots, secret, git_folders, .. } = &record.scope;
        let secrets = profiles::built_in_secrets()?;
        let is_secret = |change: &TreeChange| {
            let is_ignored = change.sides().any(|side| side.ignored);
            files::is_within_any(&change.path, secret)
                || secrets.of_file(&change.path).is_some_and(|kind| is_ignored || kind == SecretKind::Dotenv)
        };
        let mut changes = record.changes(objects)?;
        // A git folder that is not called `.git`, and has lost its `HEAD`, looks like any other.
        changes.retain(|it| {
            it.path.iter().any(|name| name == ".git") || !files::is_within_any(&it.path, git_folders)
        });
        let difference = Difference::sort(changes, roots, IgnoredFiles::Shown, is_secret);
        let shown = || difference.shown.iter().map(|change| &change.path);
        for (paths, note) in [
            (&record.shared, "somebody else changed these after the task had, and that is shown too"),
            (&record.unsure, "it is not known whether the task or you changed these"),
        ] {
            let paths = Vec::from_iter(shown().filter(|path| files::is_within_any(path, paths)).cloned());
            notes.extend((!paths.is_empty()).then(|| format!("{note}: {}", listed(&paths, &self.workspace))));
        }
        let has_changes = |folder: &&PathBuf| shown().any(|path| path.starts_with(folder));
        Ok(Changes {
            folders: roots.iter().filter(has_changes).cloned().collect(),
            notes: [notes, self.lasting_effects(&record)?, difference.notes(&self.workspace)].concat(),
            history: self,
            roots: roots.clone(),
            difference,
            _lock: lock,
        })
    }

    /// What the task did that no undo takes back.
    pub(super) fn lasting_effects(&self, record: &Record) -> Result<Vec<String>> {
        let number = record.number;
        let in_build_folder = |BuildChanges { folder, first, count }: &BuildChanges| {
            let mut names = Vec::from_iter(first.iter().map(|path| named(path, folder)));
            names.extend((*count > first.len()).then(|| {
                format!("and {} more, which `autohand sandbox log --changes` lists", count - first.len())
            }));
            let (folder, names) = (named(folder, &self.workspace), names.join(", "));
            format!("task {number} also changed {folder}, which checkpoints do not cover: {names}")
        };
        let pushed = refs::pushed(record, &self.journal.objects)?.into_iter().map(|(_, name)| {
            let name = named(&name, Path::new("refs/remotes"));
            format!(
                "{name} was pushed during task {number}, and the push stands: undo reaches no remote outside the folders that it covers"
            )
        });
        Ok(record.build_changes.iter().map(in_build_folder).chain(pushed).collect())
    }
}

impl Changes<'_> {
    /// A warning, if `git apply` in the current folder would pass over some of the changes in `folder`.
    pub fn passed_over(&self, folder: &Path) -> Option<String> {
        let paths = self.difference.shown.iter().map(|change| change.path.clone());
        patch::passed_over(paths.filter(|path| path.starts_with(folder)), patch::start_of_paths(folder))
    }

    /// The changes in `folder`.
    pub fn write(&self, host: &Host, folder: &Path, style: Style) -> Result<File> {
        let History { journal, home, .. } = self.history;
        let git = patch::find_git(&TrustedPrograms::new(
            host,
            [&self.roots[..], std::slice::from_ref(home)].concat(),
        ))?;
        let writer =
            PatchWriter { git: &git, objects: &journal.objects, scratch: &journal.folder, mirror: None };
        let patch = writer.write(&self.difference.shown, folder, patch::start_of_paths(folder), style);
        patch.with_context(|| format!("cannot make the patch in {}", journal.folder.display()))
    }
}
