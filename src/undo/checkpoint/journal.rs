//! One workspace's records of tasks and undos, and the locks that let sessions share them.
//!
//! ```text
//! lock           shared while records are added or read, exclusive for undo
//! records/N      a record, in JSON
//! running/N      locked for as long as task N runs
//! logs/NAME/     an open task's log
//! objects/       in a linked worktree, a symlink to the main checkout's
//! objects.lock   beside the real `objects`: shared while they are in use, exclusive for pruning
//! ```

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::authorship::TaskLog;
use super::objects::Objects;
use super::progress::Waiting;
use super::record::{FORMAT, Record, RecordState};
use crate::base::files::{self, create_private};
use crate::base::stop::TICK;

const OBJECTS: &str = "objects";

/// Held until it is dropped, or its process dies.
#[expect(dead_code, reason = "closing a file is what unlocks it")]
pub struct Lock {
    own: Option<File>,
    objects: Option<Arc<File>>,
}

pub struct Journal {
    pub folder: PathBuf,
    pub objects: Arc<Objects>,
    /// While it is held, nothing is pruned, so what `objects` knows stays true.
    objects_lock: Mutex<Weak<File>>,
}

impl Journal {
    pub fn at(folder: PathBuf) -> Self {
        Self { objects: Objects::new(folder.join(OBJECTS)).into(), folder, objects_lock: Mutex::default() }
    }

    /// Has no effect if this journal has objects already.
    pub fn share_objects_of(&self, other: &Self) -> io::Result<()> {
        create_private(&self.folder)?;
        let target = Path::new("..").join(other.folder.file_name().unwrap_or_default()).join(OBJECTS);
        match std::os::unix::fs::symlink(target, self.objects.folder()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    }

    /// The folder of the journal whose objects this one uses.
    pub fn owner_of_objects(&self) -> PathBuf {
        let owner = |link: PathBuf| Some(self.folder.with_file_name(link.parent()?.file_name()?));
        self.objects.folder().read_link().ok().and_then(owner).unwrap_or_else(|| self.folder.clone())
    }

    /// The journals of all workspaces, this one included.
    pub fn all(&self) -> impl Iterator<Item = Self> + use<> {
        self.folder
            .with_file_name("")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| Self::at(it.path()))
    }

    pub fn share(&self, waiting: &Waiting<'_>) -> Result<Lock> {
        self.lock(File::try_lock_shared, waiting)
    }

    pub fn exclude(&self, waiting: &Waiting<'_>) -> Result<Lock> {
        self.lock(File::try_lock, waiting)
    }

    /// Keeps the objects from being pruned.
    pub fn use_objects(&self, waiting: &Waiting<'_>) -> Result<Lock> {
        let mut held = self.objects_lock.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(objects) = held.upgrade() {
            return Ok(Lock { own: None, objects: Some(objects) });
        }
        let objects = Arc::new(self.wait_for(self.open_objects_lock(), File::try_lock_shared, waiting)?);
        *held = Arc::downgrade(&objects);
        self.objects.reopen();
        Ok(Lock { own: None, objects: Some(objects) })
    }

    /// `None` while any session uses these objects.
    pub fn exclude_from_objects(&self) -> Option<Lock> {
        let file = self.open_objects_lock().ok().filter(|file| file.try_lock().is_ok())?;
        self.objects.reopen();
        Some(Lock { own: Some(file), objects: None })
    }

    fn lock(&self, lock: fn(&File) -> Result<(), TryLockError>, waiting: &Waiting<'_>) -> Result<Lock> {
        let folders = ["records", "running", "logs"]
            .iter()
            .try_for_each(|name| create_private(&self.folder.join(name)));
        let own =
            self.wait_for(folders.and_then(|()| open_lock(&self.folder.join("lock"))), lock, waiting)?;
        Ok(Lock { own: Some(own), ..self.use_objects(waiting)? })
    }

    fn wait_for(
        &self,
        file: io::Result<File>,
        lock: fn(&File) -> Result<(), TryLockError>,
        waiting: &Waiting<'_>,
    ) -> Result<File> {
        let file = file.with_context(|| format!("cannot write in {}", self.folder.display()))?;
        // Without locks, as on some network file systems, nothing is ever pruned, so sharing is safe.
        while let Err(TryLockError::WouldBlock) = lock(&file) {
            waiting.check()?;
            std::thread::sleep(TICK);
        }
        Ok(file)
    }

    fn open_objects_lock(&self) -> io::Result<File> {
        let objects = self.owner_of_objects().join(OBJECTS);
        create_private(&objects)?;
        open_lock(&objects.with_extension("lock"))
    }

    /// Returns its name too.
    pub fn new_log(&self) -> io::Result<(String, TaskLog)> {
        let folder = tempfile::Builder::new().prefix("").tempdir_in(self.folder.join("logs"))?.keep();
        Ok((folder.file_name().unwrap_or_default().to_string_lossy().into(), TaskLog(folder)))
    }

    pub fn log_of(&self, record: &Record) -> Option<TaskLog> {
        Some(TaskLog(self.folder.join("logs").join(record.log.as_ref()?)))
    }

    /// Removes the logs that none of `records` needs. No task may be running.
    pub fn retain_logs(&self, records: &[Record]) {
        let is_needed = |log: &Path| records.iter().any(|it| self.log_of(it).is_some_and(|it| it.0 == log));
        let logs = self.folder.join("logs").read_dir().into_iter().flatten().flatten().map(|it| it.path());
        logs.filter(|log| !is_needed(log)).for_each(|log| drop(fs::remove_dir_all(log)));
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
            ensure!(format <= FORMAT, "it has format {format}, which needs a later autohand");
            let mut record = Record { number, ..serde_json::from_slice(&json)? };
            // Format 1 lists an index that an editor has only refreshed.
            record
                .shared
                .retain(|path| format > 1 || !path.ends_with("index") || !path.iter().any(|it| it == ".git"));
            Ok(record)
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
        self.write(record).map(|()| Lock { own: Some(running), objects: None })
    }

    pub fn write(&self, record: &mut Record) -> Result<()> {
        record.added_bytes += self.objects.take_added_bytes();
        let file = self.file("records", record.number);
        let write = || {
            self.objects.flush()?;
            let new = files::draft_in(&self.folder.join("records"), &serde_json::to_vec(record)?)?;
            // A record that a power cut left empty would keep every later task from starting.
            rustix::fs::fsync(new.as_file())?;
            anyhow::Ok(new.persist(&file).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }

    /// Writes the record of a task that has ended, whose log has served its purpose.
    pub fn write_ended(&self, record: &mut Record, state: RecordState) -> Result<()> {
        let log = self.log_of(record);
        (record.state, record.log, record.format) = (state, None, FORMAT);
        self.write(record)?;
        log.into_iter().for_each(|log| drop(fs::remove_dir_all(log.0)));
        Ok(())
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

fn open_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}
