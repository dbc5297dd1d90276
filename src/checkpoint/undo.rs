//! Takes records back. An undo is a record too, written before the first file is touched: that is
//! how it can be undone, and finished after a kill.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::history::{History, doubts, numbered, tasks_in_effect};
use super::journal::{self, Action, Record, State};
use super::patch::{listed, named};
use super::progress::Waiting;
use super::restore::{Restored, restore};
use super::revert::{Kept, Manner, revert};
use super::scan::{self, Earlier, Request};
use super::scope::{Scope, outermost};
use super::tree::{self, Change, Entry, Tree};

const MAX_LINES_OF_A_KIND: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The latest task that has not been undone.
    LastTask,
    /// The latest undo of tasks.
    LastUndo,
    /// This record alone. With `force`, also where the user has changed something since.
    One { number: u64, force: bool },
    /// This task and every later one.
    BackTo(u64),
}

pub struct Undone {
    /// The records that were taken back, latest first.
    pub numbers: Vec<u64>,
    pub kept: BTreeMap<PathBuf, Kept>,
    headings: Vec<String>,
    doubts: Vec<String>,
    changes: Vec<Change>,
    restored: Restored,
    workspace: PathBuf,
}

impl History {
    pub fn undo(&self, target: Target, waiting: &mut Waiting<'_>) -> Result<Undone> {
        let _lock = self.journal.exclude(waiting)?;
        if let Some(running) = self.journal.records()?.iter().find(|record| self.journal.is_running(record)) {
            bail!("task {} is still running in {}; stop it first", running.number, self.workspace.display());
        }
        let records = self.records_with_ends(waiting)?;
        if let Some(killed) = records.last().filter(|last| last.state == State::Open) {
            let finished = self.finish(killed.clone(), waiting)?;
            // The same command again is how the user asks for the rest of it.
            let was_redo = finished
                .numbers
                .iter()
                .any(|number| numbered(&records, *number).is_ok_and(|it| !it.is_task()));
            if (target == Target::LastUndo) == was_redo {
                return Ok(finished);
            }
        }

        let chosen = choose(target, &records)?;
        let manner =
            if matches!(target, Target::One { force: true, .. }) { Manner::Forced } else { Manner::Careful };
        let scope = joined(&chosen);
        let has_same_roots =
            chosen.iter().flat_map(|it| &it.scope.roots).all(|root| scope.roots.contains(root));
        ensure!(has_same_roots, "these tasks had folders that lie in each other; take them back one by one");
        let pattern = scope.roots.iter().filter_map(|root| chosen.iter().find_map(|it| it.after.get(root)));
        let now = self.snapshot_like(&pattern.cloned().collect(), &scope, waiting)?;
        let (mut wanted, mut kept) = (now.clone(), BTreeMap::new());
        for record in &chosen {
            wanted = revert(record, &wanted, manner, &self.journal.objects, &mut kept)?;
        }

        let action = Action::Undo(chosen.iter().map(|record| record.number).collect());
        let vetted = chosen.iter().flat_map(|record| record.vetted.clone()).collect();
        let mut record = Record::new(action, scope, now.clone(), wanted.clone(), vetted);
        let _running = self.journal.add(&mut record)?;
        Ok(Undone {
            headings: chosen.iter().map(|record| heading(record)).collect(),
            doubts: chosen.iter().flat_map(|record| doubts(record)).collect(),
            ..self.carry_out(record, &now, &wanted, kept)?
        })
    }

    fn finish(&self, record: Record, waiting: &mut Waiting<'_>) -> Result<Undone> {
        let (objects, draft_name) = (&self.journal.objects, draft_name(&record));
        let Scope { roots, skipped, .. } = &record.scope;
        let earlier = Earlier::Pattern(&record.before);
        let request =
            Request { roots, workspace: &self.workspace, skipped, unseen_name: Some(&draft_name), earlier };
        let now =
            waiting.for_work("saving what has changed", |it| scan::scan(&request, objects, it))?.snapshot;
        let turned = Record { before: record.after.clone(), after: record.before.clone(), ..record.clone() };
        let mut kept = BTreeMap::new();
        let wanted = revert(&turned, &now, Manner::Resumed, objects, &mut kept)?;
        let headings = vec!["Finished an undo that had been cut short.".into()];
        Ok(Undone { headings, ..self.carry_out(record, &now, &wanted, kept)? })
    }

    fn carry_out(
        &self,
        mut record: Record,
        now: &Tree,
        wanted: &Tree,
        kept: BTreeMap<PathBuf, Kept>,
    ) -> Result<Undone> {
        let objects = &self.journal.objects;
        let mut changes = tree::changes(Path::new(""), now, wanted, objects)?;
        let restored = restore(now, wanted, &draft_name(&record), objects);
        changes.retain(|change| !restored.failed.iter().any(|(failed, _)| change.path.starts_with(failed)));
        record.state = State::Ended;
        self.journal.write(&mut record)?;
        let numbers = match record.action {
            Action::Undo(numbers) => numbers,
            Action::Task(_) => Vec::new(),
        };
        let workspace = self.workspace.clone();
        Ok(Undone { numbers, kept, headings: Vec::new(), doubts: Vec::new(), changes, restored, workspace })
    }
}

