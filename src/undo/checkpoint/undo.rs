//! Takes records back. An undo is a record too, written before the first file is touched: that is
//! how it can be undone, and finished after a kill.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::history::{History, numbered};
use super::kept::{KeptBecause, RevertMode};
use super::progress::Waiting;
use super::record::{self, Record, RecordKind, RecordState, tasks_in_effect};
use super::report::{Undone, ref_lines};
use super::restore::restore;
use super::revert::{Remainder, revert};
use super::scan::{EarlierSnapshot, ScanRequest};
use super::scope::{Scope, outermost};
use super::tree::{self, Tree};
use crate::base::path_names::listed;

const NOT_STARTED: &str = "nothing was taken back, because the present state cannot be saved first";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The latest task that changed something and has not been undone.
    LastTask,
    /// The latest undo of tasks.
    LastUndo,
    /// This record alone. With `force`, also where the user has changed something since.
    One { number: u64, force: bool },
    /// This task and every later one.
    BackTo(u64),
}

impl Target {
    fn mode(self, unsure: Unsure) -> RevertMode {
        match (self, unsure) {
            (Self::One { force: true, .. }, _) => RevertMode::Forced,
            (_, Unsure::TakeBack) => RevertMode::Confirmed,
            _ => RevertMode::Careful,
        }
    }
}

/// What to do with the changes of which it is not known whether they are the task's or the user's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsure {
    TakeBack,
    Keep,
    /// They are kept, and the task does not count as undone.
    Undecided,
}

impl History {
    /// The paths that the user must be asked about before `target` is undone. It changes nothing.
    pub fn unsure_paths(&self, target: Target, waiting: &mut Waiting<'_>) -> Result<Vec<PathBuf>> {
        let _lock = self.journal.share(waiting)?;
        let records = self.records_with_ends(waiting).context(NOT_STARTED)?;
        let is_settled = records.iter().all(|record| record.state != RecordState::Open);
        let chosen = if is_settled { self.choose(target, &records)?.0 } else { Vec::new() };
        if chosen.iter().all(|record| record.unsure.is_empty()) {
            return Ok(Vec::new());
        }
        let (_, remainder) = self.plan(&chosen, target.mode(Unsure::Keep), waiting)?;
        Ok(remainder
            .kept
            .into_iter()
            .filter(|(_, why)| *why == KeptBecause::Unsure)
            .map(|(path, _)| path)
            .collect())
    }

    pub fn undo(&self, target: Target, unsure: Unsure, waiting: &mut Waiting<'_>) -> Result<Undone> {
        let _lock = self.journal.exclude(waiting)?;
        if let Some(running) = self.journal.records()?.iter().find(|record| self.journal.is_running(record)) {
            bail!("task {} is still running in {}; stop it first", running.number, self.workspace.display());
        }
        let records = self.records_with_ends(waiting).context(NOT_STARTED)?;
        if let Some(killed) = records.last().filter(|last| last.state == RecordState::Open) {
            let finished = self.finish(killed.clone(), waiting)?;
            // Running the same command again only finishes the killed undo.
            let was_redo = finished
                .numbers
                .iter()
                .any(|number| numbered(&records, *number).is_ok_and(|it| !it.is_task()));
            if (target == Target::LastUndo) == was_redo {
                return Ok(finished);
            }
        }

        let (chosen, mut notes) = self.choose(target, &records)?;
        let (mut record, remainder) = self.plan(&chosen, target.mode(unsure), waiting)?;
        record.is_partial =
            unsure == Unsure::Undecided && remainder.kept.values().any(|why| *why == KeptBecause::Unsure);
        let _running = self.journal.add(&mut record).context(NOT_STARTED)?;
        let undone = self.carry_out(record.clone(), &record.before, &record.after, remainder)?;
        for task in &chosen {
            notes.extend(self.lasting_effects(task)?);
            notes.extend((!task.interleaved.is_empty()).then(|| {
                format!(
                    "you changed these between two changes of task {}, so they went back only to your version: {}",
                    task.number,
                    listed(&task.interleaved, &self.workspace)
                )
            }));
        }
        Ok(Undone { headings: chosen.iter().map(|record| heading(record)).collect(), notes, ..undone })
    }

    /// The record of the undo that takes `chosen` back. It changes nothing in the workspace.
    fn plan(
        &self,
        chosen: &[&Record],
        mode: RevertMode,
        waiting: &mut Waiting<'_>,
    ) -> Result<(Record, Remainder)> {
        let (scope, objects) = (joined(chosen), &self.journal.objects);
        let has_same_roots =
            chosen.iter().flat_map(|it| &it.scope.roots).all(|root| scope.roots.contains(root));
        ensure!(has_same_roots, "these tasks had folders that lie in each other; take them back one by one");
        let pattern = scope.roots.iter().filter_map(|root| chosen.iter().find_map(|it| it.after.get(root)));
        let pattern: Tree = pattern.cloned().collect();
        let mut plan = || {
            let changed = Self::changed_paths(chosen, objects)?;
            let now =
                self.snapshot(&self.request(&scope, EarlierSnapshot::Pattern(&pattern), &changed), waiting)?;
            let (mut wanted, mut remainder) = (now.clone(), Remainder::default());
            for record in chosen {
                wanted = revert(record, &wanted, mode, objects, &mut remainder)?;
            }
            let action = RecordKind::Undo(chosen.iter().map(|record| record.number).collect());
            let vetted = chosen.iter().flat_map(|record| record.vetted.clone()).collect();
            anyhow::Ok((Record::new(action, scope.clone(), now, wanted, vetted), remainder))
        };
        plan().context(NOT_STARTED)
    }

