//! Keeps the checkpoints within their age and size.

use std::collections::HashSet;
use std::time::Duration;
use std::{fs, io};

use anyhow::Result;

use super::journal::{self, Journal};
use super::objects::{ObjectId, Objects};
use super::tree::Tree;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Duration,
    pub records: usize,
    /// Beyond what the latest task needs.
    pub bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: 30 * DAY, records: 200, bytes: 2 << 30 }
    }
}

/// Pruning reads every snapshot, so it waits until it is likely to find something.
pub fn is_due(journal: &Journal, retention: Retention) -> Result<bool> {
    let note = journal.folder.join("pruned");
    let is_recent =
        note.metadata().and_then(|it| it.modified()).is_ok_and(|it| it.elapsed().is_ok_and(|it| it < DAY));
    let last_seen: u64 = fs::read_to_string(note).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
    let records = journal.records()?;
    let added: u64 = records.iter().filter(|it| it.number > last_seen).map(|it| it.added_bytes).sum();
    Ok(!is_recent
        || added > retention.bytes / 8
        || records.len() > retention.records + retention.records / 8
        || records
            .first()
            .is_some_and(|oldest| oldest.started + (retention.age + DAY).as_secs() < journal::now()))
}

/// Drops the oldest records, and then every object that no record needs. Does nothing while another
/// session uses the objects.
pub fn prune(journal: &Journal, retention: Retention) -> Result<()> {
    let Some(_lock) = journal.exclude_if_idle() else { return Ok(()) };
    let records = journal.records()?;
    let latest_task = records.iter().rfind(|record| record.is_task()).map_or(0, |task| task.number);
    let (mut needed, mut bytes, mut is_full) = (HashSet::new(), 0, false);
    for (position, record) in records.iter().rev().enumerate() {
        let is_running = journal.is_running(record);
        let is_latest = record.number >= latest_task;
        is_full |= record.started + retention.age.as_secs() < journal::now() || position >= retention.records;
        let mut more = HashSet::new();
        if is_running || is_latest || !is_full {
            let mut snapshots = [&record.before, &record.after].into_iter().chain(&record.vetted);
            let size = snapshots.try_fold(0, |size, snapshot| {
                io::Result::Ok(size + mark(snapshot, &needed, &mut more, &journal.objects)?)
            })?;
            bytes += if is_latest { 0 } else { size };
            is_full |= bytes > retention.bytes;
        }
        if is_running || is_latest || !is_full {
            needed.extend(more);
        } else {
            journal.remove(record.number)?;
        }
    }
    sweep(&journal.objects, &needed)?;
    Ok(fs::write(journal.folder.join("pruned"), records.last().map_or(0, |it| it.number).to_string())?)
}

/// Empties the checkpoints of a workspace in which nothing has run for too long, as it may be gone.
pub fn clear_if_abandoned(journal: &Journal, retention: Retention) -> Result<()> {
    let is_abandoned =
        || journal.last_used().is_some_and(|it| it.elapsed().is_ok_and(|age| age > retention.age));
    if is_abandoned()
        && let Some(_lock) = journal.exclude_if_idle().filter(|_| is_abandoned())
        && let records = journal.records()?
        && !records.iter().any(|record| journal.is_running(record))
    {
        records.iter().try_for_each(|record| journal.remove(record.number))?;
        fs::remove_dir_all(journal.objects.folder())?;
    }
    Ok(())
}

/// An object, and whether it was met as a folder's list: a file can have the same bytes as one.
type ObjectUse = (ObjectId, bool);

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
            bytes += entry.size;
            // A missing folder object must not keep everything else from being pruned.
            if entry.is_folder() && objects.path(entry.id).try_exists()? {
                bytes += objects.path(entry.id).metadata()?.len();
                bytes += mark(&Tree::within(Some(entry), objects)?, known, more, objects)?;
            }
        }
    }
    Ok(bytes)
}

fn sweep(objects: &Objects, needed: &HashSet<ObjectUse>) -> io::Result<()> {
    for group in objects.folder().read_dir().into_iter().flatten().flatten() {
        for file in group.path().read_dir()?.flatten() {
            let name = [group.file_name(), file.file_name()].map(|part| part.to_string_lossy().into_owned());
            let is_needed = |id| needed.contains(&(id, true)) || needed.contains(&(id, false));
            if !ObjectId::try_from(name.concat()).is_ok_and(is_needed) {
                fs::remove_file(file.path())?;
            }
        }
    }
    Ok(())
}
