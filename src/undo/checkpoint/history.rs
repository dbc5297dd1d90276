//! One workspace's checkpoints: where they are, what they hold, and what a task changed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::difference::Difference;
use super::index;
use super::journal::{self, Journal, Lock, Record, RecordKind, RecordState};
use super::moves::Moves;
use super::patch::{self, PatchWriter, Style};
use super::progress::Waiting;
use super::prune::{self, Retention};
use super::scan::{self, EarlierSnapshot, ScanRequest};
use super::scope::Scope;
use super::tree::{self, Tree};
use crate::base::host::Host;
use crate::base::path_names::listed;
use crate::base::programs::TrustedPrograms;
use crate::base::{digest, files};
use crate::broker::profiles::{self, SecretKind};
use crate::broker::store::Store;

pub struct History {
    pub(super) workspace: PathBuf,
    pub(super) journal: Journal,
    /// Where the guard notes the files that it has masked.
    pub(super) masked: PathBuf,
    home: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckpointStatus {
    Running,
    Ended,
    Killed,
    Undone,
}

pub struct ListedCheckpoint {
    pub number: u64,
    pub action: RecordKind,
    pub status: CheckpointStatus,
    pub age: Duration,
}

/// What one record changed.
pub struct Changes<'a> {
    /// The folders in which there is something to show.
    pub folders: Vec<PathBuf>,
    /// What the user should know beside the patch.
    pub notes: Vec<String>,
    history: &'a History,
    roots: Vec<PathBuf>,
    difference: Difference,
    _lock: Lock,
}

