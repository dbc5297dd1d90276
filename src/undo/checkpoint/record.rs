//! What is stored about one task or undo.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::moves::Moves;
use super::objects::Objects;
use super::scope::Scope;
use super::tree::{self, Tree, TreeChange};
use super::{index, stored_path};

/// Format 1 has no pack, no partly listed folders and no [`Record::log`], and reads as it is.
pub const FORMAT: u32 = 2;
const MAX_NAMED_BUILD_CHANGES: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RecordKind {
    /// With the start of the task's text.
    Task(String),
    /// It took back these records. If one is an undo, this is a redo.
    Undo(Vec<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RecordState {
    /// It is running, or was killed.
    Open,
    Ended,
    /// It was killed, and `after` was taken when a later command noticed.
    EndedLate,
}

/// Whether a ledger says of each change that it is the task's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Authors {
    Known,
    #[default]
    PartlyKnown,
}

/// What a task changed in one build or dependency folder, which undo leaves as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildChanges {
    #[serde(with = "stored_path")]
    pub folder: PathBuf,
    #[serde(with = "stored_path::list")]
    pub first: Vec<PathBuf>,
    pub count: usize,
}

impl BuildChanges {
    pub fn starting_with(path: &Path, folder: &Path) -> Self {
        Self { folder: folder.into(), first: vec![path.into()], count: 1 }
    }

    pub fn add(&mut self, path: &Path) {
        self.first.extend((self.count < MAX_NAMED_BUILD_CHANGES).then(|| path.into()));
        self.count += 1;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    #[serde(skip)]
    pub number: u64,
    pub action: RecordKind,
    pub state: RecordState,
    /// In seconds since 1970.
    pub started: u64,
    pub scope: Scope,
    /// An open task has its checkpoint here, and one that has ended what it found.
    pub before: Tree,
    /// An undo sets this before it starts. For an open task it equals `before`.
    pub after: Tree,
    /// Snapshots in which every hook and git config was the user's, or had passed the guard.
    pub vetted: Vec<Tree>,
    pub added_bytes: u64,
    #[serde(default)]
    pub moves: Moves,
    /// The name of an open task's [log](super::authorship::TaskLog).
    #[serde(default)]
    pub log: Option<String>,
    #[serde(default)]
    pub authors: Authors,
    /// What somebody else changed after the task had, and before its end.
    #[serde(default, rename = "savedMeanwhile", with = "stored_path::list")]
    pub shared: Vec<PathBuf>,
    /// What the task or somebody else may have changed.
    #[serde(default, with = "stored_path::list")]
    pub unsure: Vec<PathBuf>,
    /// What somebody else changed between two changes of the task's, so that `before` holds some of its work.
    #[serde(default, with = "stored_path::list")]
    pub interleaved: Vec<PathBuf>,
    #[serde(default)]
    pub build_changes: Vec<BuildChanges>,
    /// An undo that could not write a file, or lacked an answer. Its tasks do not count as undone.
    #[serde(default)]
    pub is_partial: bool,
}

impl Record {
    pub fn new(action: RecordKind, scope: Scope, before: Tree, after: Tree, vetted: Vec<Tree>) -> Self {
        let (format, state, started) = (FORMAT, RecordState::Open, now());
        Self {
            format,
            number: 0,
            action,
            state,
            started,
            scope,
            before,
            after,
            vetted,
            added_bytes: 0,
            moves: Moves::default(),
            log: None,
            authors: Authors::Known,
            shared: Vec::new(),
            unsure: Vec::new(),
            interleaved: Vec::new(),
            build_changes: Vec::new(),
            is_partial: false,
        }
    }

    pub fn changes(&self, objects: &Objects) -> io::Result<Vec<TreeChange>> {
        tree::changes(Path::new(""), &self.before, &self.after, objects)
    }

    /// Whether it changed nothing, apart from the index times that `git status` rewrites.
    pub fn changed_nothing(&self, objects: &Objects) -> io::Result<bool> {
        for change in self.changes(objects)? {
            if !index::is_only_refreshed(&change.path, change.old.as_ref(), change.new.as_ref(), objects)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn is_task(&self) -> bool {
        matches!(self.action, RecordKind::Task(_))
    }
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// The numbers of the records that an undo, which has not been undone itself, took back.
pub fn undone(records: &[Record]) -> BTreeSet<u64> {
    let mut undone = BTreeSet::new();
    for record in records.iter().rev() {
        if let (RecordKind::Undo(numbers), false) =
            (&record.action, record.is_partial || undone.contains(&record.number))
        {
            undone.extend(numbers);
        }
    }
    undone
}

/// Latest first.
pub fn tasks_in_effect(records: &[Record]) -> impl Iterator<Item = &Record> {
    let undone = undone(records);
    records.iter().rev().filter(move |record| record.is_task() && !undone.contains(&record.number))
}
