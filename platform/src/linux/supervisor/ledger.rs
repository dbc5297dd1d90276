//! Records what the jail has changed. Every change by a command passes through the supervisor, so any
//! other is the user's.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::Path;

use rustix::fs::{CWD, FileType};
use rustix::io::Errno;

use super::resolve::{FileFacts, Identity};
use crate::AbsPath;
use crate::ledger::{ChangeKind, LedgerWriter};
use crate::protocol::Authorship;

/// Files beyond this many count as the user's, which is the safe answer wherever authorship is asked.
const MAX_FILES: usize = 1 << 20;

pub struct ChangeRecorder {
    folders: Vec<AbsPath>,
    writer: Option<LedgerWriter>,
    files: HashMap<Identity, Authorship>,
    /// The files that had one name until the jail added others.
    linked: HashSet<Identity>,
    changes: u64,
}

impl ChangeRecorder {
    pub fn new(folders: Vec<AbsPath>) -> Self {
        Self { folders, writer: None, files: HashMap::new(), linked: HashSet::new(), changes: 0 }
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
        self.note(file, true);
    }

    pub fn changed(&mut self, file: Identity) {
        self.note(file, self.has_created(file));
    }

    /// `facts` are from before the `link`.
    pub fn linked(&mut self, facts: FileFacts) {
        self.linked.extend((facts.links == 1).then_some(facts.identity));
    }

    /// `facts` are from before the `unlink`.
    pub fn unlinked(&mut self, facts: FileFacts) {
        if facts.links == 1 || facts.kind == FileType::Directory {
            self.files.remove(&facts.identity);
        }
        if facts.links <= 2 {
            self.linked.remove(&facts.identity);
        }
    }

    pub fn has_created(&self, file: Identity) -> bool {
        self.files.get(&file).is_some_and(|known| known.is_created)
    }

    /// Whether the file has another name that the jail did not make, and so may be in a package store.
    pub fn is_shared(&self, facts: FileFacts) -> bool {
        facts.kind == FileType::RegularFile && facts.links > 1 && !self.linked.contains(&facts.identity)
    }

    pub fn authorship(&self, path: &Path) -> Option<Authorship> {
        self.files.get(&FileFacts::at(CWD, path).ok()?.identity).copied()
    }

    fn note(&mut self, file: Identity, is_created: bool) {
        self.changes += 1;
        if self.files.len() < MAX_FILES || self.files.contains_key(&file) {
            self.files.insert(file, Authorship { is_created, last_change: self.changes });
        }
    }
}