    fn finish(&self, record: Record, waiting: &mut Waiting<'_>) -> Result<Undone> {
        let (objects, draft_name) = (&self.journal.objects, draft_name(&record));
        let changed = Self::changed_paths(&[&record], objects)?;
        let request = self.request(&record.scope, EarlierSnapshot::Pattern(&record.before), &changed);
        let now = self.snapshot(&ScanRequest { unseen_name: Some(&draft_name), ..request }, waiting)?;
        let turned = Record { before: record.after.clone(), after: record.before.clone(), ..record.clone() };
        let mut remainder = Remainder::default();
        let wanted = revert(&turned, &now, RevertMode::Resumed, objects, &mut remainder)?;
        let headings = vec!["Finished an undo that had been cut short.".into()];
        Ok(Undone { headings, ..self.carry_out(record, &now, &wanted, remainder)? })
    }

    fn carry_out(
        &self,
        mut record: Record,
        now: &Tree,
        wanted: &Tree,
        Remainder { mut kept, pending_renames }: Remainder,
    ) -> Result<Undone> {
        let objects = &self.journal.objects;
        let mut changes = tree::changes(Path::new(""), now, wanted, objects)?;
        let restored = restore(now, wanted, &draft_name(&record), objects);
        let failed: HashSet<&Path> = restored.failed.iter().map(|(path, _)| path.as_path()).collect();
        changes.retain(|change| !change.path.ancestors().any(|path| failed.contains(path)));
        for pending in pending_renames {
            if pending.apply(&mut record.after, &mut kept, objects)? {
                record.moves.renamed.push(pending.rename);
            }
        }
        let is_undecided = record.is_partial;
        (record.state, record.is_partial) = (RecordState::Ended, is_undecided || !failed.is_empty());
        self.journal.write(&mut record).context("the undo was cut short; run it again to finish it")?;
        let numbers = match record.action {
            RecordKind::Undo(numbers) => numbers,
            RecordKind::Task(_) => Vec::new(),
        };
        Ok(Undone {
            numbers,
            kept,
            headings: Vec::new(),
            notes: Vec::new(),
            is_undecided,
            refs: ref_lines(&changes, [now, wanted], &self.workspace, objects)?,
            renamed: record.moves.renamed,
            uncovered: if changes.is_empty() { self.uncovered(now)? } else { String::new() },
            changes,
            restored,
            workspace: self.workspace.clone(),
        })
    }

    /// Latest first, with notes on the tasks that were passed over.
    fn choose<'r>(&self, target: Target, records: &'r [Record]) -> Result<(Vec<&'r Record>, Vec<String>)> {
        let chosen = match target {
            Target::LastTask => return self.last_task(records).map(|(task, notes)| (vec![task], notes)),
            Target::LastUndo => {
                let undone = record::undone(records);
                let is_task = |number: &u64| numbered(records, *number).map_or(true, Record::is_task);
                let is_undo_of_tasks = |record: &&Record| matches!(&record.action, RecordKind::Undo(it) if it.iter().all(is_task));
                let mut undos = records.iter().rev().filter(is_undo_of_tasks);
                vec![
                    undos
                        .find(|undo| !undone.contains(&undo.number))
                        .context("there is no undo to take back")?,
                ]
            }
            Target::One { number, .. } => vec![numbered(records, number)?],
            Target::BackTo(number) => {
                ensure!(numbered(records, number)?.is_task(), "{number} is an undo, not a task");
                let tasks: Vec<_> = tasks_in_effect(records).filter(|task| task.number >= number).collect();
                ensure!(!tasks.is_empty(), "task {number} and every later one have been undone");
                tasks
            }
        };
        Ok((chosen, Vec::new()))
    }
}

fn joined(records: &[&Record]) -> Scope {
    let all =
        |list: fn(&Scope) -> &Vec<PathBuf>| records.iter().flat_map(|it| list(&it.scope).clone()).collect();
    Scope {
        roots: outermost(all(|scope| &scope.roots)),
        skipped: outermost(all(|scope| &scope.skipped)),
        secret: outermost(all(|scope| &scope.secret)),
        guarded: BTreeSet::from_iter(records.iter().flat_map(|it| it.scope.guarded.clone()))
            .into_iter()
            .collect(),
        ..Scope::default()
    }
}

/// The temporary name for restored files. It derives from a hash over inodes and times, so no jail can have
/// predicted it and put something there.
fn draft_name(record: &Record) -> OsString {
    let id = record.before.entries().first().map(|root| root.id).unwrap_or_default();
    format!(".autohand-undo-{:.16}", id.to_string()).into()
}

fn heading(record: &Record) -> String {
    match &record.action {
        RecordKind::Task(title) => {
            format!("Took back task {}: {:.70}", record.number, title.lines().next().unwrap_or_default())
        }
        RecordKind::Undo(_) => format!("Took back undo {}.", record.number),
    }
}
