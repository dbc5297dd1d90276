//! What is allowed only for as long as a command runs: what would run in a throwaway repository, a
//! rebase's `exec` steps, and the absence of a hook that an installer is about to write again.
//!
//! Each note is on disk before its change is made. So other jails know that it is not the user's, and
//! the next start settles it after a kill.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::exposure::Hazard;
use super::rules::GuardedKind;
use super::view::{Contents, View};
use crate::base::digest;
use crate::base::files::{self, FileId};
use crate::base::folder_lock::FolderLock;
use crate::broker::store::Store;

#[derive(Clone, Serialize, Deserialize)]
pub struct PendingNote {
    pub path: OsString,
    pub kind: GuardedKind,
    /// The digests of what must be removed: settings, lines, or the whole file.
    pub planted: BTreeSet<String>,
    /// The contents to put back, and the path and [number](FileId::number) of the folder that must still be
    /// there for that.
    pub displaced: Option<(Contents, OsString, u64)>,
    #[serde(skip)]
    pub command: Option<u32>,
}

impl PendingNote {
    /// The contents to put back, if the file is still missing, or has been written again with another mode.
    pub fn missing(&self) -> Option<&Contents> {
        let (was, folder, number) = self.displaced.as_ref()?;
        // The repository may have been deleted, and another made at its path.
        let folder = Path::new(folder);
        let is_same = FileId::of(folder)?.number() == *number && folder.canonicalize().ok()? == folder;
        let is_missing = match Contents::of(self.path.as_ref()) {
            Ok(now) => now != *was && now.blob() == was.blob(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        (is_same && is_missing).then_some(was)
    }
}

pub struct Pending {
    folder: PathBuf,
    lock: Option<FolderLock>,
    own: BTreeMap<PathBuf, PendingNote>,
    /// The folders of other runs.
    others: Vec<PathBuf>,
}

impl Pending {
    pub fn new(store: &Store) -> Self {
        Self {
            folder: store.pending().join(store.run()),
            lock: None,
            own: BTreeMap::new(),
            others: Vec::new(),
        }
    }

    pub fn look_for_others(&mut self) {
        let runs = self.folder.with_file_name("").read_dir().into_iter().flatten().flatten();
        self.others = runs.map(|run| run.path()).filter(|run| *run != self.folder).collect();
    }

    /// The notes of each run that was killed, with its folder.
    pub fn abandoned(&self) -> Vec<(Vec<PendingNote>, PathBuf, FolderLock)> {
        let has_notes = |run: &Path| notes_in(run).next().is_some();
        let runs = FolderLock::on_abandoned(&self.folder.with_file_name(""), has_notes);
        runs.map(|(run, lock)| (notes_in(&run).collect(), run, lock)).collect()
    }

    pub fn is_planted(&self, hazard: &Hazard, view: &View) -> bool {
        let others = self.others.iter().filter_map(|run| read(&run.join(digest::of_path(&hazard.path))));
        let mut planted =
            self.own.get(&hazard.path).cloned().into_iter().chain(others).map(|note| note.planted);
        planted
            .any(|it| !it.is_empty() && fingerprint(hazard, view).map_or(true, |found| it.contains(&found)))
    }

    pub fn has_planted_in(&self, folder: &Path) -> bool {
        let is_it = |note: &PendingNote| {
            !note.planted.is_empty()
                && note.kind != GuardedKind::Steps
                && Path::new(&note.path).starts_with(folder)
        };
        let is_there = |note: &PendingNote| Path::new(&note.path).symlink_metadata().is_ok();
        let others = self.others.iter().flat_map(|run| notes_in(run));
        self.own.values().cloned().chain(others).any(|note| is_it(&note) && is_there(&note))
    }

    pub fn note_planted(&mut self, hazard: &Hazard, view: &View, command: Option<u32>) -> io::Result<()> {
        let found = fingerprint(hazard, view)?;
        self.amend(&hazard.path, hazard.kind, command, |note| note.planted.insert(found))
    }

    pub fn note_displaced(
        &mut self,
        path: &Path,
        kind: GuardedKind,
        was: Contents,
        folder: &Path,
        command: Option<u32>,
    ) -> io::Result<()> {
        let displaced = FileId::of(folder).map(|identity| (was, folder.into(), identity.number()));
        self.amend(path, kind, command, |note| {
            note.displaced.is_none() && std::mem::replace(&mut note.displaced, displaced).is_none()
        })
    }

    pub fn matching(&self, is_wanted: impl Fn(&PendingNote) -> bool) -> Vec<PendingNote> {
        self.own.values().filter(|note| is_wanted(note)).cloned().collect()
    }

    pub fn forget(&mut self, path: &Path) {
        self.own.remove(path);
        let _ = fs::remove_file(self.folder.join(digest::of_path(path)));
        if self.own.is_empty() && fs::remove_dir(&self.folder).is_ok() {
            self.lock = None;
        }
    }

    fn amend(
        &mut self,
        path: &Path,
        kind: GuardedKind,
        command: Option<u32>,
        change: impl FnOnce(&mut PendingNote) -> bool,
    ) -> io::Result<()> {
        let new =
            || PendingNote { path: path.into(), kind, planted: BTreeSet::new(), displaced: None, command };
        let mut note = self.own.get(path).cloned().unwrap_or_else(new);
        if !change(&mut note) {
            return Ok(());
        } else if self.lock.is_none() {
            files::create_private(&self.folder)?;
            self.lock = Some(FolderLock::on_new(&self.folder)?);
        }
        // A kill must leave the old note or the new one.
        let (draft, file) = (self.folder.join("draft"), self.folder.join(digest::of_path(path)));
        fs::write(&draft, serde_json::to_vec(&note)?).and_then(|()| fs::rename(draft, file))?;
        self.own.insert(path.into(), PendingNote { command, ..note });
        Ok(())
    }
}

/// Settings and steps are taken out one by one. Any other file goes whole.
fn fingerprint(hazard: &Hazard, view: &View) -> io::Result<String> {
    match &hazard.part {
        Some(part) if matches!(hazard.kind, GuardedKind::Config | GuardedKind::Steps) => {
            Ok(digest::of_blob(part))
        }
        _ => Ok(digest::of_blob(view.contents(&hazard.path)?.blob())),
    }
}

fn notes_in(run: &Path) -> impl Iterator<Item = PendingNote> + use<> {
    run.read_dir().into_iter().flatten().flatten().filter_map(|entry| read(&entry.path()))
}

fn read(file: &Path) -> Option<PendingNote> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}
