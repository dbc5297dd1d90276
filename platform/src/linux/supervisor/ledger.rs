//! Records what the jail has changed. Every change by a command passes through the supervisor, so any
//! other is the user's.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::caller::Caller;
use super::resolve::{FileFacts, Identity};
use super::versions::VersionTracker;
use crate::ledger::{ChangeKind, FoundVersion, LedgerWriter};
use crate::linux::privileges;
use crate::saving::SaveReason;
use crate::{AbsPath, is_within};

/// Files beyond this many count as the user's, which is the safe answer wherever authorship is asked.
const MAX_FILES: usize = 1 << 20;

pub struct ChangeRecorder {
    folders: Vec<AbsPath>,
    writer: Option<LedgerWriter>,
    created: HashSet<Identity>,
    /// The files that had one name until the jail added others.
    linked: HashSet<Identity>,
    versions: Option<VersionTracker>,
}

/// What a change is about to alter, for [`crate::ledger::LedgerEntry::found`]. The host has saved it.
#[derive(Clone, Copy)]
pub struct PriorVersion(Option<FoundVersion>);

impl PriorVersion {
    pub const NOTHING: Self = Self(None);
}

impl ChangeRecorder {
    pub fn new(folders: Vec<AbsPath>) -> Self {
        Self { folders, writer: None, created: HashSet::new(), linked: HashSet::new(), versions: None }
    }

    pub fn write_to(&mut self, file: File) {
        self.writer = Some(LedgerWriter::new(file));
    }

    /// Returns where the new entries start.
    pub fn track_versions(&mut self, versions: VersionTracker) -> u64 {
        // A write through an earlier link would change a name that no new entry mentions.
        self.linked.clear();
        self.versions = Some(versions);
        self.writer.as_ref().map_or(0, LedgerWriter::length)
    }

    pub fn stop_tracking(&mut self) {
        self.note_open_files();
        self.versions = None;
        self.writer.iter_mut().for_each(LedgerWriter::note_tracking_ended);
    }

    fn is_recorded(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| is_within(path, folder))
    }

    fn tracker_of(&mut self, path: &Path) -> Option<&mut VersionTracker> {
        let is_recorded = self.versions.is_some() && self.is_recorded(path);
        self.versions.as_mut().filter(|versions| is_recorded && versions.covers(path))
    }

    /// Call it before a change alters or unlinks `existing`, which is at `path`.
    pub fn save(
        &mut self,
        path: &Path,
        existing: Option<FileFacts>,
        reason: SaveReason,
    ) -> Result<PriorVersion, Errno> {
        let Some((versions, facts)) = self.tracker_of(path).zip(existing) else {
            return Ok(PriorVersion::NOTHING);
        };
        if !versions.is_own_at(path, facts) {
            versions.have_saved(path, facts, reason)?;
        }
        Ok(PriorVersion(Some(FoundVersion { state: facts.state(), is_own: versions.is_own(facts) })))
    }

    /// As [`Self::save`], for the source of a link, which loses nothing.
    pub fn find(&mut self, path: &Path, facts: FileFacts) -> PriorVersion {
        PriorVersion(
            self.tracker_of(path).map(|it| FoundVersion { state: facts.state(), is_own: it.is_own(facts) }),
        )
    }

    /// Writes the entry, makes the change, and takes the entry back if that fails. For root, the change
    /// overrides file modes.
    pub fn record<T>(
        &mut self,
        kind: ChangeKind,
        (path, source): (&Path, Option<&Path>),
        PriorVersion(found): PriorVersion,
        change: impl Fn() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let change = || privileges::overriding_modes(&change);
        let is_recorded = self.is_recorded(path);
        let Some(writer) = self.writer.as_mut().filter(|_| is_recorded) else { return change() };
        writer.append(kind, path, source, found);
        change().inspect_err(|_| writer.retract())
    }

    /// The jail has made this version of the file at `path`.
    pub fn left(&mut self, path: &Path, facts: FileFacts) {
        if facts.kind != FileType::Directory && self.tracker_of(path).is_some() {
            self.note_left(Some(path), facts);
        }
    }

    fn note_left(&mut self, path: Option<&Path>, facts: FileFacts) {
        if self.versions.as_mut().is_some_and(|versions| versions.add_own(path, facts)) {
            self.writer.iter_mut().for_each(|writer| writer.note_left(facts.state()));
        }
    }

    /// The caller has just opened the file at `path` for writing, or may have it open so.
    pub fn follow_writer(&mut self, caller: &Caller, path: &Path, facts: FileFacts) {
        let now = self.tracker_of(path).and_then(|it| it.open.follow(caller, path, facts.identity));
        now.into_iter().for_each(|now| self.note_left(Some(path), now));
    }

    pub fn renamed(&mut self, from: &Path, to: &Path, facts: FileFacts) {
        let is_recorded = self.is_recorded(to);
        self.versions
            .iter_mut()
            .filter(|_| is_recorded)
            .for_each(|versions| versions.renamed(from, to, facts));
    }

    pub fn has_open_files(&self) -> bool {
        self.versions.as_ref().is_some_and(|versions| !versions.open.is_empty())
    }

    pub fn note_closed(&mut self) {
        let closed = self.versions.as_mut().map(|versions| versions.open.take_closed());
        closed.into_iter().flatten().for_each(|facts| self.note_left(None, facts));
    }

    /// Notes the present version of every file that the jail has written, closed or not.
    pub fn note_open_files(&mut self) {
        self.note_closed();
        if let Some((versions, writer)) = self.versions.as_ref().zip(self.writer.as_mut()) {
            versions.open.facts().for_each(|facts| writer.note_held_open(facts.state()));
        }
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
            self.versions.iter_mut().for_each(|versions| versions.forget(facts.identity));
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
