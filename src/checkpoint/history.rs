//! One workspace's checkpoints: where they are, what they hold, and what a task changed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::journal::{self, Action, Journal, Lock, Record, State};
use super::patch::{self, Difference, Style, Writer};
use super::progress::Waiting;
use super::prune::{self, Limits};
use super::scan::{self, Earlier, Request};
use super::scope::{Scope, may_be_dotenv};
use super::tree::{self, Tree};
use crate::broker::files;
use crate::broker::programs::Programs;
use crate::broker::store::{Store, digest};
use crate::host::Host;

pub struct History {
    pub(super) workspace: PathBuf,
    pub(super) journal: Journal,
    /// Where the guard notes the files that it has masked.
    pub(super) masked: PathBuf,
    home: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Running,
    Ended,
    Killed,
    Undone,
}

pub struct Listed {
    pub number: u64,
    pub action: Action,
    pub status: Status,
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
        let journal = Journal::at(store.home.join("checkpoints").join(digest(workspace)));
        Self { workspace: workspace.into(), journal, masked: store.masked.clone(), home: store.home.clone() }
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// `None` if nothing is on record.
    pub fn last_used(&self) -> Option<SystemTime> {
        self.journal.last_used()
    }

    /// Oldest first.
    pub fn list(&self, waiting: &Waiting<'_>) -> Result<Vec<Listed>> {
        let _lock = self.journal.share(waiting)?;
        let records = self.journal.records()?;
        let undone = journal::undone(&records);
        let listed = records.into_iter().map(|record| Listed {
            number: record.number,
            status: match record.state {
                _ if undone.contains(&record.number) => Status::Undone,
                _ if self.journal.is_running(&record) => Status::Running,
                State::Open | State::EndedLate => Status::Killed,
                State::Ended => Status::Ended,
            },
            age: Duration::from_secs(journal::now().saturating_sub(record.started)),
            action: record.action,
        });
        Ok(listed.collect())
    }

    /// By default, of the latest task that has not been undone. A task that is running is shown as far as it has got.
    pub fn changes(&self, number: Option<u64>, waiting: &mut Waiting<'_>) -> Result<Changes<'_>> {
        let lock = self.journal.share(waiting)?;
        let records = self.records_with_ends(waiting)?;
        let mut record = match number {
            Some(number) => numbered(&records, number)?,
            None => tasks_in_effect(&records).next().context("every task here has been undone")?,
        }
        .clone();
        if record.is_task() && record.state == State::Open {
            self.look_at_end(&mut record, waiting)?;
        }
        let Scope { roots, secret, git_folders, .. } = &record.scope;
        let is_secret =
            |path: &Path| files::is_within_any(path, secret) || path.file_name().is_some_and(may_be_dotenv);
        let mut changes = tree::changes(Path::new(""), &record.before, &record.after, &self.journal.objects)?;
        // A git folder that is not called `.git`, and has lost its `HEAD`, looks like any other.
        changes.retain(|it| {
            it.path.iter().any(|name| name == ".git") || !files::is_within_any(&it.path, git_folders)
        });
        let difference = Difference::sort(changes, roots, is_secret);
        let has_changes =
            |folder: &&PathBuf| difference.shown.iter().any(|change| change.path.starts_with(folder));
        Ok(Changes {
            folders: roots.iter().filter(has_changes).cloned().collect(),
            notes: [doubts(&record), difference.notes(&self.workspace)].concat(),
            history: self,
            roots: roots.clone(),
            difference,
            _lock: lock,
        })
    }

    /// Brings these checkpoints within `limits`, and clears those of workspaces that are no longer used.
    pub fn prune(&self, limits: Limits) -> Result<()> {
        for other in
            self.home.join("checkpoints").read_dir()?.flatten().filter(|it| it.path() != self.journal.folder)
        {
            // Trouble there is no business of this workspace's.
            let _ = prune::clear_if_abandoned(&Journal::at(other.path()), limits);
        }
        prune::prune(&self.journal, limits)
    }

    /// Gives each task that was killed an end now, so that what changes from here on is not laid to it.
    pub(super) fn records_with_ends(&self, waiting: &mut Waiting<'_>) -> Result<Vec<Record>> {
        let mut records = self.journal.records()?;
        for record in records.iter_mut().filter(|record| record.is_task() && record.state == State::Open) {
            if self.journal.is_running(record) {
                continue;
            }
            // It may have ended in good order since it was read.
            *record = self.journal.read(record.number)?;
            if record.state == State::Open {
                self.look_at_end(record, waiting)?;
                record.state = State::EndedLate;
                self.journal.write(record)?;
            }
        }
        Ok(records)
    }

    pub(super) fn look_at_end(&self, record: &mut Record, waiting: &mut Waiting<'_>) -> Result<()> {
        record.after = self.snapshot_like(&record.before, &record.scope, waiting)?;
        record.scope.keep_secret(record.scope.masked(&self.masked));
        Ok(())
    }

    pub(super) fn snapshot_like(
        &self,
        pattern: &Tree,
        scope: &Scope,
        waiting: &mut Waiting<'_>,
    ) -> Result<Tree> {
        let Scope { roots, skipped, .. } = scope;
        let request = Request {
            roots,
            workspace: &self.workspace,
            skipped,
            unseen_name: None,
            earlier: Earlier::Pattern(pattern),
        };
        let scanning = |progress: &_| scan::scan(&request, &self.journal.objects, progress);
        Ok(waiting.for_work("saving what has changed", scanning)?.snapshot)
    }
}

impl Changes<'_> {
    /// The changes in `folder`, with paths that start there.
    pub fn write(&self, host: &Host, folder: &Path, style: Style) -> Result<File> {
        let History { journal, home, .. } = self.history;
        let git =
            patch::find_git(&Programs::new(host, [&self.roots[..], std::slice::from_ref(home)].concat()))?;
        let writer = Writer { git: &git, objects: &journal.objects, scratch: &journal.folder, mirror: None };
        writer.write(&self.difference.shown, folder, style)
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
pub(super) fn doubts(record: &Record) -> Vec<String> {
    let number = record.number;
    let killed = (record.state == State::EndedLate).then(|| {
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
