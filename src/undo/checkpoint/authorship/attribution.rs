//! Completes a task's record from its checkpoint, its log and the files as they are now.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use autohand_sandbox::ledger::{ChangeKind, FileState, Ledger};

use super::footprint::{Footprint, Found, LastChange, Touched, is_folder};
use super::task_log::LoggedTask;
use crate::base::files;
use crate::undo::checkpoint::coverage::is_git_folder;
use crate::undo::checkpoint::edits::{self, Edit, Edits};
use crate::undo::checkpoint::folder::MAX_DEPTH;
use crate::undo::checkpoint::index;
use crate::undo::checkpoint::lookup::Lookup;
use crate::undo::checkpoint::moves::Moves;
use crate::undo::checkpoint::object_id::ObjectId;
use crate::undo::checkpoint::objects::Objects;
use crate::undo::checkpoint::record::{Authors, BuildChanges, Record};
use crate::undo::checkpoint::scan::EarlierSnapshot;
use crate::undo::checkpoint::scope::outermost;
use crate::undo::checkpoint::selection::{Reach, Selection};
use crate::undo::checkpoint::tree::{self, Entry, EntryKind, LeftOut, Stamp, Tree, TreeChange, is_alike};

/// Takes a snapshot, which leaves out the given paths too.
pub type TakeSnapshot<'a> = &'a mut dyn FnMut(EarlierSnapshot<'_>, &Selection, Vec<PathBuf>) -> Result<Tree>;

struct Attribution<'a> {
    log: &'a LoggedTask,
    footprint: &'a Footprint,
    objects: &'a Objects,
    /// The versions that the task has made.
    own: HashSet<FileState>,
    /// Those, and the ones that it opened for writing and left as they were.
    left: HashSet<FileState>,
    last_saved: HashMap<&'a OsStr, &'a Entry>,
    checkpoint: Lookup,
    /// What turns the checkpoint into what the task found.
    found: Edits,
    shared: BTreeSet<PathBuf>,
    unsure: BTreeSet<PathBuf>,
    brought_in: Vec<PathBuf>,
}

/// `record.before` is the checkpoint.
pub fn attribute(
    record: &mut Record,
    log: &LoggedTask,
    objects: &Objects,
    snapshot: TakeSnapshot<'_>,
) -> Result<()> {
    let own = own_versions(log, objects)?;
    let mut footprint = Footprint::of(&log.ledgers, &own);
    let is_covered = |path: &Path| {
        let mut roots = record.scope.roots.iter();
        roots.any(|root| path.strip_prefix(root).is_ok_and(|rest| rest.iter().count() <= MAX_DEPTH))
    };
    footprint.touched.retain(|path, _| is_covered(path));
    footprint.found.retain(|path, _| is_covered(path));
    let shared = new_repositories_in_use(&footprint);
    footprint.found.retain(|path, _| !path.ancestors().skip(1).any(|it| shared.contains(it)));
    let mut work = Attribution {
        log,
        footprint: &footprint,
        objects,
        left: log.ledgers.iter().flat_map(|ledger| &ledger.left).chain(&own).copied().collect(),
        own,
        last_saved: log.saved.iter().map(|entry| (&*entry.name, entry)).collect(),
        checkpoint: Lookup::new(record.before.clone()),
        found: Edits::new(),
        shared,
        unsure: BTreeSet::new(),
        brought_in: Vec::new(),
    };

    let unsaved = work.put_found_versions()?;
    work.put_pruned_objects()?;
    let pattern = edits::apply(&record.before, &work.found, objects)?;
    let earlier =
        if log.is_complete { EarlierSnapshot::Base(&pattern) } else { EarlierSnapshot::Pattern(&pattern) };
    let end = snapshot(earlier, &selection(&footprint), work.only_renamed()?)?;
    let (mut at_end, mut as_left) = (Lookup::new(end.clone()), Edits::new());
    let mut present = HashMap::new();
    for (path, touched) in &footprint.touched {
        let entry = at_end.find(path, objects)?;
        present.extend(entry.iter().filter(|it| it.kind.has_contents()).map(|it| (it.state(), it.clone())));
        work.check_left(path, touched, entry, &mut as_left)?;
    }
    for (path, state) in unsaved {
        work.put_unsaved(path, state.and_then(|state| present.get(&state)))?;
    }
    work.equalise_folders_above(&mut at_end)?;
    for head in heads(&footprint) {
        at_end.find(&head, objects)?.map(|now| work.put(&head, Edit::Put(now))).transpose()?;
    }

    record.before = edits::apply(&record.before, &work.found, objects)?;
    record.after = edits::apply(&end, &as_left, objects)?;
    let changes = tree::changes(Path::new(""), &record.before, &record.after, objects)?;
    record.build_changes = work.build_changes(&mut at_end)?;
    // The ledger is proof that the jail could write these after all.
    record.scope.unwritable.retain(|path| !log.is_complete && !work.is_explained(path));
    Ok(work.finish(record, &changes)?)
}

