//! One workspace's records of tasks and undos, and the locks that let sessions share them.
//!
//! ```text
//! lock          shared while objects are added or read, exclusive for undo and pruning
//! records/N     a record, in JSON
//! running/N     locked for as long as task N runs
//! objects/
//! ```

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::moves::Moves;
use super::objects::Objects;
use super::progress::Waiting;
use super::scope::Scope;
use super::stored_path;
use super::tree::Tree;
use crate::base::files::create_private;
use crate::base::stop::TICK;

const FORMAT: u32 = 1;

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
    /// Whether another task ran in the workspace at the same time.
    pub overlapped: bool,
    pub scope: Scope,
    pub before: Tree,
    /// An undo sets this before it starts. For an open task it equals `before`.
    pub after: Tree,
    /// Snapshots in which every hook and git config was the user's, or had passed the guard.
    pub vetted: Vec<Tree>,
    pub added_bytes: u64,
    #[serde(default)]
    pub moves: Moves,
    /// The changed files that were last written while the task could write nothing.
    #[serde(default, with = "stored_path::list")]
    pub saved_meanwhile: Vec<PathBuf>,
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
            overlapped: false,
            scope,
            before,
            after,
            vetted,
            added_bytes: 0,
            moves: Moves::default(),
            saved_meanwhile: Vec::new(),
        }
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
        if let (RecordKind::Undo(numbers), false) = (&record.action, undone.contains(&record.number)) {
            undone.extend(numbers);
        }
    }
    undone
}

/// Held until it is dropped, or its process dies.
pub struct Lock(#[expect(dead_code, reason = "closing it is what unlocks")] File);

pub struct Journal {
    pub folder: PathBuf,
    pub objects: Objects,
}

impl Journal {
    pub fn at(folder: PathBuf) -> Self {
        Self { objects: Objects::new(folder.join("objects")), folder }
    }

    pub fn share(&self, waiting: &Waiting<'_>) -> Result<Lock> {
        self.wait_for(File::try_lock_shared, waiting)
    }

    pub fn exclude(&self, waiting: &Waiting<'_>) -> Result<Lock> {
        self.wait_for(File::try_lock, waiting)
    }

    pub fn exclude_if_idle(&self) -> Option<Lock> {
        self.lock_file().ok().filter(|file| file.try_lock().is_ok()).map(Lock)
    }

    fn wait_for(&self, lock: fn(&File) -> Result<(), TryLockError>, waiting: &Waiting<'_>) -> Result<Lock> {
        let file = self.lock_file().with_context(|| format!("cannot write in {}", self.folder.display()))?;
        // Without locks, as on some network file systems, nothing is ever pruned, so sharing is safe.
        while let Err(TryLockError::WouldBlock) = lock(&file) {
            waiting.check()?;
            std::thread::sleep(TICK);
        }
        Ok(Lock(file))
    }

    fn lock_file(&self) -> io::Result<File> {
        ["records", "running"].iter().try_for_each(|name| create_private(&self.folder.join(name)))?;
        File::options().read(true).append(true).create(true).open(self.folder.join("lock"))
    }

    /// Oldest first.
    pub fn records(&self) -> Result<Vec<Record>> {
        self.numbers("records").into_iter().map(|number| self.read(number)).collect()
    }

    pub fn read(&self, number: u64) -> Result<Record> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let file = self.file("records", number);
        let read = || {
            let json = fs::read(&file)?;
            let Header { format } = serde_json::from_slice(&json)?;
            ensure!(format == FORMAT, "it has format {format}, which needs a later autohand");
            Ok(Record { number, ..serde_json::from_slice(&json)? })
        };
        read().with_context(|| {
            format!("cannot read the checkpoint {} (delete it to go on without it)", file.display())
        })
    }

    /// Gives the record its number. It counts as running until the lock is dropped.
    pub fn add(&self, record: &mut Record) -> Result<Lock> {
        let last =
            ["records", "running"].into_iter().filter_map(|folder| self.numbers(folder).pop_last()).max();
        record.number = last.unwrap_or(0);
        let running = loop {
            record.number += 1;
            match File::create_new(self.file("running", record.number)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => break created?,
            }
        };
        let _ = running.lock();
        self.write(record).map(|()| Lock(running))
    }

    pub fn write(&self, record: &mut Record) -> Result<()> {
        record.added_bytes += self.objects.take_added_bytes();
        let file = self.file("records", record.number);
        let write = || {
            let mut new = NamedTempFile::new_in(self.folder.join("records"))?;
            new.write_all(&serde_json::to_vec(record)?)?;
            // A record that a power cut left empty would keep every later task from starting.
            rustix::fs::fsync(new.as_file())?;
            anyhow::Ok(new.persist(&file).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }

    pub fn remove(&self, number: u64) -> io::Result<()> {
        let _ = fs::remove_file(self.file("running", number));
        fs::remove_file(self.file("records", number))
    }

    pub fn is_running(&self, record: &Record) -> bool {
        let is_locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        record.state == RecordState::Open
            && File::open(self.file("running", record.number)).is_ok_and(is_locked)
    }

    /// When a record was last written, if there is any.
    pub fn last_used(&self) -> Option<SystemTime> {
        self.file("records", self.numbers("records").pop_last()?).metadata().ok()?.modified().ok()
    }

    fn numbers(&self, folder: &str) -> BTreeSet<u64> {
        let entries = self.folder.join(folder).read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    fn file(&self, folder: impl AsRef<Path>, number: u64) -> PathBuf {
        self.folder.join(folder).join(number.to_string())
    }
}
