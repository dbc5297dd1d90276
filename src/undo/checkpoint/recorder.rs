//! Records the tasks that run in one jail.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use autohand_sandbox::Backend;

use super::history::History;
use super::journal::{Lock, Record, RecordKind, RecordState};
use super::pauses::Pauses;
use super::progress::Waiting;
use super::prune::{self, Retention};
use super::scan::{self, EarlierSnapshot, ScanRequest};
use super::scope::{Scope, outermost};
use super::tree::Tree;
use crate::base::path_names::listed;
use crate::base::resolve::ResolvedPath;
use crate::base::stop::Stopped;
use crate::broker::guard::{self, GuardedKind};
use crate::broker::ledgers::LedgerPosition;
use crate::broker::store::Store;
use crate::broker::{Enforcement, JailSpec};

const MAX_TITLE_LETTERS: usize = 200;

pub struct Recorder {
    history: History,
    scope: Scope,
    is_jailed: bool,
    /// The vetted snapshots. Set at the first checkpoint, which is taken before the jail has run anything.
    vetted: Option<Vec<Tree>>,
    ledgers: PathBuf,
    /// The folder in which each running jail lists the hooks and configs that the guard has yet to settle.
    /// `None` if no supervisor vets each change.
    pending: Option<PathBuf>,
    running: Option<(Record, Lock, LedgerPosition)>,
    /// The tasks that have ended, and changed something.
    ended: Vec<u64>,
}

impl Recorder {
    /// Call it before the jail starts, while the paths in `spec` still lead where the user meant.
    pub fn new(spec: &JailSpec) -> Result<Self> {
        let store = Store::for_jail(spec)?;
        let is_supervised = Backend::NATIVE.iter().all(|backend| backend.has_supervisor());
        let is_vetted = is_supervised && spec.enforcement() == Enforcement::Required;
        Ok(Self {
            ledgers: store.ledgers.clone(),
            pending: is_vetted.then(|| store.pending()),
            history: History::of(&store, &spec.workspace().root),
            scope: Scope::of(spec, &store)?,
            is_jailed: spec.enforcement() != Enforcement::Off,
            vetted: None,
            running: None,
            ended: Vec::new(),
        })
    }

