//! Knows which versions of files the jail has made, and has the host save any other before the jail destroys it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::change_lock::absolute;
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
    own: HashMap<Identity, FileState>,
    pub open: OpenWriters,
}

impl VersionTracker {
    pub fn new(host: UnixStream, saved_names: Vec<String>) -> Self {
        Self { host, saved_names, skipped: HashSet::new(), own: HashMap::new(), open: OpenWriters::default() }
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.skipped.is_empty() || !path.ancestors().any(|it| self.skipped.contains(it.as_os_str()))
    }

    pub fn is_own(&self, facts: FileFacts) -> bool {
        self.open.contains(facts.identity) || self.own.get(&facts.identity) == Some(&facts.state())
    }

    /// Returns whether this version is a new one.
    pub fn add_own(&mut self, facts: FileFacts) -> bool {
        self.own.len() >= MAX_OWN || self.own.insert(facts.identity, facts.state()) != Some(facts.state())
    }

    pub fn forget(&mut self, file: Identity) {
        self.own.remove(&file);
    }

    pub fn is_saved_on_arrival(&self, path: &Path) -> bool {
        self.saved_names.iter().any(|name| path.iter().any(|part| part == name.as_str()))
    }

    /// With no host to ask, the change fails.
    pub fn have_saved(&mut self, path: &Path, facts: FileFacts, reason: SaveReason) -> Result<(), Errno> {
        if !matches!(facts.kind, FileType::RegularFile | FileType::Symlink) {
            return Ok(());
        }
        let request = SaveRequest { path: absolute(path)?, reason };
        match protocol::send(&self.host, &request, &[]).and_then(|()| protocol::receive(&self.host)) {
            Ok((SaveReply::Proceed, _)) => {}
            Ok((SaveReply::Skip(tree), _)) => drop(self.skipped.insert(tree.as_os_str().into())),
            Ok((SaveReply::Refuse, _)) | Err(_) => return Err(Errno::CANCELED),
        }
        Ok(())
    }
}
