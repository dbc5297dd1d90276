//! Knows which versions of the files with secret names the jail has written itself.
//!
//! A file is the jail's own at the version that it has when the jail's last descriptor for writing is
//! closed.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{CWD, FileType};

use super::caller::Caller;
use super::open_writers::OpenWriters;
use super::resolve::{FileFacts, Identity};
use crate::AbsPath;
use crate::secrets::{Authorship, FileVersion, SecretFiles};

/// Files beyond these many are masked once they have been written.
const MAX_WRITTEN: usize = 1 << 17;

pub struct SecretVersions {
    policy: Option<SecretFiles>,
    own: Mutex<OwnFiles>,
    /// As [`SecretFiles::link_targets`], for the jail's links that the host may not have seen yet.
    link_targets: HashSet<PathBuf>,
}

#[derive(Default)]
struct OwnFiles {
    written: HashMap<Identity, FileVersion>,
    open: OpenWriters,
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
        Self { policy, own: Mutex::default(), link_targets: HashSet::new() }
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
            _ if own.open.contains(facts.identity) => Authorship::BeingWritten,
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
        self.policy.as_ref().is_some_and(|it| it.has_secret_name(path) || it.link_targets.contains(path))
            || self.link_targets.contains(path)
            || self.is_other_name(facts)
    }

    /// The jail has made the symlink `link`.
    pub fn linked(&mut self, link: &Path, target: &Path) {
        if self.policy.as_ref().is_some_and(|it| it.has_secret_name(link))
            && self.link_targets.len() < MAX_WRITTEN
        {
            let mut path = link.with_file_name("");
            target
                .components()
                .for_each(|it| if it == Component::ParentDir { _ = path.pop() } else { path.push(it) });
            self.link_targets.insert(path);
        }
    }

    /// The jail has made this version of the file, or has given it the name `path`.
    pub fn written(&self, path: &Path, facts: FileFacts) {
        if self.is_tracked(path, facts) {
            lock(&self.own).note_written(facts);
        }
    }

    /// The caller may be writing the file at `path`. If that cannot be followed, what it writes is masked.
    pub fn follow_writer(&self, caller: &Caller, path: &Path, facts: FileFacts) {
        if self.is_tracked(path, facts) {
            let mut own = lock(&self.own);
            own.open.follow(caller, path, facts.identity).into_iter().for_each(|now| own.note_written(now));
        }
    }

    pub fn has_open_files(&self) -> bool {
        !lock(&self.own).open.is_empty()
    }

    pub fn note_closed(&self) {
        let mut own = lock(&self.own);
        own.open
            .take_closed()
            .into_iter()
            .filter(|facts| facts.links > 0)
            .for_each(|facts| own.note_written(facts));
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
}

fn lock(own: &Mutex<OwnFiles>) -> MutexGuard<'_, OwnFiles> {
    own.lock().unwrap_or_else(PoisonError::into_inner)
}
