//! Replays a task's ledgers, to learn which paths it touched and what it found there.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use autohand_sandbox::ledger::{ChangeKind, FileState, FoundVersion, Ledger, LedgerEntry};

/// What the task last did at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastChange {
    Removed,
    Made,
    Changed,
    /// It has only been moved here, or been given another name too.
    Moved,
}

#[derive(Clone, Debug)]
pub struct Touched {
    pub last_change: LastChange,
    /// Where it was before the task, if it was moved itself and not with its folder.
    pub origin: Option<PathBuf>,
    /// The version that the file had when the task linked it.
    pub linked: Option<FileState>,
}

/// What was at a path when the task came to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    Version(FileState),
    /// The supervisor had been told that this place needs no saving.
    Unknown,
}

#[derive(Default)]
pub struct Footprint {
    /// By the paths that things have at the task's end.
    pub touched: BTreeMap<PathBuf, Touched>,
    /// By the paths that they had before the task moved any. The user's latest version counts.
    pub found: BTreeMap<PathBuf, Found>,
    /// The paths of `found` that the user wrote between two changes of the task's.
    pub interleaved: BTreeSet<PathBuf>,
    /// Whether the entries come in the order in which they happened, as those of one jail do.
    is_in_order: bool,
}

pub fn is_folder(state: FileState) -> bool {
    state.mode & 0o170_000 == 0o040_000
}

impl Footprint {
    /// `own` are the versions that the task has made.
    pub fn of(ledgers: &[Ledger], own: &HashSet<FileState>) -> Self {
        let is_in_order = ledgers.iter().filter(|ledger| !ledger.entries.is_empty()).count() < 2;
        let mut footprint = Self { is_in_order, ..Self::default() };
        ledgers.iter().flat_map(|ledger| &ledger.entries).for_each(|entry| footprint.replay(entry, own));
        footprint
    }

    /// Where what is now at `path` was before the task.
    pub fn origin_of(&self, path: &Path) -> PathBuf {
        let moved = |above: &Path| {
            let origin = self.touched.get(above)?.origin.as_ref()?;
            Some(origin.iter().chain(path.strip_prefix(above).ok()?).collect())
        };
        path.ancestors().find_map(moved).unwrap_or_else(|| path.into())
    }

