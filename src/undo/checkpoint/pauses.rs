//! Tells what the user saves while a task runs from what the task writes.
//!
//! While a task waits for the model or for an answer, and none of its processes is alive, it can write
//! nothing. No process can choose a file's ctime, so a file whose ctime falls in such a pause was saved by
//! someone else. No file has to be checked during a tool call.

use std::collections::{BTreeSet, HashSet};
use std::fs::{File, FileTimes, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::journal::Record;
use super::objects::Objects;
use super::tree::{self, Entry};
use crate::base::files;

/// How far a file system's clock may be from ours. Even the kernel's coarse clock for file times lags.
const MAX_SKEW: Duration = Duration::from_millis(50);
/// What is saved this close to either end of a pause counts as the task's.
const MARGIN: Duration = Duration::from_millis(100);

/// The times in which a task could write nothing, oldest first.
#[derive(Default)]
pub struct Pauses {
    ended: Vec<Range<SystemTime>>,
    since: Option<SystemTime>,
}

impl Pauses {
    /// No process of the task's may be alive, or start before [`Self::end`].
    pub fn begin(&mut self) {
        self.since = Some(SystemTime::now());
    }

    pub fn end(&mut self) {
        let pause = self.since.take().map(|since| since + MARGIN..SystemTime::now() - MARGIN);
        self.ended.extend(pause.filter(|pause| !pause.is_empty()));
    }

    /// Those of the task's changed files that were last written in a pause.
    pub(super) fn saved_in(&self, task: &Record, objects: &Objects) -> io::Result<Vec<PathBuf>> {
        if self.ended.is_empty() {
            return Ok(Vec::new());
        }
        let changes = tree::changes(Path::new(""), &task.before, &task.after, objects)?;
        let gone = changes.iter().filter_map(|change| change.old.as_ref().filter(|old| old.is_folder()));
        let gone: HashSet<u64> = gone.map(|folder| folder.stamp.inode).collect();
        let saved = changes
            .into_iter()
            .filter(|change| change.new.as_ref().is_some_and(|file| self.was_saved_in_pause(file)));
        let mut saved: Vec<PathBuf> = saved.map(|change| change.path).collect();
        // A file keeps its times when its folder is moved.
        let mut moved = Vec::new();
        for folder in BTreeSet::from_iter(saved.iter().flat_map(|file| file.ancestors().skip(1))) {
            moved.extend(self.task_may_have_moved(folder, task, &gone, objects)?.then(|| folder.to_owned()));
        }
        saved.retain(|path| !files::is_within_any(path, &moved));
        let mut roots = task.scope.roots.clone();
        roots.retain(|root| saved.iter().any(|path| path.starts_with(root)) && keeps_our_time(root));
        saved.retain(|path| files::is_within_any(path, &roots));
        Ok(saved)
    }

    /// `gone` has the inodes of the folders that are no longer where they were.
    fn task_may_have_moved(
        &self,
        folder: &Path,
        task: &Record,
        gone: &HashSet<u64>,
        objects: &Objects,
    ) -> io::Result<bool> {
        let Some(inode) = task.after.find(folder, objects)?.map(|it| it.stamp.inode) else {
            return Ok(false);
        };
        let is_another =
            task.before.find(folder, objects)?.map_or(gone.contains(&inode), |it| it.stamp.inode != inode);
        // A new folder of the user's can reuse the inode of a removed one. A rename sets the ctime, which
        // tells who made it.
        let is_users = |now: Metadata| {
            self.contains_time(now.ctime().saturating_mul(1_000_000_000).saturating_add(now.ctime_nsec()))
        };
        Ok(is_another && !folder.symlink_metadata().is_ok_and(is_users))
    }

    /// The ctime would not do alone: backup and sync programs change it by setting attributes.
    fn was_saved_in_pause(&self, file: &Entry) -> bool {
        file.kind.has_contents()
            && self.contains_time(file.stamp.changed)
            && self.contains_time(file.stamp.modified)
    }

    /// Whether the time lies in a pause. A time in whole seconds is too coarse to count.
    fn contains_time(&self, nanoseconds: i64) -> bool {
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds.try_into().unwrap_or(0));
        let pause = self.ended.get(self.ended.partition_point(|pause| pause.end <= time));
        nanoseconds % 1_000_000_000 != 0 && pause.is_some_and(|pause| pause.contains(&time))
    }
}

/// A network share, or a virtual machine's host, stamps files by its own clock. Setting the atime updates
/// the ctime, which shows that clock.
fn keeps_our_time(root: &Path) -> bool {
    let check = |root: File| {
        let start = SystemTime::now();
        root.set_times(FileTimes::new().set_accessed(start))?;
        let (stamped, end) = (root.metadata()?, SystemTime::now());
        let stamp = Duration::new(stamped.ctime().try_into().unwrap_or(0), stamped.ctime_nsec() as u32);
        Ok((start - MAX_SKEW..end + MAX_SKEW).contains(&(SystemTime::UNIX_EPOCH + stamp)))
    };
    autohand_sandbox::open_without_symlinks(root).and_then(check).unwrap_or(false)
}
