//! Tells what the user saves while a task runs from what the task writes.
//!
//! While a task waits for the model or for an answer, and none of its processes is alive, it can
//! write nothing. No process can set a file's ctime, so a file that has such a time was saved by
//! someone else. This costs a tool call no look at any file.

use std::fs::{File, FileTimes};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::journal::Record;
use super::objects::Objects;
use super::tree::{self, Entry};
use crate::broker::files;

/// How far a file system's clock may be from ours. Even the kernel's own lags.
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
        let changes = tree::changes(Path::new(""), &task.before, &task.after, objects)?.into_iter();
        let saved = changes.filter(|change| change.new.as_ref().is_some_and(|file| self.saw_saving(file)));
        let mut saved: Vec<PathBuf> = saved.map(|change| change.path).collect();
        let mut roots = task.scope.roots.clone();
        roots.retain(|root| saved.iter().any(|path| path.starts_with(root)) && keeps_our_time(root));
        saved.retain(|path| files::is_within_any(path, &roots));
        Ok(saved)
    }

    /// The ctime would not do alone: backup and sync programs change it by setting attributes.
    fn saw_saving(&self, file: &Entry) -> bool {
        file.kind.has_contents() && self.cover(file.stamp.changed) && self.cover(file.stamp.modified)
    }

    /// A file system that counts whole seconds cannot say.
    fn cover(&self, nanoseconds: i64) -> bool {
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds.try_into().unwrap_or(0));
        let pause = self.ended.get(self.ended.partition_point(|pause| pause.end <= time));
        nanoseconds % 1_000_000_000 != 0 && pause.is_some_and(|pause| pause.contains(&time))
    }
}

/// A network share, or a virtual machine's host, stamps files by a clock of its own. Setting a time
/// of access shows that clock in the ctime.
fn keeps_our_time(root: &Path) -> bool {
    let check = |root: File| {
        let start = SystemTime::now();
        root.set_times(FileTimes::new().set_accessed(start))?;
        let (stamped, end) = (root.metadata()?, SystemTime::now());
        let stamp = Duration::new(stamped.ctime().try_into().unwrap_or(0), stamped.ctime_nsec() as u32);
        Ok((start - MAX_SKEW..end + MAX_SKEW).contains(&(SystemTime::UNIX_EPOCH + stamp)))
    };
    autohand_sandbox::open_unfollowed(root).and_then(check).unwrap_or(false)
}
