//! One workspace's checkpoints: where they are, and what they hold.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::authorship::{self, TaskLog};
use super::journal::Journal;
use super::objects::Objects;
use super::progress::Waiting;
use super::prune::{self, Retention};
use super::record::{self, Record, RecordKind, RecordState, tasks_in_effect};
use super::scan::{self, EarlierSnapshot, ScanRequest};
use super::scope::Scope;
use super::selection::Selection;
use super::tree::Tree;
use crate::base::digest;
use crate::base::path_names::listed;
use crate::broker::store::Store;

pub struct History {
    pub(super) workspace: PathBuf,
    pub(super) journal: Journal,
    /// Where the guard notes the files that it has masked.
    pub(super) masked: PathBuf,
    pub(super) home: PathBuf,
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

    /// Has a linked worktree use the objects of its repository, whose git folder is `common`.
    pub(super) fn share_store_of(&self, common: Option<&PathBuf>) -> io::Result<()> {
        let main = common.map(|it| it.parent().filter(|_| it.ends_with(".git")).unwrap_or(it));
        let Some(main) = main.filter(|main| *main != self.workspace) else { return Ok(()) };
        let owner = Journal::at(self.journal.folder.with_file_name(digest::of_path(main))).owner_of_objects();
        if owner == self.journal.folder { Ok(()) } else { self.journal.share_objects_of(&Journal::at(owner)) }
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
        let undone = record::undone(&records);
        let listed = records.into_iter().map(|record| ListedCheckpoint {
            number: record.number,
            status: match record.state {
                _ if undone.contains(&record.number) => CheckpointStatus::Undone,
                _ if self.journal.is_running(&record) => CheckpointStatus::Running,
                RecordState::Open | RecordState::EndedLate => CheckpointStatus::Killed,
                RecordState::Ended => CheckpointStatus::Ended,
            },
            age: Duration::from_secs(record::now().saturating_sub(record.started)),
            action: record.action,
        });
        Ok(listed.collect())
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
        let others = self.journal.all().filter(|it| it.folder != self.journal.folder);
        others.filter(|other| other.last_used() > since).filter_map(workspace_of).collect()
    }

    /// The latest task that changed something, since the user does not mean a task that only answered a
    /// question. With a note if a later task was skipped.
    pub(super) fn last_task<'r>(&self, records: &'r [Record]) -> Result<(&'r Record, Vec<String>)> {
        let (mut tasks, mut changing) = (tasks_in_effect(records).peekable(), None);
        let latest = tasks.peek().copied();
        while let (None, Some(task)) = (changing, tasks.next()) {
            let has_changed =
                task.state == RecordState::Open || !task.changed_nothing(&self.journal.objects)?;
            changing = Some(task).filter(|_| has_changed);
        }
        let first = records.first().map_or(1, |first| first.number);
        ensure!(
            changing.is_some() || first == 1,
            "no task on record here has changed anything that is not undone, and the checkpoints before number \
             {first} have been pruned"
        );
        let latest = latest.context("every task here has been undone")?;
        let Some(task) = changing.filter(|task| task.number != latest.number) else {
            return Ok((latest, Vec::new()));
        };
        let (number, uncovered) = (task.number, self.uncovered(&latest.after)?);
        Ok((task, vec![format!("this is task {number}, as no later one changed a covered file{uncovered}")]))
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

    /// Prunes these checkpoints to `retention`, and those of workspaces that are no longer used.
    pub fn prune(&self, retention: Retention) -> Result<()> {
        for other in self.journal.all().filter(|other| prune::is_abandoned(other, retention)) {
            // A failure in another workspace's checkpoints must not fail this one.
            let _ = prune::prune(&other, retention);
        }
        prune::prune(&self.journal, retention)
    }

    /// The records, after completing those of the tasks that were killed.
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
                self.complete(record, waiting)?;
                self.journal.write_ended(record, RecordState::EndedLate)?;
            }
        }
        // A killed undo can be finished only while it is the latest record.
        for record in
            records.iter_mut().rev().skip(1).filter(|it| !it.is_task() && it.state == RecordState::Open)
        {
            record.is_partial = true;
            self.journal.write_ended(record, RecordState::EndedLate)?;
        }
        Ok(records)
    }

    /// Gives an open task's record the changes that it has made so far.
    pub(super) fn complete(&self, record: &mut Record, waiting: &mut Waiting<'_>) -> Result<()> {
        let (log, scope) = (self.journal.log_of(record).as_ref().map(TaskLog::read), record.scope.clone());
        let mut snapshot = |earlier: EarlierSnapshot<'_>, selection: &Selection, left_out: Vec<PathBuf>| {
            let skipped = &[&scope.skipped[..], &left_out].concat();
            self.snapshot(&ScanRequest { skipped, ..self.request(&scope, earlier, selection) }, waiting)
        };
        authorship::attribute(record, &log.unwrap_or_default(), &self.journal.objects, &mut snapshot)?;
        record.scope.keep_secret(scope.masked(&self.masked));
        Ok(())
    }

    /// The paths at which one of `records` has changed something saved.
    pub(super) fn changed_paths(records: &[&Record], objects: &Objects) -> io::Result<Selection> {
        let changes = records.iter().map(|record| record.changes(objects)).collect::<io::Result<Vec<_>>>()?;
        let saved = changes.iter().flatten().filter(|it| it.sides().any(|side| !side.kind.is_unsaved()));
        Ok(saved.map(|change| &change.path).collect())
    }

    pub(super) fn request<'a>(
        &'a self,
        Scope { roots, skipped, .. }: &'a Scope,
        earlier: EarlierSnapshot<'a>,
        selection: &'a Selection,
    ) -> ScanRequest<'a> {
        ScanRequest { roots, workspace: &self.workspace, skipped, selection, unseen_name: None, earlier }
    }

    pub(super) fn snapshot(&self, request: &ScanRequest<'_>, waiting: &mut Waiting<'_>) -> Result<Tree> {
        let scanning = |progress: &_| scan::scan(request, &self.journal.objects, progress);
        Ok(waiting.for_work("saving what has changed", scanning)?.snapshot)
    }
}

pub(super) fn numbered(records: &[Record], number: u64) -> Result<&Record> {
    match records.iter().find(|record| record.number == number) {
        Some(record) => Ok(record),
        None if number > 0 && records.last().is_some_and(|last| last.number > number) => {
            bail!("checkpoint {number} has been pruned; `autohand undo --list` shows those that are left")
        }
        None => bail!("there is no checkpoint {number}; `autohand undo --list` shows those that there are"),
    }
}