/// An index that git has only refreshed still counts as the task's.
fn own_versions(log: &LoggedTask, objects: &Objects) -> io::Result<HashSet<FileState>> {
    let mut own = HashSet::new();
    for Ledger { entries, left, .. } in &log.ledgers {
        let changes = entries.iter().filter(|entry| entry.kind != ChangeKind::Linked);
        let found: HashSet<FileState> =
            changes.filter_map(|entry| entry.found).filter(|it| !it.is_own).map(|it| it.state).collect();
        own.extend(left.iter().filter(|state| !found.contains(state)));
    }
    for rewrite in &log.rewrites {
        own.extend(rewrite.copied.is_none_or(|it| own.contains(&it)).then_some(rewrite.written));
    }
    let mut last_saved = HashMap::new();
    for entry in &log.saved {
        let tasks = last_saved.insert(&entry.name, entry).filter(|it| own.contains(&it.state()));
        if !own.contains(&entry.state())
            && index::is_only_refreshed(entry.name.as_ref(), tasks, Some(entry), objects)?
        {
            own.insert(entry.state());
        }
    }
    Ok(own)
}

/// The git folders that the task made and the user then worked in. They cannot be taken back in part.
fn new_repositories_in_use(footprint: &Footprint) -> BTreeSet<PathBuf> {
    let is_made =
        |path: &Path| footprint.touched.get(path).is_some_and(|it| it.last_change == LastChange::Made);
    let folders = footprint.touched.keys().filter(|it| it.ends_with("objects")).filter_map(|it| it.parent());
    let new = folders.filter(|folder| is_made(folder) && is_git_folder(|name| is_made(&folder.join(name))));
    new.filter(|folder| footprint.has_found_file_in(folder)).map(PathBuf::from).collect()
}

/// Each `HEAD` that the task left alone while it committed there. It names the branch that the task was on, since
/// a later switch would show in its log.
fn heads(footprint: &Footprint) -> impl Iterator<Item = PathBuf> {
    let logs = footprint.touched.keys().filter(|path| path.ends_with("logs/HEAD"));
    let heads = logs.filter_map(|log| Some(log.parent()?.with_file_name("HEAD")));
    heads.filter(|head| !footprint.touched.contains_key(head) && footprint.origin_of(head) == *head)
}

fn selection(footprint: &Footprint) -> Selection {
    let mut selection = Selection::from_iter(heads(footprint));
    for (path, touched) in &footprint.touched {
        let unless_moved = if touched.last_change == LastChange::Made { Reach::New } else { Reach::Itself };
        selection.add(path, if touched.origin.is_some() { Reach::Whole } else { unless_moved });
    }
    selection
}

