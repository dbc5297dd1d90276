//! Records the tasks of one session.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result};
use autohand_sandbox::Backend;

use super::authorship::Saver;
use super::change_list::ChangeList;
use super::history::History;
use super::journal::Lock;
use super::patch::Style;
use super::progress::{Waiting, WorkProgress};
use super::prune::{self, Retention};
use super::record::{Record, RecordKind, RecordState};
use super::scan::{self, EarlierSnapshot};
use super::scope::{Scope, outermost};
use super::selection::Selection;
use super::tree::{LeftOut, Tree};
use crate::base::host::Host;
use crate::base::path_names::listed;
use crate::base::resolve::ResolvedPath;
use crate::base::stop::{Stop, Stopped};
use crate::broker::store::Store;
use crate::broker::{Broker, ChangeLog, Enforcement, JailSpec, SessionJails};

const MAX_TITLE_LETTERS: usize = 200;

pub struct Recorder {
    history: Arc<History>,
    scope: Scope,
    /// The vetted snapshots. Set at the first checkpoint, which is taken before the jail has run anything.
    vetted: Option<Vec<Tree>>,
    /// The folder in which each running jail lists the hooks and configs that the guard has yet to settle.
    /// `None` if no supervisor vets each change.
    pending: Option<PathBuf>,
    running: Option<RunningTask>,
    /// The tasks that have ended, and changed something.
    ended: Vec<u64>,
    /// Those, and the tasks that changed only build folders.
    recorded: Vec<u64>,
}

struct RunningTask {
    jails: SessionJails,
    checkpoint: Checkpoint,
    /// What the jails save has no record until the task's end.
    _objects: Lock,
}