    /// The touched paths at and below `top`.
    pub fn within<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let later = self.touched.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        later.map(|(path, _)| path).take_while(move |path| path.starts_with(top))
    }

    /// Whether the task has found a file of somebody else's at or below `origin`.
    pub fn has_found_file_in(&self, origin: &Path) -> bool {
        let later = self.found.range::<Path, _>((Bound::Included(origin), Bound::Unbounded));
        let mut inner = later.take_while(|(path, _)| path.starts_with(origin));
        inner.any(|(_, found)| matches!(found, Found::Version(state) if !is_folder(*state)))
    }

    fn replay(&mut self, LedgerEntry { kind, path, source, found }: &LedgerEntry, own: &HashSet<FileState>) {
        let mut find = |path, otherwise| self.note_found(path, *found, otherwise, own);
        match (kind, source) {
            (ChangeKind::Changed, _) => {
                find(path, Found::Unknown);
                let touched = self.touch(path);
                touched.last_change = if touched.last_change == LastChange::Made {
                    LastChange::Made
                } else {
                    LastChange::Changed
                };
            }
            (ChangeKind::Removed, _) => {
                find(path, Found::Unknown);
                self.take(path);
                self.vacate(path);
            }
            (ChangeKind::Moved, Some(source)) => {
                find(path, Found::Nothing);
                let moved = self.take(source);
                self.vacate(source);
                self.put(path, moved);
            }
            (ChangeKind::Exchanged, Some(other)) => {
                let (one, two) = (self.take(path), self.take(other));
                self.put(path, two);
                self.put(other, one);
            }
            (ChangeKind::Linked, Some(source)) => {
                find(source, Found::Unknown);
                let linked = found.map(|it| it.state);
                self.touch(source).linked = linked;
                self.make(path, linked, own);
            }
            _ => self.make(path, None, own),
        }
    }

    fn note_found(
        &mut self,
        path: &Path,
        found: Option<FoundVersion>,
        otherwise: Found,
        own: &HashSet<FileState>,
    ) {
        let (touched, origin) = (self.touched.get(path), self.origin_of(path));
        let is_first = touched.is_none_or(|it| it.last_change == LastChange::Moved);
        // A version of the task's is the user's too, if the user has moved it here.
        let is_tasks = |FoundVersion { state, is_own }| {
            touched.is_some_and(|it| it.linked == Some(state))
                || if is_own { !is_first } else { own.contains(&state) }
        };
        let was_removed_by_user = self.is_in_order
            && otherwise == Found::Nothing
            && touched.is_some_and(|it| {
                it.last_change == LastChange::Changed || it.last_change == LastChange::Made
            });
        let first = match found {
            Some(found) if is_folder(found.state) => Found::Version(found.state),
            Some(found) if is_tasks(found) => return,
            Some(found) => {
                self.interleaved.extend((!is_first).then(|| origin.clone()));
                self.found.insert(origin, Found::Version(found.state));
                return;
            }
            None if was_removed_by_user && self.has_found_file_in(&origin) => {
                self.interleaved.insert(origin.clone());
                self.found.insert(origin, Found::Nothing);
                return;
            }
            None => otherwise,
        };
        if is_first && !self.is_in_new_folder(path) {
            self.found.entry(origin).or_insert(first);
        }
    }

    /// Whether nothing that was there before the task can be at `path`, unless it was moved there itself.
    fn is_in_new_folder(&self, path: &Path) -> bool {
        let decides = |it: &&Touched| it.origin.is_some() || it.last_change == LastChange::Made;
        let nearest = path.ancestors().filter_map(|it| self.touched.get(it)).find(decides);
        nearest.is_some_and(|it| it.last_change == LastChange::Made)
    }

    fn touch(&mut self, path: &Path) -> &mut Touched {
        self.touched.entry(path.into()).or_insert(Touched {
            last_change: LastChange::Moved,
            origin: None,
            linked: None,
        })
    }

    fn make(&mut self, path: &Path, linked: Option<FileState>, own: &HashSet<FileState>) {
        self.note_found(path, None, Found::Nothing, own);
        self.put(
            path,
            vec![(PathBuf::new(), Touched { last_change: LastChange::Made, origin: None, linked })],
        );
    }

    /// Takes out all that is known at and below `top`, with paths from there.
    fn take(&mut self, top: &Path) -> Vec<(PathBuf, Touched)> {
        let (origin, touched) = (self.origin_of(top), self.touch(top));
        touched.origin = (touched.last_change != LastChange::Made).then_some(origin);
        let paths = Vec::from_iter(self.within(top).cloned());
        let take = |path: PathBuf| Some((path.strip_prefix(top).ok()?.into(), self.touched.remove(&path)?));
        paths.into_iter().filter_map(take).collect()
    }

    fn put(&mut self, top: &Path, taken: Vec<(PathBuf, Touched)>) {
        self.take(top);
        let unmoved = Some(self.origin_of(top));
        self.touched.extend(taken.into_iter().map(|(rest, it)| (top.iter().chain(&rest).collect(), it)));
        let touched = self.touch(top);
        let is_back = touched.origin.take_if(|origin| unmoved.as_ref() == Some(origin)).is_some();
        if is_back && touched.last_change == LastChange::Moved && touched.linked.is_none() {
            self.touched.remove(top);
        }
    }

    /// A temporary file leaves no trace.
    fn vacate(&mut self, path: &Path) {
        let origin = self.origin_of(path);
        let is_temporary = self.is_in_new_folder(path) || self.found.get(&origin) == Some(&Found::Nothing);
        if !is_temporary || self.has_found_file_in(&origin) {
            self.touch(path).last_change = LastChange::Removed;
        }
    }
}