impl<'a> Attribution<'a> {
    /// Returns the paths whose version was not saved.
    fn put_found_versions(&mut self) -> io::Result<Vec<(&'a Path, Option<FileState>)>> {
        let (build_folders, files): (Vec<_>, Vec<_>) = self.log.saved.iter().partition(|it| it.is_built());
        let saved: HashMap<_, _> = files.iter().map(|it| (it.state(), *it)).collect();
        let skipped = Vec::from_iter(build_folders.iter().map(|it| PathBuf::from(&it.name)));
        let mut unsaved = Vec::new();
        for (path, found) in &self.footprint.found {
            let known = self.checkpoint.nearest(path, self.objects)?;
            if known.as_ref().is_some_and(|(_, it)| it.is_built()) || files::is_within_any(path, &skipped) {
                continue;
            }
            let known =
                known.filter(|(at, it)| at == path && it.kind.has_contents()).map(|(_, it)| it.state());
            match *found {
                Found::Nothing => self.put(path, Edit::Remove)?,
                Found::Version(state) if is_folder(state) => {
                    self.put(path, Edit::Folder { mode: state.mode & 0o7777 })?
                }
                Found::Version(state) => match saved.get(&state) {
                    Some(entry) => self.put(path, Edit::Put((*entry).clone()))?,
                    None if known == Some(state) || !matches!(state.mode >> 12, 0o10 | 0o12) => {}
                    None => unsaved.push((path.as_path(), Some(state))),
                },
                Found::Unknown => unsaved.extend(known.is_none().then_some((path.as_path(), None))),
            }
        }
        // A ledger that is full lacks the entries for what was saved later.
        let is_cut_short = self.log.ledgers.iter().any(|ledger| !ledger.is_complete);
        for entry in files.into_iter().filter(|it| is_cut_short && !self.own.contains(&it.state())) {
            let (path, known) =
                (Path::new(&entry.name), self.checkpoint.nearest(entry.name.as_ref(), self.objects)?);
            if known.is_some_and(|(_, it)| it.is_large()) {
                self.found.entry(path.into()).or_insert_with(|| Edit::Put(entry.clone()));
            }
        }
        Ok(unsaved)
    }

    /// A commit that the user made meanwhile can need objects that the task added and then pruned. They were saved,
    /// since git writes an object under one name and links it to another.
    fn put_pruned_objects(&mut self) -> io::Result<()> {
        let (own, users): (Vec<_>, Vec<_>) =
            self.log.saved.iter().partition(|it| self.own.contains(&it.state()));
        let refs =
            users.iter().flat_map(|it| Path::new(&it.name).ancestors()).filter(|it| it.ends_with("refs"));
        let stores = BTreeSet::from_iter(refs.map(|it| it.with_file_name("objects")));
        for entry in own {
            let path = Path::new(&entry.name);
            if let Some(store) = path.ancestors().nth(2).filter(|it| stores.contains(*it))
                && !self.footprint.touched.contains_key(path)
                && self.checkpoint.find(store, self.objects)?.is_some()
            {
                self.found.insert(path.into(), Edit::Put(entry.clone()));
            }
        }
        Ok(())
    }

    /// Makes `edit` what the task found at `path`. Where that differs from the checkpoint and a process had no
    /// ledger, the difference may be the task's too.
    fn put(&mut self, path: &Path, edit: Edit) -> io::Result<()> {
        let Some((at, known)) = self.checkpoint.nearest(path, self.objects)? else { return Ok(()) };
        let old = Some(&known).filter(|_| at == path);
        let is_as_known = match &edit {
            Edit::Remove => old.is_none(),
            Edit::Put(entry) => is_alike(old, Some(entry)),
            Edit::Folder { mode } => old.is_some_and(|it| it.is_folder() && it.mode == *mode),
        };
        if self.log.is_complete || is_as_known || known.kind.is_unsaved() {
            self.found.insert(path.into(), edit);
        } else {
            self.unsure.insert(path.into());
        }
        Ok(())
    }

    /// `present` is the same version under another name. Without it, the version is lost.
    fn put_unsaved(&mut self, path: &Path, present: Option<&Entry>) -> io::Result<()> {
        let Some((at, known)) = self.checkpoint.nearest(path, self.objects)? else { return Ok(()) };
        if present.is_none() && at == path && !known.kind.has_contents() {
            return Ok(());
        }
        let (kind, left_out) = (EntryKind::UnsavedFile, Some(LeftOut::Unreadable));
        let lost =
            Entry { kind, left_out, size: 0, stamp: Stamp::default(), id: ObjectId::default(), ..known };
        self.put(path, Edit::Put(present.cloned().unwrap_or(lost)))
    }