enum Checkpoint {
    Underway { what: &'static str, progress: Arc<WorkProgress>, result: Receiver<Result<Taken>> },
    Taken(Box<Taken>),
}

struct Taken {
    record: Record,
    /// How many of the record's vetted snapshots count for the session's later tasks too.
    first_vetted: usize,
    /// What is left out and may be the user's work.
    unprotected: Vec<PathBuf>,
    _running: Lock,
}

/// All that a checkpoint's thread needs.
struct CheckpointWork {
    history: Arc<History>,
    /// With no snapshots yet.
    record: Record,
    cache: Tree,
    vetted: Option<Vec<Tree>>,
    pending: Option<PathBuf>,
    saves_large_files: bool,
    _lock: Lock,
}

impl Recorder {
    /// Call it before the jail starts, while the paths in `spec` still lead where the user meant.
    pub fn new(spec: &JailSpec) -> Result<Self> {
        let store = Store::for_jail(spec)?;
        let is_supervised = Backend::NATIVE.iter().all(|backend| backend.has_supervisor());
        let is_vetted = is_supervised && spec.enforcement() == Enforcement::Required;
        Ok(Self {
            pending: is_vetted.then(|| store.pending()),
            history: History::of(&store, &spec.workspace().root).into(),
            scope: Scope::of(spec, &store)?,
            vetted: None,
            running: None,
            ended: Vec::new(),
            recorded: Vec::new(),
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

    /// Starts the checkpoint, which goes on while the model thinks. If this fails, the task must not start.
    pub fn begin(&mut self, task: &str, broker: &Broker, waiting: &mut Waiting<'_>) -> Result<()> {
        self.end(waiting)?;
        self.start_checkpoint(task, broker, waiting).map_err(|error| self.give_up(error))
    }

    fn start_checkpoint(&mut self, task: &str, broker: &Broker, waiting: &mut Waiting<'_>) -> Result<()> {
        let History { journal, masked, .. } = &*self.history;
        self.history.share_store_of(self.scope.git_folders.last())?;
        let (lock, _objects) = (journal.share(waiting)?, journal.use_objects(waiting)?);
        let records = self.history.records_with_ends(waiting)?;
        let mut scope = self.scope.clone();
        let masked = scope.masked(masked);
        scope.unwritable.extend(masked.iter().filter(|_| broker.backend().is_some()).cloned());
        scope.keep_secret(masked);

        let latest = |root| records.iter().rev().find_map(|record| record.after.get(root)).cloned();
        let cache = scope.roots.iter().filter_map(latest).collect();
        // A hook or config that a killed or running jail wrote may still be there, so the new snapshot does
        // not count as vetted.
        let unsettled = records.last().filter(|last| last.is_task() && last.state != RecordState::Ended);
        let vetted = self.vetted.clone().or_else(|| unsettled.map(|last| last.vetted.clone()));
        let title = RecordKind::Task(task.chars().take(MAX_TITLE_LETTERS).collect());
        let mut record = Record::new(title, scope, Tree::default(), Tree::default(), Vec::new());
        let (name, log) = journal.new_log()?;
        record.log = Some(name);

        let saves_large_files = broker.backend().is_some_and(Backend::has_supervisor);
        let saver = Arc::new(Saver::new(
            log,
            Arc::clone(&journal.objects),
            waiting.stop.map_or_else(Stop::default, Stop::clone),
        ));
        if !saves_large_files {
            saver.note_unsupervised();
        }
        let (history, pending) = (Arc::clone(&self.history), self.pending.clone());
        let work = CheckpointWork { history, record, cache, vetted, pending, saves_large_files, _lock: lock };
        let (progress, (done, result)) = (Arc::new(WorkProgress::default()), mpsc::channel());
        let (jails, its_progress, its_saver) =
            (broker.session().clone(), Arc::clone(&progress), Arc::clone(&saver));
        // The tracking comes first, so that the scan can meet no change that the ledger lacks.
        jails.start_tracking(Arc::clone(&saver) as Arc<dyn ChangeLog>);
        let take = move || {
            let taken = work.run(&its_progress);
            its_saver.set_checkpoint(taken.as_ref().ok().map(|taken| taken.record.before.clone()));
            drop((its_saver, done.send(taken)));
        };
        let what = if records.is_empty() { "taking the first checkpoint" } else { "taking a checkpoint" };
        self.running = Some(RunningTask {
            jails,
            checkpoint: Checkpoint::Underway { what, progress, result },
            _objects,
        });
        Ok(std::thread::Builder::new().spawn(take).map(drop).inspect_err(|_| saver.set_checkpoint(None))?)
    }

    /// If this fails, no tool may run.
    pub fn await_checkpoint(&mut self, waiting: &mut Waiting<'_>) -> Result<()> {
        let Some(RunningTask { checkpoint, .. }) = &mut self.running else { return Ok(()) };
        let Checkpoint::Underway { what, progress, result } = checkpoint else { return Ok(()) };
        let taken = match waiting.for_result(what, progress, result) {
            Ok(taken) => taken,
            // The thread has been told to stop, and may have finished all the same.
            Err(error) => match result.recv() {
                Ok(Ok(taken)) => taken,
                _ => return Err(self.give_up(error)),
            },
        };
        if !taken.unprotected.is_empty() {
            let names = listed(&taken.unprotected, &self.history.workspace);
            let kind = if self.pending.is_some() { "unreadable" } else { "ignored and large, or unreadable" };
            waiting.output.notice(&format!("undo does not cover what is {kind}: {names}"));
        }
        self.vetted.get_or_insert_with(|| taken.record.vetted[..taken.first_vetted].to_vec());
        *checkpoint = Checkpoint::Taken(taken.into());
        Ok(())
    }

    fn give_up(&mut self, error: anyhow::Error) -> anyhow::Error {
        self.running.take().into_iter().for_each(|task| task.jails.stop_tracking());
        // Half a checkpoint is of no use, and may be what has filled the disk.
        let _ = self.history.prune(Retention::default());
        if error.is::<Stopped>() {
            return error;
        }
        error.context(format!(
            "no checkpoint, so the task was not started. If the disk is full, make room for {}, or have git \
             ignore what is large",
            self.history.journal.folder.display()
        ))
    }

    /// Does nothing if no task is running.
    pub fn end(&mut self, waiting: &mut Waiting<'_>) -> Result<()> {
        self.await_checkpoint(waiting)?;
        let Some(RunningTask { jails, checkpoint: Checkpoint::Taken(mut taken), _objects }) =
            self.running.take()
        else {
            return Ok(());
        };
        jails.stop_tracking();
        let (journal, record) = (&self.history.journal, &mut taken.record);
        let mut record_end = || {
            let _lock = journal.share(waiting)?;
            self.history.complete(record, waiting)?;
            journal.write_ended(record, RecordState::Ended)
        };
        record_end().context("cannot record the task's end; the checkpoint from before it is kept")?;
        self.recorded.extend(
            (record.before != record.after || !record.build_changes.is_empty()).then_some(record.number),
        );
        self.ended.extend((record.before != record.after).then_some(record.number));
        Ok(())
    }

    /// The running task's changes so far, or else those of the last task that had some.
    pub fn readable_changes(
        &mut self,
        host: &Host,
        waiting: &mut Waiting<'_>,
    ) -> Result<(Vec<File>, ChangeList)> {
        self.await_checkpoint(waiting)?;
        let running = self.running.as_ref().and_then(|task| match &task.checkpoint {
            Checkpoint::Taken(taken) => Some(taken.record.number),
            Checkpoint::Underway { .. } => None,
        });
        let (mut patches, mut list) = (Vec::new(), ChangeList::default());
        if let Some(number) = running.or(self.ended.last().copied()) {
            let changes = self.history.changes(Some(number), waiting)?;
            list.add(&changes.difference.shown, &self.history.workspace);
            patches = changes
                .folders
                .iter()
                .map(|it| changes.write(host, it, Style::Readable))
                .collect::<Result<_>>()?;
        }
        Ok((patches, list))
    }

    /// Of all the tasks that have ended.
    pub fn list_changes(&self, waiting: &mut Waiting<'_>) -> Result<ChangeList> {
        let mut list = ChangeList::default();
        for number in &self.recorded {
            let changes =
                self.history.changes(Some(*number), waiting).context("cannot list the changed files")?;
            list.add(&changes.difference.shown, &self.history.workspace);
            list.notes.extend(changes.notes);
        }
        Ok(list)
    }

    /// Call it after the jail has closed. The hooks and configs that are there now have passed the guard.
    pub fn close(self, waiting: &mut Waiting<'_>) -> Result<()> {
        let journal = &self.history.journal;
        let lock = journal.share(waiting)?;
        let mut records = journal.records()?;
        records.retain(|record| self.ended.contains(&record.number));
        if let Some(last) = records.last() {
            let changed = History::changed_paths(&Vec::from_iter(&records), &journal.objects)?;
            let request = self.history.request(&last.scope, EarlierSnapshot::Base(&last.after), &changed);
            let settled = self.history.snapshot(&request, waiting)?;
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

impl CheckpointWork {
    fn run(self, progress: &WorkProgress) -> Result<Taken> {
        let (History { journal, .. }, mut record) = (&*self.history, self.record);
        let has_nothing_pending = || {
            self.pending
                .as_ref()
                .is_some_and(|it| it.read_dir().map_or(true, |mut runs| runs.next().is_none()))
        };
        let (had_nothing_pending, nothing) = (has_nothing_pending(), Selection::default());
        let request = self.history.request(&record.scope, EarlierSnapshot::Cache(&self.cache), &nothing);
        let scanned = scan::scan(&request, &journal.objects, progress)?;

        record.vetted = self.vetted.unwrap_or_else(|| vec![scanned.snapshot.clone()]);
        let first_vetted = record.vetted.len();
        if had_nothing_pending && has_nothing_pending() && !record.vetted.contains(&scanned.snapshot) {
            record.vetted.push(scanned.snapshot.clone());
        }
        (record.before, record.after) = (scanned.snapshot.clone(), scanned.snapshot);
        let is_unprotected =
            |(_, why): &(PathBuf, LeftOut)| *why != LeftOut::Large || !self.saves_large_files;
        let unprotected =
            scanned.unprotected.into_iter().filter(is_unprotected).map(|(path, _)| path).collect();
        Ok(Taken { _running: journal.add(&mut record)?, record, first_vetted, unprotected })
    }
}
