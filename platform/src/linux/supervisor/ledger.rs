//! Records what the jail has changed. Every change by a command passes through the supervisor, so any
//! other is the user's.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::resolve::{FileFacts, Identity};
use crate::AbsPath;
use crate::ledger::{ChangeKind, LedgerWriter};

/// Files beyond this many count as the user's, which is the safe answer wherever authorship is asked.
const MAX_FILES: usize = 1 << 20;

pub struct ChangeRecorder {
    folders: Vec<AbsPath>,
    writer: Option<LedgerWriter>,
    created: HashSet<Identity>,
    /// The files that had one name until the jail added others.
    linked: HashSet<Identity>,
}

impl ChangeRecorder {
    pub fn new(folders: Vec<AbsPath>) -> Self {
        Self { folders, writer: None, created: HashSet::new(), linked: HashSet::new() }
    }

    pub fn write_to(&mut self, file: File) {
        self.writer = Some(LedgerWriter::new(file));
    }

    /// Writes the entry, makes the change, and takes the entry back if that fails.
    pub fn record<T>(
        &mut self,
        kind: ChangeKind,
        path: &Path,
        moved_from: Option<&Path>,
        change: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let is_recorded = self.folders.iter().any(|folder| path.starts_with(folder));
        let Some(writer) = self.writer.as_mut().filter(|_| is_recorded) else { return change() };
        writer.append(kind, path, moved_from);
        change().inspect_err(|_| writer.retract())
    }

    pub fn created(&mut self, file: Identity) {
        self.created.extend((self.created.len() < MAX_FILES).then_some(file));
    }

    /// `facts` are from before the `link`.
    pub fn linked(&mut self, facts: FileFacts) {
        self.linked.extend((facts.links == 1).then_some(facts.identity));
    }

    /// `facts` are from before the `unlink`.
    pub fn unlinked(&mut self, facts: FileFacts) {
        if facts.links == 1 || facts.kind == FileType::Directory {
            self.created.remove(&facts.identity);
        }
        if facts.links <= 2 {
            self.linked.remove(&facts.identity);
        }
    }

    pub fn has_created(&self, file: Identity) -> bool {
        self.created.contains(&file)
    }

    /// Whether the file has another name that the jail did not make, and so may be in a package store.
    pub fn is_shared(&self, facts: FileFacts) -> bool {
        facts.kind == FileType::RegularFile && facts.links > 1 && !self.linked.contains(&facts.identity)
    }
}
