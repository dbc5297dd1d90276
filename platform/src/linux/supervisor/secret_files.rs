//! Knows which versions of the files with secret names the jail has written itself.
//!
//! A file is the jail's own at the version that it has when the jail's last descriptor for writing is
//! closed. The kernel grants a read lease only on a file that nobody has open for writing, which tells when.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::fs::{CWD, FileType};
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::Caller;
use super::resolve::{FileFacts, Identity};
use super::rules::Rules;
use super::state::Supervisor;
use crate::AbsPath;
use crate::linux::{processes, sys};
use crate::secrets::{Authorship, FileVersion, SecretFiles};

/// Files beyond these many are masked once they have been written.
const MAX_WRITTEN: usize = 1 << 17;
const MAX_OPEN: usize = 2048;

pub struct SecretVersions {
    policy: Option<SecretFiles>,
    own: Mutex<OwnFiles>,
}

#[derive(Default)]
struct OwnFiles {
    written: HashMap<Identity, FileVersion>,
    /// Each with a descriptor of the supervisor's on which to try the lease, and the process that writes it.
    open: HashMap<Identity, (OwnedFd, Pid)>,
    is_polled: bool,
}

/// How a file may be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    None,
    /// This version is harmless, but the user may write a secret into the file at any moment.
    ThisVersionOnly,
    Masked,
}

impl SecretVersions {
    pub fn new(policy: Option<SecretFiles>) -> Self {
        Self { policy, own: Mutex::default() }
    }

    pub fn replace(&mut self, policy: SecretFiles) {
        self.policy = Some(policy);
    }

    pub fn policy(&self) -> Option<&SecretFiles> {
        self.policy.as_ref()
    }

    /// The policy, with the jail's own files among the readable ones.
    pub fn policy_with_own(&self) -> Option<SecretFiles> {
        let mut policy = self.policy.clone()?;
        policy.readable.extend(self.own_versions());
        Some(policy)
    }

    pub fn own_versions(&self) -> Vec<FileVersion> {
        self.note_closed();
        lock(&self.own).written.values().copied().collect()
    }

    pub fn secrecy(&self, path: &Path, facts: FileFacts) -> Secrecy {
        let Some(policy) = &self.policy else { return Secrecy::None };
        if matches!(facts.kind, FileType::Directory | FileType::Symlink)
            || !policy.covers(path) && !self.is_other_name(facts)
        {
            return Secrecy::None;
        }
        match self.authorship_of(facts) {
            Authorship::BeingWritten => Secrecy::None,
            Authorship::Other(version) if !policy.readable.contains(&version) => Secrecy::Masked,
            _ if facts.kind == FileType::RegularFile => Secrecy::ThisVersionOnly,
            _ => Secrecy::None,
        }
    }

    /// `None` for a file that has gone.
    pub fn authorship(&self, files: &[AbsPath]) -> Vec<Option<Authorship>> {
        self.note_closed();
        files.iter().map(|file| Some(self.authorship_of(FileFacts::at(CWD, &**file).ok()?))).collect()
    }

    fn authorship_of(&self, facts: FileFacts) -> Authorship {
        let own = lock(&self.own);
        match own.written.get(&facts.identity) {
            _ if own.open.contains_key(&facts.identity) => Authorship::BeingWritten,
            // A FIFO's time changes with each write, and it stores nothing.
            Some(version) if *version == facts.version || facts.kind != FileType::RegularFile => {
                Authorship::Jail(facts.version)
            }
            _ => Authorship::Other(facts.version),
        }
    }

    /// A hard link that the jail has made must not show what the user later types into the file.
    fn is_other_name(&self, facts: FileFacts) -> bool {
        facts.links > 1 && lock(&self.own).written.contains_key(&facts.identity)
    }

    fn is_tracked(&self, path: &Path, facts: FileFacts) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.has_secret_name(path)) || self.is_other_name(facts)
    }

    /// The jail has made this version of the file, or has given it the name `path`.
    pub fn written(&self, path: &Path, facts: FileFacts) {
        if self.is_tracked(path, facts) {
            lock(&self.own).note_written(facts);
        }
    }

    pub fn note_closed(&self) {
        lock(&self.own).note_closed();
    }

    /// `facts` are from before the `unlink`.
    pub fn unlinked(&self, facts: FileFacts) {
        if facts.links == 1 {
            lock(&self.own).written.remove(&facts.identity);
        }
    }
}

impl OwnFiles {
    fn note_written(&mut self, facts: FileFacts) {
        if self.written.len() < MAX_WRITTEN || self.written.contains_key(&facts.identity) {
            self.written.insert(facts.identity, facts.version);
        }
    }

    fn note_closed(&mut self) {
        let mut closed = Vec::new();
        self.open.retain(|_, (ours, writer)| {
            let lease = sys::set_lease(ours.as_fd(), libc::F_RDLCK);
            let is_open = match lease {
                Ok(()) => false,
                Err(Errno::AGAIN) => true,
                // There are no leases on another account's file, nor on some file systems.
                Err(_) => is_held_by(*writer, ours),
            };
            closed.extend((!is_open).then(|| FileFacts::at(&*ours, c"")).and_then(Result::ok));
            let _ = lease.and_then(|()| sys::set_lease(ours.as_fd(), libc::F_UNLCK));
            is_open
        });
        closed.into_iter().filter(|facts| facts.links > 0).for_each(|facts| self.note_written(facts));
    }
}

impl Supervisor {
    /// The caller may be writing the file at `path`: it has just opened it so, or given it that name.
    pub(super) fn follow_writer(
        &'static self,
        rules: &Rules,
        caller: &Caller,
        path: &Path,
        facts: FileFacts,
    ) {
        if facts.kind != FileType::RegularFile || !rules.secrets.is_tracked(path, facts) {
            return;
        }
        let ours = crate::open_without_symlinks(path).map(OwnedFd::from).ok();
        let now = ours
            .as_ref()
            .and_then(|it| FileFacts::at(it, c"").ok())
            .filter(|it| it.identity == facts.identity);
        let writer = caller.status().ok().and_then(|status| status.process());
        // Otherwise what the caller goes on to write is masked.
        let Some(((ours, now), writer)) = ours.zip(now).zip(writer) else { return };
        let mut own = lock(&rules.secrets.own);
        own.note_written(now);
        if own.open.len() < MAX_OPEN {
            own.open.insert(facts.identity, (ours, writer));
        }
        // The close is also noticed at the jail's next stopped call, which may be long in coming.
        own.is_polled = own.is_polled || std::thread::Builder::new().spawn(|| self.poll_writers()).is_ok();
    }

    fn poll_writers(&self) {
        for milliseconds in 1.. {
            std::thread::sleep(Duration::from_millis(milliseconds.min(20)));
            // With the rules locked, no open for the jail runs into the lease.
            let rules = self.rules();
            let mut own = lock(&rules.secrets.own);
            own.note_closed();
            if own.open.is_empty() {
                own.is_polled = false;
                return;
            }
        }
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

fn lock(own: &Mutex<OwnFiles>) -> MutexGuard<'_, OwnFiles> {
    own.lock().unwrap_or_else(PoisonError::into_inner)
}
