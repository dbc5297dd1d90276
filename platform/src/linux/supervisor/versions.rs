//! Knows which versions of files the jail has made, and has the host save any other before the jail destroys it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::change_lock::absolute;
use super::moved_paths::MovedPaths;
use super::open_writers::OpenWriters;
use super::resolve::{FileFacts, Identity};
use crate::ledger::FileState;
use crate::protocol;
use crate::saving::{SaveReason, SaveReply, SaveRequest};

/// Beyond this many files, the host is asked about the jail's own too.
const MAX_OWN: usize = 1 << 20;

pub struct VersionTracker {
    host: UnixStream,
    /// See [`SaveReason::Arrival`].
    saved_names: Vec<String>,
    /// The trees that the host has no use for.
    skipped: HashSet<OsString>,
    moved: MovedPaths,
    own: HashMap<Identity, OwnVersion>,
    path_hasher: RandomState,
    pub open: OpenWriters,
}

struct OwnVersion {
    state: FileState,
    /// Of the path at which the jail last had the file.
    path_hash: u64,
}

impl VersionTracker {
    pub fn new(host: UnixStream, saved_names: Vec<String>) -> Self {
        let (skipped, moved, own, path_hasher, open) = Default::default();
        Self { host, saved_names, skipped, moved, own, path_hasher, open }
    }

    /// Moving something into a skipped tree does not make it dispensable.
    pub fn covers(&self, path: &Path) -> bool {
        !self.is_skipped(path) || self.moved.origin_of(path).is_some_and(|origin| !self.is_skipped(&origin))
    }

    fn is_skipped(&self, path: &Path) -> bool {
        !self.skipped.is_empty() && path.ancestors().any(|it| self.skipped.contains(it.as_os_str()))
    }

    pub fn is_own(&self, facts: FileFacts) -> bool {
        self.open.contains(facts.identity)
            || self.own.get(&facts.identity).is_some_and(|it| it.state == facts.state())
    }

    /// Whether the jail has made this version, under this very path. Under any other, the user may have moved it.
    pub fn is_own_at(&self, path: &Path, facts: FileFacts) -> bool {
        let is_there = |own: &OwnVersion| own.path_hash == self.path_hasher.hash_one(path);
        self.is_own(facts) && self.own.get(&facts.identity).is_some_and(is_there)
    }

    /// Returns whether this version is a new one. With no `path`, the file stays where it was.
    pub fn add_own(&mut self, path: Option<&Path>, facts: FileFacts) -> bool {
        let earlier = self.own.remove(&facts.identity);
        let path_hash =
            path.map(|it| self.path_hasher.hash_one(it)).or(earlier.as_ref().map(|it| it.path_hash));
        if let Some(path_hash) = path_hash.filter(|_| self.own.len() < MAX_OWN) {
            self.own.insert(facts.identity, OwnVersion { state: facts.state(), path_hash });
        }
        earlier.is_none_or(|it| it.state != facts.state())
    }

    pub fn forget(&mut self, file: Identity) {
        self.own.remove(&file);
    }

    /// The jail has renamed `from` to `to`.
    pub fn renamed(&mut self, from: &Path, to: &Path, facts: FileFacts) {
        if self.is_own_at(from, facts) {
            let path_hash = self.path_hasher.hash_one(to);
            self.own.entry(facts.identity).and_modify(|own| own.path_hash = path_hash);
        } else if self.covers(from) {
            self.moved.add(from, to);
        }
        if self.covers(to) && self.saved_names.iter().any(|name| to.iter().any(|part| part == name.as_str()))
        {
            // The rename has been made, so there is nothing left to refuse.
            let _ = self.have_saved(to, facts, SaveReason::Arrival);
        }
    }

    /// With no host to ask, the change fails.
    pub fn have_saved(&mut self, path: &Path, facts: FileFacts, reason: SaveReason) -> Result<(), Errno> {
        if !matches!(facts.kind, FileType::RegularFile | FileType::Symlink) {
            return Ok(());
        }
        if !self.is_skipped(path) {
            self.ask(&SaveRequest { path: absolute(path)?, origin: None, reason })?;
        }
        match self.moved.origin_of(path).filter(|origin| self.is_skipped(path) && !self.is_skipped(origin)) {
            Some(origin) => {
                self.ask(&SaveRequest { path: absolute(path)?, origin: Some(absolute(&origin)?), reason })
            }
            None => Ok(()),
        }
    }

    fn ask(&mut self, request: &SaveRequest) -> Result<(), Errno> {
        match protocol::send(&self.host, request, &[]).and_then(|()| protocol::receive(&self.host)) {
            Ok((SaveReply::Proceed, _)) => {}
            Ok((SaveReply::Skip(tree), _)) => drop(self.skipped.insert(tree.as_os_str().into())),
            Ok((SaveReply::Refuse, _)) | Err(_) => return Err(Errno::CANCELED),
        }
        Ok(())
    }
}
