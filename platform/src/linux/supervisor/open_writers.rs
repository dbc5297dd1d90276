//! Tells when the jail's last descriptor for writing to a file has been closed.
//!
//! The kernel grants a read lease only on a file that nobody has open for writing.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::Caller;
use super::resolve::{FileFacts, Identity};
use crate::linux::files::open_without_links;
use crate::linux::{processes, sys};

const MAX_OPEN: usize = 4096;

#[derive(Default)]
pub struct OpenWriters(HashMap<Identity, OpenWriter>);

struct OpenWriter {
    /// The supervisor's own descriptor, on which to try the lease.
    ours: OwnedFd,
    /// The process that writes, where there are no leases: on another account's file, and on some file systems.
    writer: Option<Pid>,
}

impl OpenWriters {
    /// The caller may be writing `file`, which is at `path`. Returns what it is like now, unless it has gone.
    pub fn follow(&mut self, caller: &Caller, path: &Path, file: Identity) -> Option<FileFacts> {
        let ours = crate::open_without_symlinks(path).map(OwnedFd::from);
        let ours = ours.or_else(|_| open_without_links(CWD, path)).ok()?;
        let now = FileFacts::at(&ours, c"").ok().filter(|now| now.identity == file)?;
        let writer = match has_writer(&ours) {
            Ok(false) => return FileFacts::at(&ours, c"").ok(),
            Ok(true) => None,
            Err(_) => Some(caller.status().ok()?.process()?),
        };
        self.0.extend((self.0.len() < MAX_OPEN).then_some((file, OpenWriter { ours, writer })));
        Some(now)
    }

    pub fn contains(&self, file: Identity) -> bool {
        self.0.contains_key(&file)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn facts(&self) -> impl Iterator<Item = FileFacts> {
        self.0.values().filter_map(|open| FileFacts::at(&open.ours, c"").ok())
    }

    /// Forgets the files that have been closed, and returns them. No open for
    /// the jail may be under way, or it could run into the lease.
    pub fn take_closed(&mut self) -> Vec<FileFacts> {
        let closed = self.0.extract_if(|_, OpenWriter { ours, writer }| match writer {
            Some(writer) => !is_held_by(*writer, ours),
            None => has_writer(ours) != Ok(true),
        });
        closed.filter_map(|(_, open)| FileFacts::at(&open.ours, c"").ok()).collect()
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