    /// Covers `path` from the next task on. Call it when a fresh jail may write there, and has run nothing.
    pub fn cover(&mut self, path: &Path, spec: &JailSpec) -> Result<()> {
        let wider = Scope::of(spec, &Store::for_jail(spec)?)?;
        // The earlier paths are not resolved again, since a jail has had the time to redirect them.
        let roots = outermost([&self.scope.roots[..], &[ResolvedPath::to(path)?.end]].concat());
        self.scope.keep_secret(wider.secret);
        (self.scope.roots, self.scope.skipped, self.vetted) = (roots, wider.skipped, None);
        Ok(())
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// If this fails, the task must not start.
    pub fn begin(&mut self, task: &str, waiting: &mut Waiting<'_>) -> Result<()> {
        self.end(&Pauses::default(), waiting)?;
        self.take_checkpoint(task, waiting).map_err(|error| {
            // Half a checkpoint is of no use, and may be what has filled the disk.
            let _ = self.history.prune(Retention::default());
            if error.is::<Stopped>() {
                return error;
            }
            error.context(format!(
                "no checkpoint, so the task was not started. If the disk is full, make room for {}, or \
                 have git ignore what is large",
                self.history.journal.folder.display()
            ))
        })
    }

    fn take_checkpoint(&mut self, task: &str, waiting: &mut Waiting<'_>) -> Result<()> {
        let History { journal, workspace, masked, .. } = &self.history;
        let _lock = journal.share(waiting)?;
        let records = self.history.records_with_ends(waiting)?;
        let mut scope = self.scope.clone();
        let masked = scope.masked(masked);
        scope.unwritable.extend(masked.iter().filter(|_| self.is_jailed).cloned());
        scope.keep_secret(masked);

        let has_nothing_pending = || {
            self.pending
                .as_ref()
                .is_some_and(|it| it.read_dir().map_or(true, |mut runs| runs.next().is_none()))
        };
        let (had_nothing_pending, mark) = (has_nothing_pending(), LedgerPosition::now(&self.ledgers));
        let latest = |root| records.iter().rev().find_map(|record| record.after.get(root)).cloned();
        let cache: Tree = scope.roots.iter().filter_map(latest).collect();
        let Scope { roots, skipped, .. } = &scope;
        let request = ScanRequest {
            roots,
            workspace,
            skipped,
            unseen_name: None,
            earlier: EarlierSnapshot::Cache(&cache),
        };
        let what = if records.is_empty() { "taking the first checkpoint" } else { "taking a checkpoint" };
        let scanned = waiting.for_work(what, |progress| scan::scan(&request, &journal.objects, progress))?;
        if !scanned.unprotected.is_empty() {
            let names = listed(&scanned.unprotected, workspace);
            waiting
                .output
                .notice(&format!("undo does not cover what is ignored and large, or unreadable: {names}"));
        }

        // A hook or config that a killed or running jail wrote may still be there, so the new snapshot does
        // not count as vetted.
        let unsettled = records.last().filter(|last| last.is_task() && last.state != RecordState::Ended);
        let vetted = unsettled.map_or_else(|| vec![scanned.snapshot.clone()], |last| last.vetted.clone());
        let mut vetted = self.vetted.get_or_insert(vetted).clone();
        if had_nothing_pending && has_nothing_pending() && !vetted.contains(&scanned.snapshot) {
            vetted.push(scanned.snapshot.clone());
        }
        let title = RecordKind::Task(task.chars().take(MAX_TITLE_LETTERS).collect());
        let mut record = Record::new(title, scope, scanned.snapshot.clone(), scanned.snapshot, vetted);
        record.overlapped = records.iter().any(|other| journal.is_running(other));
        let running = journal.add(&mut record)?;
        self.running = Some((record, running, mark));
        Ok(())
    }

    /// Does nothing if no task is running.
    pub fn end(&mut self, pauses: &Pauses, waiting: &mut Waiting<'_>) -> Result<()> {
        let Some((mut record, _running, mark)) = self.running.take() else { return Ok(()) };
        let journal = &self.history.journal;
        let mut record_end = || {
            let _lock = journal.share(waiting)?;
            self.history.snapshot_end(&mut record, waiting)?;
            // The user's own changes to git's config stay, unless the task has changed it too.
            let configs = Vec::from_iter(
                record.scope.git_folders.iter().flat_map(|it| guard::paths_of(GuardedKind::Config, it, it)),
            );
            record.scope.unwritable.retain(|path| !configs.contains(path) || !mark.has_changed(path));
            // A file becomes masked when the user saves it. One that only came with its folder is the task's.
            let (was_unwritable, mut masked) =
                (&record.scope.unwritable, record.scope.masked(&self.history.masked));
            let gone = Vec::from_iter(
                was_unwritable.iter().filter(|it| !masked.contains(it)).map(|it| it.file_name()),
            );
            masked.retain(|it| {
                self.is_jailed && !was_unwritable.contains(it) && !gone.contains(&it.file_name())
            });
            record.scope.unwritable.extend(masked);
            record.saved_meanwhile = pauses.saved_in(&record, &journal.objects)?;
            record.overlapped |= journal.records()?.iter().any(|other| other.number > record.number);
            record.state = RecordState::Ended;
            journal.write(&mut record)
        };
        record_end().context("cannot record the task's end; the checkpoint from before it is kept")?;
        self.ended.extend((record.before != record.after).then_some(record.number));
        Ok(())
    }

    /// Call it after the jail has closed. The hooks and configs that are there now have passed the guard.
    pub fn close(self, waiting: &mut Waiting<'_>) -> Result<()> {
        let journal = &self.history.journal;
        let lock = journal.share(waiting)?;
        let mut records = journal.records()?;
        records.retain(|record| self.ended.contains(&record.number));
        if let Some(last) = records.last() {
            let settled = self.history.snapshot_like(&last.after, &last.scope, waiting)?;
            for mut record in records {
                record.vetted.push(settled.clone());
                journal.write(&mut record)?;
            }
        }
        drop(lock);
        if prune::is_due(journal, Retention::default())? {
            self.history.prune(Retention::default())?;
        }
        Ok(())
    }
}