    /// Where the task has put what checkpoints leave out. Undo renames that back, so it needs no copy.
    fn only_renamed(&mut self) -> io::Result<Vec<PathBuf>> {
        let mut renamed = Vec::new();
        for (top, origin) in
            self.footprint.touched.iter().filter_map(|(path, it)| Some((path, it.origin.as_ref()?)))
        {
            let Some(moved) = self.checkpoint.find(origin, self.objects)? else { continue };
            let mut unsaved = Vec::new();
            let moved = Tree::from_iter([Entry { name: top.into(), ..moved }]);
            moved.walk(Path::new(""), self.objects, &mut |path, entry| {
                unsaved.extend(entry.kind.is_unsaved().then(|| (path, entry.is_built())));
                Ok(())
            })?;
            for (path, is_built) in unsaved {
                let is_the_move =
                    |it: &PathBuf| it == top && self.footprint.touched[it].last_change == LastChange::Moved;
                let is_untouched = self.footprint.within(&path).all(is_the_move);
                if is_built || is_untouched && self.checkpoint.find(&path, self.objects)?.is_none() {
                    renamed.push(path);
                }
            }
        }
        Ok(renamed)
    }

    /// Compares what is at a touched path now with what the task left there.
    fn check_left(
        &mut self,
        path: &Path,
        touched: &Touched,
        now: Option<Entry>,
        as_left: &mut Edits,
    ) -> io::Result<()> {
        let is_tasks = |it: &Entry| self.left.contains(&it.state()) || touched.linked == Some(it.state());
        let is_as_left = match (touched.last_change, &now) {
            (LastChange::Removed, now) => now.is_none(),
            (_, None) => false,
            (last_change, Some(now))
                if touched.origin.is_some() && (last_change == LastChange::Moved || now.is_folder()) =>
            {
                return self.put_moved(path, now);
            }
            // A kill can come between making a file and noting its version. Nobody's work is in it yet.
            (LastChange::Made, Some(now)) if now.size == 0 => true,
            (last_change, Some(now)) => {
                !now.kind.has_contents()
                    || is_tasks(now)
                    || last_change == LastChange::Moved && touched.linked.is_none()
            }
        };
        let is_held_open = |state| {
            self.log.ledgers.iter().flat_map(|it| &it.held_open).any(|it: &FileState| it.inode == state)
        };
        let last_saved = self
            .last_saved
            .get(path.as_os_str())
            .filter(|it| touched.last_change == LastChange::Made && self.own.contains(&it.state()));
        if is_as_left {
            let was_held_open = touched.last_change == LastChange::Changed
                && now.is_some_and(|it| is_held_open(it.stamp.inode));
            self.unsure.extend(was_held_open.then(|| path.into()));
        } else if !self.log.is_complete {
            self.unsure.insert(path.into());
        } else if let Some(&left) = last_saved {
            as_left.insert(path.into(), Edit::Put(left.clone()));
        } else {
            self.shared.insert(path.into());
        }
        Ok(())
    }

