//! Tells when the jail's last descriptor for writing to a file has been closed.
//!
//! The kernel grants a read lease only on a file that nobody has open for writing. A file that stays open is
//! also watched: if it is closed more often than the jail has opened it, somebody else has written it.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::CWD;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::Caller;
use super::resolve::{FileFacts, Identity};
use crate::linux::files::path_handle;
use crate::linux::{processes, sys};

const MAX_OPEN: usize = 4096;
/// Most files are closed sooner, and an inotify instance takes milliseconds to end.
const WATCHED_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct OpenWriters {
    files: HashMap<Identity, OpenWriter>,
    inotify: Option<OwnedFd>,
}

struct OpenWriter {
    /// The supervisor's own descriptor, on which to try the lease.
    ours: OwnedFd,
    /// The process that writes, where there are no leases: on another account's file, and on some file systems.
    writer: Option<Pid>,
    since: Instant,
    watch: Option<i32>,
    /// The jail's opens, less the closes that the watch has seen.
    opens: i64,
}

impl OpenWriters {
    /// The caller may be writing `file`, which is at `path`. Returns what it is like now, unless it has gone.
    pub fn follow(&mut self, caller: &Caller, path: &Path, file: Identity) -> Option<FileFacts> {
        let ours = crate::open_without_symlinks(path).map(OwnedFd::from);
        let ours = ours.or_else(|_| path_handle(CWD, path)).ok()?;
        let now = FileFacts::at(&ours, c"").ok().filter(|now| now.identity == file)?;
        let writer = match has_writer(&ours) {
            Ok(false) => return FileFacts::at(&ours, c"").ok(),
            Ok(true) => None,
            Err(_) => Some(caller.process().ok()?),
        };
        if let Some(open) = self.files.get_mut(&file) {
            (open.writer, open.opens) = (writer, open.opens + 1);
        } else if self.files.len() < MAX_OPEN {
            self.files
                .insert(file, OpenWriter { ours, writer, since: Instant::now(), watch: None, opens: 1 });
        }
        Some(now)
    }

    pub fn contains(&self, file: Identity) -> bool {
        self.files.contains_key(&file)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn facts(&self) -> impl Iterator<Item = FileFacts> {
        self.files.values().filter_map(|open| FileFacts::at(&open.ours, c"").ok())
    }

    /// Forgets the files that have been closed, and returns those that only the jail has written. No open for the
    /// jail may be under way, or it could run into the lease.
    pub fn take_closed(&mut self) -> Vec<FileFacts> {
        let closed = self.files.extract_if(|_, OpenWriter { ours, writer, .. }| match writer {
            Some(writer) => !is_held_by(*writer, ours),
            None => has_writer(ours) != Ok(true),
        });
        let mut closed = Vec::from_iter(closed.map(|(_, open)| open));
        for watch in self.take_closes() {
            let files = self.files.values_mut().chain(&mut closed);
            files.filter(|open| open.watch == Some(watch)).for_each(|open| open.opens -= 1);
        }
        closed.extend(self.files.extract_if(|_, open| open.opens < 0).map(|(_, open)| open));
        for (inotify, watch) in closed.iter().filter_map(|open| self.inotify.as_ref().zip(open.watch)) {
            let _ = inotify::remove_watch(inotify, watch);
        }
        self.watch_lasting();
        closed
            .iter()
            .filter(|open| open.opens >= 0)
            .filter_map(|open| FileFacts::at(&open.ours, c"").ok())
            .collect()
    }

    /// The watch of each close.
    fn take_closes(&self) -> Vec<i32> {
        let Some(inotify) = &self.inotify else { return Vec::new() };
        let (mut buffer, mut closes) = ([MaybeUninit::uninit(); 4096], Vec::new());
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            closes.extend(event.events().contains(ReadFlags::CLOSE_WRITE).then(|| event.wd()));
        }
        closes
    }

    fn watch_lasting(&mut self) {
        for open in
            self.files.values_mut().filter(|it| it.watch.is_none() && it.since.elapsed() > WATCHED_AFTER)
        {
            let start = || inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
            self.inotify = self.inotify.take().or_else(start);
            let path = super::resolve::proc_path(&open.ours);
            open.watch = self
                .inotify
                .as_ref()
                .and_then(|it| inotify::add_watch(it, path, WatchFlags::CLOSE_WRITE).ok());
        }
    }
}

fn has_writer(file: &OwnedFd) -> Result<bool, Errno> {
    match sys::set_lease(file.as_fd(), libc::F_RDLCK) {
        Err(Errno::AGAIN) => Ok(true),
        leased => leased.and_then(|()| sys::set_lease(file.as_fd(), libc::F_UNLCK)).map(|()| false),
    }
}

/// Whether `writer` or a descendant has `file` open for writing, or is about to be given it by the supervisor.
fn is_held_by(writer: Pid, file: &OwnedFd) -> bool {
    let Ok(file) = rustix::fs::fstat(file) else { return false };
    let holds = |process| processes::writes_to(process, (file.st_dev, file.st_ino));
    // A shell may be moving the descriptor to a number that the first look has passed.
    [rustix::process::getpid(), writer, writer].into_iter().any(holds)
        || processes::descendants(writer).into_iter().any(holds)
}
