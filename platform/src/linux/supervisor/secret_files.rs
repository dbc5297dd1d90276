//! Knows which versions of the files with secret names the jail has written itself.
//!
//! A file is the jail's own at the version that it has when the jail's last descriptor for writing is
//! closed. Each such descriptor holds a shared `flock`, so an exclusive one is granted at that moment.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::fs::{CWD, FileType, FlockOperation, flock};

use super::resolve::{FileFacts, Identity};
use crate::AbsPath;
use crate::secrets::{Authorship, FileVersion, SecretFiles};

/// Files beyond these many are masked once they have been written.
const MAX_WRITTEN: usize = 1 << 17;
const MAX_OPEN: usize = 256;

pub struct SecretVersions {
    policy: Option<SecretFiles>,
    own: Arc<Mutex<OwnFiles>>,
}

#[derive(Default)]
struct OwnFiles {
    written: HashMap<Identity, FileVersion>,
    /// Each with a descriptor of the supervisor's, on which to try the lock.
    open: HashMap<Identity, Arc<File>>,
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
        Self { policy, own: Arc::default() }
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

    /// `theirs` is about to go to the jail, for writing.
    pub fn opened(&self, path: &Path, facts: FileFacts, theirs: &OwnedFd) {
        if !self.is_tracked(path, facts) {
            return;
        }
        let mut own = lock(&self.own);
        // If no lock can be had, only this version is the jail's, and what it then writes is masked.
        FileFacts::at(theirs, c"").into_iter().for_each(|facts| own.note_written(facts));
        if own.open.len() >= MAX_OPEN || !lock_shared(theirs) {
            return;
        }
        let Ok(ours) = File::open(format!("/proc/self/fd/{}", theirs.as_raw_fd())).map(Arc::new) else {
            return;
        };
        own.open.insert(facts.identity, Arc::clone(&ours));
        let all = Arc::clone(&self.own);
        // Without this thread, the close is still noticed at the jail's next stopped call.
        let _ = std::thread::Builder::new().spawn(move || {
            let _ = rustix::io::retry_on_intr(|| flock(&ours, FlockOperation::LockExclusive));
            let _ = flock(&ours, FlockOperation::Unlock);
            lock(&all).note_closed();
        });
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
        let is_closed = |_: &Identity, ours: &mut Arc<File>| {
            flock(ours, FlockOperation::NonBlockingLockExclusive).is_ok()
        };
        for (_, ours) in Vec::from_iter(self.open.extract_if(is_closed)) {
            let _ = flock(&ours, FlockOperation::Unlock);
            FileFacts::at(&ours, c"")
                .into_iter()
                .filter(|it| it.links > 0)
                .for_each(|it| self.note_written(it));
        }
    }
}

/// The thread that waited for the last writer may hold the exclusive lock for a moment.
fn lock_shared(file: &OwnedFd) -> bool {
    for _ in 0..200 {
        match flock(file, FlockOperation::NonBlockingLockShared) {
            Err(rustix::io::Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_micros(500)),
            locked => return locked.is_ok(),
        }
    }
    false
}

fn lock(own: &Mutex<OwnFiles>) -> MutexGuard<'_, OwnFiles> {
    own.lock().unwrap_or_else(PoisonError::into_inner)
}