    /// What the task has only moved goes back as it is now, with any change of the user's.
    fn put_moved(&mut self, path: &Path, now: &Entry) -> io::Result<()> {
        let origin = self.footprint.origin_of(path);
        let known = self.checkpoint.nearest(&origin, self.objects)?;
        if let Some((at, _)) = known.as_ref().filter(|(_, it)| it.is_built()) {
            self.brought_in.extend((*at != origin).then(|| path.into()));
            return Ok(());
        }
        match self.found.get(&origin) {
            _ if now.kind.has_contents() && self.own.contains(&now.state()) => return Ok(()),
            // The user has had two files under that name.
            Some(Edit::Put(other)) if !is_alike(Some(other), Some(now)) => {
                _ = self.shared.insert(path.into())
            }
            _ if now.kind.has_contents() => return self.put(&origin, Edit::Put(now.clone())),
            None if now.is_folder() => self.put(&origin, Edit::Folder { mode: now.mode })?,
            _ => {}
        }
        let known = known.filter(|(at, _)| *at == origin && now.is_folder()).map(|(_, entry)| entry);
        let (earlier, inner) =
            (Tree::within(known.as_ref(), self.objects)?, Tree::within(Some(now), self.objects)?);
        for name in Tree::names([&earlier, &inner]) {
            let (path, origin) = (path.join(name), origin.join(name));
            let stays_in_place = |it: &Touched| {
                it.origin.is_none() && matches!(it.last_change, LastChange::Changed | LastChange::Moved)
            };
            match (self.footprint.touched.get(&path), inner.get(name)) {
                (None, Some(now)) => self.put_moved(&path, now)?,
                (Some(touched), Some(now)) if now.is_folder() && stays_in_place(touched) => {
                    self.put_moved(&path, now)?
                }
                (None, None) if !self.footprint.found.contains_key(&origin) => {
                    self.put(&origin, Edit::Remove)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A folder that the task only worked in is the user's, as it is now.
    fn equalise_folders_above(&mut self, at_end: &mut Lookup) -> io::Result<()> {
        let touched = &self.footprint.touched;
        let above = BTreeSet::from_iter(
            touched
                .keys()
                .filter_map(|path| path.parent())
                .collect::<HashSet<_>>()
                .into_iter()
                .flat_map(Path::ancestors),
        );
        let is_tasks = |path: &Path| {
            touched.get(path).is_some_and(|it| it.origin.is_some() || it.last_change == LastChange::Made)
        };
        for folder in
            above.into_iter().filter(|it| !touched.contains_key(*it) && !it.ancestors().any(is_tasks))
        {
            match at_end.nearest(folder, self.objects)? {
                Some((at, now)) if at == folder && now.is_folder() => {
                    drop(self.found.insert(folder.into(), Edit::Folder { mode: now.mode }))
                }
                Some((at, now)) if at == folder && now.kind == EntryKind::UnsavedFolder => {
                    drop(self.found.insert(folder.into(), Edit::Put(now)));
                }
                Some((_, now)) if now.kind != EntryKind::UnsavedFolder && self.log.is_complete => {
                    _ = self.shared.insert(folder.into())
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn build_changes(&mut self, at_end: &mut Lookup) -> io::Result<Vec<BuildChanges>> {
        let mut all = Vec::<BuildChanges>::new();
        for path in self.footprint.touched.keys() {
            if let Some(last) = all.last_mut().filter(|last| path.starts_with(&last.folder)) {
                last.add(path);
            } else if let Some((folder, _)) =
                at_end.nearest(path, self.objects)?.filter(|(at, it)| at != path && it.is_built())
            {
                all.push(BuildChanges::starting_with(path, folder));
            }
        }
        Ok(all)
    }

    /// Whether the ledgers account for a change at `path`.
    fn is_explained(&self, path: &Path) -> bool {
        let takes_contents_along =
            |it: &Touched| it.origin.is_some() || it.last_change == LastChange::Removed;
        self.footprint.touched.contains_key(path)
            || self.footprint.found.contains_key(path)
            || path.ancestors().filter_map(|it| self.footprint.touched.get(it)).any(takes_contents_along)
    }

    fn finish(mut self, record: &mut Record, changes: &[TreeChange]) -> io::Result<()> {
        let mut changed = Vec::new();
        for TreeChange { path, old, new } in changes {
            changed.extend(
                (!index::is_only_refreshed(path, old.as_ref(), new.as_ref(), self.objects)?).then_some(path),
            );
        }
        let changed = || changed.iter().copied();
        if !self.log.is_complete {
            self.unsure.extend(Vec::from_iter(changed().filter(|path| !self.is_explained(path)).cloned()));
        }
        let among =
            |paths: &BTreeSet<PathBuf>| Vec::from_iter(changed().filter(|it| paths.contains(*it)).cloned());
        record.authors = if self.log.is_complete { Authors::Known } else { Authors::PartlyKnown };
        record.shared = outermost(among(&self.shared));
        record.unsure = outermost(among(&self.unsure));
        record.interleaved =
            among(&self.footprint.interleaved).into_iter().filter(|it| !self.unsure.contains(it)).collect();
        record.moves = Moves::find(changes, self.brought_in);
        Ok(())
    }
}
