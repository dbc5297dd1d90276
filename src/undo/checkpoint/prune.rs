//! Keeps the checkpoints within their age and size.

use std::collections::HashSet;
use std::time::Duration;
use std::{fs, io};

use anyhow::Result;

use super::authorship::TaskLog;
use super::journal::Journal;
use super::object_id::ObjectId;
use super::objects::Objects;
use super::record::{self, Record, RecordState};
use super::tree::Tree;
use crate::base::digest;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Has the number of the last record that pruning has seen.
const NOTE: &str = "pruned";

#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Duration,
    pub records: usize,
    /// Beyond what the last task that changed something needs.
    pub bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: 30 * DAY, records: 200, bytes: 2 << 30 }
    }
}

/// Pruning reads every snapshot, so it waits until it is likely to find something.
pub fn is_due(journal: &Journal, retention: Retention) -> Result<bool> {
    let last_seen = fs::read_to_string(journal.folder.join(NOTE)).ok().and_then(|text| text.parse().ok());
    let records = journal.records()?;
    let new = || records.iter().filter(|it| it.number > last_seen.unwrap_or(0));
    Ok(!was_pruned_within(journal, DAY)
        || new().map(|it| it.added_bytes).sum::<u64>() > retention.bytes / 8
        || new().count() > retention.records / 8)
}

/// Whether nothing has run in the journal's workspace for so long that it may be gone.
pub fn is_abandoned(journal: &Journal, retention: Retention) -> bool {
    journal.last_used().is_some_and(|it| it.elapsed().is_ok_and(|age| age > retention.age))
        && !was_pruned_within(journal, retention.age)
}

fn was_pruned_within(journal: &Journal, time: Duration) -> bool {
    let pruned = journal.folder.join(NOTE).metadata().and_then(|it| it.modified());
    pruned.is_ok_and(|it| it.elapsed().is_ok_and(|age| age < time))
}

/// Drops the oldest records of the journals that share this one's objects, and then every object that no record
/// needs. Does nothing while a session uses the objects.
pub fn prune(journal: &Journal, retention: Retention) -> Result<()> {
    let Some(_lock) = journal.exclude_from_objects() else { return Ok(()) };
    let (owner, mut needed) = (journal.owner_of_objects(), HashSet::new());
    for sharer in journal.all().filter(|other| other.owner_of_objects() == owner) {
        drop_records(&sharer, retention, &mut needed, &journal.objects)?;
    }
    Ok(journal.objects.retain(|id| needed.contains(&(id, true)) || needed.contains(&(id, false)))?)
}

/// An object, and whether it was met as a folder's list: a file can have the same bytes as one.
type ObjectUse = (ObjectId, bool);

/// Adds to `needed` what the remaining records need.
fn drop_records(
    journal: &Journal,
    retention: Retention,
    needed: &mut HashSet<ObjectUse>,
    objects: &Objects,
) -> Result<()> {
    let records = journal.records()?;
    let is_gone = |record: &Record| {
        let mut roots =
            record.scope.roots.iter().filter(|root| journal.folder.ends_with(digest::of_path(root)));
        record.started + retention.age.as_secs() < record::now() && roots.any(|root| !root.exists())
    };
    let is_workspace_gone = records.last().is_some_and(is_gone);
    // A task that cannot be read may have changed something.
    let has_changed =
        |it: &Record| it.state == RecordState::Open || !it.changed_nothing(objects).unwrap_or(false);
    let last_change =
        record::tasks_in_effect(&records).find(|task| has_changed(task)).map(|task| task.number);
    let last_task = records.iter().rfind(|record| record.is_task()).map_or(0, |task| task.number);
    let is_protected = |it: &&Record| {
        let is_later = it.number >= last_change.unwrap_or(last_task);
        !is_workspace_gone && is_later && (it.number == last_task || !it.is_task() || has_changed(it))
    };
    let (protected, others): (Vec<_>, Vec<_>) = records.iter().rev().partition(is_protected);

    let (mut bytes, mut is_full) = (0, is_workspace_gone);
    for (position, record) in protected.iter().chain(&others).enumerate() {
        let is_protected = position < protected.len();
        is_full |= !is_protected
            && (record.started + retention.age.as_secs() < record::now() || position >= retention.records);
        let mut more = HashSet::new();
        if !is_full {
            let saved =
                Tree::from_iter(journal.log_of(record).iter().map(TaskLog::read).flat_map(|log| log.saved));
            for snapshot in [&record.before, &record.after, &saved].into_iter().chain(&record.vetted) {
                bytes += mark(snapshot, needed, &mut more, objects)? * u64::from(!is_protected);
            }
            is_full = bytes > retention.bytes;
        }
        if is_full { journal.remove(record.number)? } else { needed.extend(more) }
    }
    journal.retain_logs(&journal.records()?);
    Ok(fs::write(journal.folder.join(NOTE), records.last().map_or(0, |it| it.number).to_string())?)
}

/// Adds to `more` what `tree` needs beyond `known`, and returns its size.
fn mark(
    tree: &Tree,
    known: &HashSet<ObjectUse>,
    more: &mut HashSet<ObjectUse>,
    objects: &Objects,
) -> io::Result<u64> {
    let mut bytes = 0;
    for entry in tree.entries() {
        let used = (entry.id, entry.is_folder());
        if !known.contains(&used) && more.insert(used) {
            let inner = match Tree::within(Some(entry), objects) {
                // A missing list must not keep everything else from being pruned.
                Err(error) if error.kind() == io::ErrorKind::InvalidData => continue,
                inner => inner?,
            };
            bytes += entry.size + mark(&inner, known, more, objects)?;
        }
    }
    Ok(bytes)
}