impl History {
    pub fn of(store: &Store, workspace: &Path) -> Self {
        let journal = Journal::at(store.folders.home.join("checkpoints").join(digest::of_path(workspace)));
        Self {
            workspace: workspace.into(),
            journal,
            masked: store.masked.clone(),
            home: store.folders.home.clone(),
        }
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// `None` if nothing is on record.
    pub fn last_used(&self) -> Option<SystemTime> {
        self.journal.last_used()
    }

    /// Oldest first.
    pub fn list(&self, waiting: &Waiting<'_>) -> Result<Vec<ListedCheckpoint>> {
        let _lock = self.journal.share(waiting)?;
        let records = self.journal.records()?;
        let undone = journal::undone(&records);
        let listed = records.into_iter().map(|record| ListedCheckpoint {
            number: record.number,
            status: match record.state {
                _ if undone.contains(&record.number) => CheckpointStatus::Undone,
                _ if self.journal.is_running(&record) => CheckpointStatus::Running,
                RecordState::Open | RecordState::EndedLate => CheckpointStatus::Killed,
                RecordState::Ended => CheckpointStatus::Ended,
            },
            age: Duration::from_secs(journal::now().saturating_sub(record.started)),
            action: record.action,
        });
        Ok(listed.collect())
    }

    /// By default, of the latest task that changed something and has not been undone. A task that is
    /// running is shown as far as it has got.
    pub fn changes(&self, number: Option<u64>, waiting: &mut Waiting<'_>) -> Result<Changes<'_>> {
        let lock = self.journal.share(waiting)?;
        let records = self.records_with_ends(waiting)?;
        let (record, mut notes) = match number {
            Some(number) => (numbered(&records, number)?, Vec::new()),
            None => self.last_task(&records)?,
        };
        let mut record = record.clone();
        if record.is_task() && record.state == RecordState::Open {
            self.snapshot_end(&mut record, waiting)?;
        }
        if record.is_task() && self.changed_nothing(&record)? {
            notes.push(format!(
                "task {} changed no covered file{}",
                record.number,
                self.uncovered(&record.after)?
            ));
        }
        let Scope { roots, secret, git_folders, .. } = &record.scope;
        let secrets = profiles::built_in_secrets()?;
        let is_secret = |path: &Path| {
            files::is_within_any(path, secret) || secrets.of_file(path) == Some(SecretKind::Dotenv)
        };
        let mut changes = tree::changes(Path::new(""), &record.before, &record.after, &self.journal.objects)?;
        // A git folder that is not called `.git`, and has lost its `HEAD`, looks like any other.
        changes.retain(|it| {
            it.path.iter().any(|name| name == ".git") || !files::is_within_any(&it.path, git_folders)
        });
        let difference = Difference::sort(changes, roots, is_secret);
        let saved: HashSet<&PathBuf> = record.saved_meanwhile.iter().collect();
        let shown = difference.shown.iter().map(|change| &change.path);
        let users = Vec::from_iter(shown.filter(|path| saved.contains(path)).cloned());
        if !users.is_empty() {
            let names = listed(&users, &self.workspace);
            notes.push(format!(
                "you saved these while the task was waiting, so your changes are shown too: {names}"
            ));
        }
        let has_changes =
            |folder: &&PathBuf| difference.shown.iter().any(|change| change.path.starts_with(folder));
        Ok(Changes {
            folders: roots.iter().filter(has_changes).cloned().collect(),
            notes: [notes, caveats(&record), difference.notes(&self.workspace)].concat(),
            history: self,
            roots: roots.clone(),
            difference,
            _lock: lock,
        })
    }

    /// The linked worktrees of this repository that have a later task than any record here.
    pub fn worktrees_with_later_tasks(&self) -> Vec<PathBuf> {
        let (since, git_folder) = (self.last_used(), self.workspace.join(".git"));
        let workspace_of = |journal: Journal| {
            let records = journal.records().ok()?;
            let Scope { roots, git_folders, .. } = &tasks_in_effect(&records).next()?.scope;
            let is_its_own =
                |root: &&PathBuf| journal.folder.ends_with(digest::of_path(root)) && root.is_dir();
            roots.iter().find(is_its_own).filter(|_| git_folders.last() == Some(&git_folder)).cloned()
        };
        let all = self.home.join("checkpoints").read_dir().into_iter().flatten().flatten();
        let others = all.map(|it| Journal::at(it.path())).filter(|it| it.folder != self.journal.folder);
        others.filter(|other| other.last_used() > since).filter_map(workspace_of).collect()
    }

    /// The latest task that changed something, since the user does not mean a task that only answered a
    /// question. With a note if a later task was skipped.
    pub(super) fn last_task<'r>(&self, records: &'r [Record]) -> Result<(&'r Record, Vec<String>)> {
        let latest = tasks_in_effect(records).next().context("every task here has been undone")?;
        for task in tasks_in_effect(records) {
            if task.state != RecordState::Open && self.changed_nothing(task)? {
                continue;
            }
            if task.number == latest.number {
                break;
            }
            let (number, uncovered) = (task.number, self.uncovered(&latest.after)?);
            return Ok((
                task,
                vec![format!("this is task {number}, as no later one changed a covered file{uncovered}")],
            ));
        }
        Ok((latest, Vec::new()))
    }

    /// Whether the record changed nothing, apart from the index times that `git status` rewrites.
    fn changed_nothing(&self, record: &Record) -> Result<bool> {
        let objects = &self.journal.objects;
        for change in tree::changes(Path::new(""), &record.before, &record.after, objects)? {
            if !index::is_only_refreshed(&change.path, change.old.as_ref(), change.new.as_ref(), objects)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The suffix for a "nothing changed" message, which lists the paths that `snapshot` does not cover.
    pub(super) fn uncovered(&self, snapshot: &Tree) -> Result<String> {
        let mut paths = Vec::new();
        snapshot.walk(Path::new(""), &self.journal.objects, &mut |path, entry| {
            paths.extend(entry.kind.is_unsaved().then_some(path));
            Ok(())
        })?;
        Ok(if paths.is_empty() {
            String::new()
        } else {
            format!("; not covered: {}", listed(&paths, &self.workspace))
        })
    }

    /// Prunes these checkpoints to `retention`, and clears those of workspaces that are no longer used.
    pub fn prune(&self, retention: Retention) -> Result<()> {
        for other in
            self.home.join("checkpoints").read_dir()?.flatten().filter(|it| it.path() != self.journal.folder)
        {
            // A failure in another workspace's checkpoints must not fail this one.
            let _ = prune::clear_if_abandoned(&Journal::at(other.path()), retention);
        }
        prune::prune(&self.journal, retention)
    }

    /// The records, after taking an end snapshot for each task that was killed, so that later changes do
    /// not count as that task's.
    pub(super) fn records_with_ends(&self, waiting: &mut Waiting<'_>) -> Result<Vec<Record>> {
        let mut records = self.journal.records()?;
        for record in
            records.iter_mut().filter(|record| record.is_task() && record.state == RecordState::Open)
        {
            if self.journal.is_running(record) {
                continue;
            }
            // It may have ended in good order since it was read.
            *record = self.journal.read(record.number)?;
            if record.state == RecordState::Open {
                self.snapshot_end(record, waiting)?;
                record.state = RecordState::EndedLate;
                self.journal.write(record)?;
            }
        }
        Ok(records)
    }

    pub(super) fn snapshot_end(&self, record: &mut Record, waiting: &mut Waiting<'_>) -> Result<()> {
        record.after = self.snapshot_like(&record.before, &record.scope, waiting)?;
        record.moves = Moves::find(&record.before, &record.after, record.started, &self.journal.objects)?;
        record.scope.keep_secret(record.scope.masked(&self.masked));
        Ok(())
    }

    pub(super) fn snapshot_like(
        &self,
        pattern: &Tree,
        scope: &Scope,
        waiting: &mut Waiting<'_>,
    ) -> Result<Tree> {
        self.snapshot_without(None, pattern, scope, waiting)
    }

    /// As [`Self::snapshot_like`], but leaves out every file called `unseen_name`.
    pub(super) fn snapshot_without(
        &self,
        unseen_name: Option<&OsStr>,
        pattern: &Tree,
        scope: &Scope,
        waiting: &mut Waiting<'_>,
    ) -> Result<Tree> {
        let Scope { roots, skipped, .. } = scope;
        let request = ScanRequest {
            roots,
            workspace: &self.workspace,
            skipped,
            unseen_name,
            earlier: EarlierSnapshot::Pattern(pattern),
        };
        let scanning = |progress: &_| scan::scan(&request, &self.journal.objects, progress);
        Ok(waiting.for_work("saving what has changed", scanning)?.snapshot)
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

pub(super) fn numbered(records: &[Record], number: u64) -> Result<&Record> {
    let found = records.iter().find(|record| record.number == number);
    found.with_context(|| {
        format!("there is no checkpoint {number}; `autohand undo --list` shows those that there are")
    })
}

/// Latest first.
pub(super) fn tasks_in_effect(records: &[Record]) -> impl Iterator<Item = &Record> {
    let undone = journal::undone(records);
    records.iter().rev().filter(move |record| record.is_task() && !undone.contains(&record.number))
}

/// Why the record may hold more than its own changes.
pub(super) fn caveats(record: &Record) -> Vec<String> {
    let number = record.number;
    let killed = (record.state == RecordState::EndedLate).then(|| {
        format!(
            "task {number} was killed, or its end could not be recorded, so what you changed between then and the next \
             autohand command cannot be told apart from its changes"
        )
    });
    let overlapped = record.overlapped.then(|| {
        format!(
            "another task ran here at the same time as task {number}, and their changes cannot be told apart"
        )
    });
    killed.into_iter().chain(overlapped).collect()
}
