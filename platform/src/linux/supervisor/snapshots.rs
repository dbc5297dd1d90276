//! Gives a reader a copy in memory, where the file itself could show it a secret.
//!
//! A descriptor of the real file would show what the user types into it later, or a login in a URL. `cp`
//! and `tar` compare `fstat` with `stat`, so `fstat` of the copy is answered for the real file.

use std::collections::VecDeque;
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, PoisonError};

use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::Errno;

use super::caller::Caller;
use super::listener::CallResult;
use super::resolve::{self, FileFacts, Identity, OpenFile};
use super::rules::Rules;
use super::secret_files::Secrecy;
use super::state::Supervisor;
use super::visibility::{StatLayout, answer_stat};
use crate::posix::errno_of;
use crate::secrets::{self, blank_logins};

/// `fstat` of an older copy describes the copy.
const MAX_REMEMBERED: usize = 64;

/// The latest copies, each with its original.
#[derive(Default)]
pub struct Snapshots(Mutex<VecDeque<(Identity, OpenFile)>>);

pub enum Readable {
    Itself(OpenFile),
    Snapshot(OwnedFd),
    /// The user has written it since it was checked.
    Changed,
}

impl Supervisor {
    /// What a reader gets of a regular file that it may read.
    pub(super) fn for_reading(&self, rules: &Rules, found: OpenFile) -> Result<Readable, Errno> {
        let open = || self.resolver.reopen(&found, OFlags::RDONLY | OFlags::CLOEXEC).map(File::from);
        let contents = if rules.is_redacted(&found.path) {
            let mut contents = secrets::read_whole(&open()?).map_err(errno_of)?;
            blank_logins(&mut contents);
            contents
        } else if rules.secrets.secrecy(&found.path, found.facts) == Secrecy::None {
            return Ok(Readable::Itself(found));
        } else {
            let contents = secrets::contents_of(&open()?, found.facts.version).map_err(errno_of)?;
            let Some(contents) = contents else { return Ok(Readable::Changed) };
            contents
        };
        self.snapshot(found, &contents).map(Readable::Snapshot)
    }

    fn snapshot(&self, found: OpenFile, contents: &[u8]) -> Result<OwnedFd, Errno> {
        let mut copy = File::from(rustix::fs::memfd_create("snapshot", MemfdFlags::CLOEXEC)?);
        copy.write_all(contents).map_err(errno_of)?;
        let mut latest = self.snapshots.0.lock().unwrap_or_else(PoisonError::into_inner);
        latest.truncate(MAX_REMEMBERED - 1);
        latest.push_front((FileFacts::at(&copy, c"")?.identity, found));
        let path = super::resolve::proc_path(&copy);
        rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    }

    pub(super) fn stat_snapshot(&self, caller: &Caller, layout: StatLayout) -> Result<CallResult, Errno> {
        let asked = resolve::start(caller, caller.int(0)).and_then(|fd| FileFacts::at(fd, c""));
        let latest = self.snapshots.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |original: &OpenFile| {
            FileFacts::at(&original.fd, c"").is_ok_and(|now| now.version == original.facts.version)
        };
        match latest.iter().find(|(copy, _)| asked.is_ok_and(|it| it.identity == *copy)) {
            Some((_, original)) if is_same(original) => {
                answer_stat(caller, &CString::new(original.proc_path()).map_err(|_| Errno::INVAL)?, layout)
            }
            _ => Ok(CallResult::Proceed),
        }
    }
}