/// Latest first.
fn choose(target: Target, records: &[Record]) -> Result<Vec<&Record>> {
    Ok(match target {
        Target::LastTask => vec![tasks_in_effect(records).next().context("every task here has been undone")?],
        Target::LastUndo => {
            let undone = journal::undone(records);
            let is_task = |number: &u64| numbered(records, *number).map_or(true, Record::is_task);
            let is_undo_of_tasks =
                |record: &&Record| matches!(&record.action, Action::Undo(it) if it.iter().all(is_task));
            let mut undos = records.iter().rev().filter(is_undo_of_tasks);
            vec![undos.find(|undo| !undone.contains(&undo.number)).context("there is no undo to take back")?]
        }
        Target::One { number, .. } => vec![numbered(records, number)?],
        Target::BackTo(number) => {
            ensure!(numbered(records, number)?.is_task(), "{number} is an undo, not a task");
            let tasks: Vec<_> = tasks_in_effect(records).filter(|task| task.number >= number).collect();
            ensure!(!tasks.is_empty(), "task {number} and every later one have been undone");
            tasks
        }
    })
}

fn joined(records: &[&Record]) -> Scope {
    let all =
        |list: fn(&Scope) -> &Vec<PathBuf>| records.iter().flat_map(|it| list(&it.scope).clone()).collect();
    Scope {
        roots: outermost(all(|scope| &scope.roots)),
        skipped: outermost(all(|scope| &scope.skipped)),
        secret: outermost(all(|scope| &scope.secret)),
        ..Scope::default()
    }
}

/// It holds the hashes of stamps, so no jail can have foreseen it and put something there.
fn draft_name(record: &Record) -> OsString {
    let id = record.before.entries().first().map(|root| root.id).unwrap_or_default();
    format!(".autohand-undo-{:.16}", id.to_string()).into()
}

fn heading(record: &Record) -> String {
    match &record.action {
        Action::Task(title) => {
            format!("Took back task {}: {:.70}", record.number, title.lines().next().unwrap_or_default())
        }
        Action::Undo(_) => format!("Took back undo {}.", record.number),
    }
}

impl Undone {
    pub fn is_whole(&self) -> bool {
        self.restored.failed.is_empty()
    }

    /// For the user. It holds names that a command chose, so it must be made inert.
    pub fn report(&self) -> String {
        let name = |path: &Path| named(path, &self.workspace);
        let git_folder = |path: &Path| {
            path.ancestors().find(|it| it.file_name() == Some(OsStr::new(".git"))).map(PathBuf::from)
        };
        let repositories =
            outermost(self.changes.iter().filter_map(|change| git_folder(&change.path)).collect());
        let is_told = |it: &&Change| git_folder(&it.path).is_none() && !it.sides().all(Entry::is_folder);
        let verb = |change: &Change| if change.new.is_some() { "restored" } else { "removed " };
        let changed =
            self.changes.iter().filter(is_told).map(|it| format!("  {} {}", verb(it), name(&it.path)));

        let mut lines = self.headings.clone();
        lines.extend(first_few(changed));
        lines.extend(
            (!repositories.is_empty())
                .then(|| format!("  restored {}", listed(&repositories, &self.workspace))),
        );
        lines.extend(self.changes.is_empty().then(|| "  no file was changed".into()));
        lines.extend(self.kept.iter().map(|(path, why)| {
            let verb = if *why == Kept::NotSaved { "lost" } else { "kept" };
            format!("  {verb}     {}: {}", name(path), why.explain())
        }));
        let moved = self.restored.moved_aside.iter();
        lines.extend(
            moved.map(|(from, to)| format!("  moved    {} to {}: it was in the way", name(from), name(to))),
        );
        lines.extend(first_few(
            self.restored.failed.iter().map(|(path, error)| format!("  FAILED   {}: {error}", name(path))),
        ));
        lines.extend(self.doubts.iter().map(|doubt| format!("Note: {doubt}.")));
        for number in &self.numbers {
            if !self.is_whole() {
                lines.push(format!("`autohand undo {number}` tries again."));
            } else if self.kept.values().any(Kept::yields_to_force) {
                lines.push(format!("`autohand undo --force {number}` takes back what was kept, too."));
            }
        }
        lines.join("\n") + "\n"
    }
}

impl Kept {
    fn explain(&self) -> String {
        match self {
            Self::ChangedSince => "you have changed it since".into(),
            Self::NotTheTasks => "the jail cannot write it, so the change is yours".into(),
            Self::RepositoryMovedOn => "you have committed or switched branches since".into(),
            Self::OtherWorktree => "it is in use in another worktree".into(),
            Self::NotCovered => "it is new, and checkpoints do not cover it".into(),
            Self::NotSaved => {
                "it was removed or replaced, and cannot come back: checkpoints do not cover it".into()
            }
            Self::Occupied => "it is a folder now, and not all in it can be taken back".into(),
            Self::Unvetted(saved) => format!(
                "git or autohand would act on the saved version, and a jail may have written that. Read it first: {}",
                saved.display()
            ),
        }
    }

    fn yields_to_force(&self) -> bool {
        !matches!(self, Self::NotCovered | Self::NotSaved | Self::Unvetted(_))
    }
}

fn first_few(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut few: Vec<String> = lines.by_ref().take(MAX_LINES_OF_A_KIND).collect();
    few.extend(Some(lines.count()).filter(|more| *more > 0).map(|more| format!("  and {more} more")));
    few
}
