//! Takes a snapshot. It reads only the files whose stamps differ from those in an earlier one.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::coverage::Coverage;
use super::folder::{MAX_DEPTH, OpenFolder, has_vanished};
use super::object_id::ObjectId;
use super::objects::Objects;
use super::progress::WorkProgress;
use super::selection::{Reach, Selection};
use super::tree::{Entry, EntryKind, LeftOut, Stamp, Tree};
use super::{moves, parallel};

/// One command can make a sparse file of any size, and that must not keep undo from working.
const MAX_LATE_FILE_BYTES: u64 = 1 << 30;

/// What an earlier snapshot is to this one.
#[derive(Clone, Copy)]
pub enum EarlierSnapshot<'a> {
    /// It only lets the scan skip files that have not changed.
    Cache(&'a Tree),
    /// The two will be compared, so this one saves and leaves out the same paths, whatever has
    /// happened to `.gitignore`.
    Pattern(&'a Tree),
    /// As `Pattern`, and only the selected paths are looked at. The rest is taken from it.
    Base(&'a Tree),
}

pub struct ScanRequest<'a> {
    pub roots: &'a [PathBuf],
    /// It is saved by its own rules, also if it lies in another root that ignores it.
    pub workspace: &'a Path,
    pub skipped: &'a [PathBuf],
    /// These are saved even if they are large, or lie in a large folder.
    pub selection: &'a Selection,
    /// Files of this name are passed over as if they were not there.
    pub unseen_name: Option<&'a OsStr>,
    pub earlier: EarlierSnapshot<'a>,
}

pub struct Scanned {
    pub snapshot: Tree,
    /// What is left out and may be the user's work, unless the earlier snapshot left it out too.
    pub unprotected: Vec<(PathBuf, LeftOut)>,
}

struct Scan<'a> {
    request: &'a ScanRequest<'a>,
    objects: &'a Objects,
    progress: &'a WorkProgress,
    follows_pattern: bool,
    started: i64,
    skipped: BTreeSet<&'a OsStr>,
    unprotected: Mutex<Vec<(PathBuf, LeftOut)>>,
}

/// Where the scan is.
#[derive(Clone, Copy)]
struct ScanPosition<'a> {
    folder: &'a OpenFolder,
    coverage: &'a Coverage,
    depth: usize,
    listing: Listing,
    /// Whether the folder is a large one, of which only some names are listed.
    is_partial: bool,
}

/// Which of a folder's names are looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Listing {
    All,
    /// Nothing in it counts as large.
    AllOfAnySize,
    /// The others stay as the earlier snapshot has them.
    Selected,
    /// The others are dropped.
    SelectedAlone,
}

pub fn scan(request: &ScanRequest<'_>, objects: &Objects, progress: &WorkProgress) -> Result<Scanned> {
    let (EarlierSnapshot::Cache(earlier)
    | EarlierSnapshot::Pattern(earlier)
    | EarlierSnapshot::Base(earlier)) = request.earlier;
    let listing =
        if matches!(request.earlier, EarlierSnapshot::Base(_)) { Listing::Selected } else { Listing::All };
    let scan = Scan {
        request,
        objects,
        progress,
        follows_pattern: !matches!(request.earlier, EarlierSnapshot::Cache(_)),
        skipped: request.skipped.iter().map(|path| path.as_os_str()).collect(),
        started: SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().try_into()?,
        unprotected: Mutex::default(),
    };
    let (coverage, mut roots) = (Coverage::new(), Vec::new());
    for root in request.roots {
        let context = || format!("cannot read {}", root.display());
        let (folder, name) = match OpenFolder::holding(root) {
            Err(error) if has_vanished(&error) => continue,
            holding => holding.with_context(context)?,
        };
        let Some(found) = folder.stat(name).with_context(context)? else { continue };
        let position =
            ScanPosition { folder: &folder, coverage: &coverage, depth: 0, listing, is_partial: false };
        let entry = parallel::with_threads(|| scan.entry(position, root, found, earlier.get(root)))?;
        roots.extend(entry.map(|entry| Entry { name: root.into(), ..entry }));
    }
    let mut unprotected = scan.unprotected.into_inner().unwrap_or_else(PoisonError::into_inner);
    unprotected.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(Scanned { snapshot: roots.into_iter().collect(), unprotected })
}

impl Scan<'_> {
    /// `None` if it has gone meanwhile.
    fn entry(
        &self,
        position: ScanPosition<'_>,
        path: &Path,
        found: Entry,
        earlier: Option<&Entry>,
    ) -> Result<Option<Entry>> {
        let mut entry = Entry { ignored: position.coverage.ignores(path, found.is_folder()), ..found };
        let unsaved = if entry.is_folder() { EntryKind::UnsavedFolder } else { EntryKind::UnsavedFile };
        let was_left_out =
            earlier.filter(|it| it.kind == unsaved).map(|it| it.left_out.unwrap_or(LeftOut::Unreadable));
        let is_selected =
            position.listing == Listing::AllOfAnySize || self.request.selection.reach(path).is_some();
        let saved = match (entry.kind, was_left_out.filter(|_| self.follows_pattern)) {
            (EntryKind::Special, _) => Ok(Ok(())),
            _ if self.skipped.contains(path.as_os_str()) => Ok(Err(LeftOut::Built)),
            (_, Some(why)) if why != LeftOut::Large || !is_selected => Ok(Err(why)),
            (EntryKind::Folder, _) => self.save_folder(position, path, &mut entry, earlier),
            _ => self.save_file(position, &mut entry, earlier, is_selected),
        };
        let why = match saved {
            Ok(Ok(())) => return Ok(Some(self.with_stamp_if_settled(entry))),
            Ok(Err(why)) => why,
            Err(error) => match error.downcast_ref::<Unreadable>() {
                Some(Unreadable(cause)) if has_vanished(cause) => return Ok(None),
                Some(Unreadable(cause)) if cause.kind() == ErrorKind::PermissionDenied => LeftOut::Unreadable,
                _ if error.is::<Unsaved>() => return Err(error),
                _ => return Err(Unsaved(path.into(), error).into()),
            },
        };
        if why != LeftOut::Built && was_left_out.is_none() {
            self.unprotected.lock().unwrap_or_else(PoisonError::into_inner).push((path.into(), why));
        }
        // So that undo can say that it has changed.
        let version = (why == LeftOut::Large && !entry.is_folder())
            .then(|| ObjectId::of(format!("{} {}", entry.size, entry.stamp.modified).as_bytes()));
        let (id, stamp) = (version.unwrap_or_default(), moves::identity(path));
        Ok(Some(Entry { kind: unsaved, left_out: Some(why), size: 0, stamp, id, ..entry }))
    }

    fn save_file(
        &self,
        position: ScanPosition<'_>,
        file: &mut Entry,
        earlier: Option<&Entry>,
        is_selected: bool,
    ) -> Result<Result<(), LeftOut>> {
        let earlier = earlier.filter(|earlier| earlier.kind == file.kind);
        if !(self.follows_pattern && earlier.is_some())
            && let Err(why) = position.coverage.of_file(file)
            && (why != LeftOut::Large || !is_selected)
        {
            return Ok(Err(why));
        }
        if let Some(earlier) = earlier.filter(|it| it.stamp == file.stamp && it.size == file.size) {
            file.id = earlier.id;
            return Ok(Ok(()));
        }
        let earlier_size = earlier.map_or(0, |earlier| earlier.size);
        if self.follows_pattern && file.size > MAX_LATE_FILE_BYTES + earlier_size {
            return Ok(Err(LeftOut::Large));
        }
        self.progress.count(file.size)?;
        (file.id, file.size) = if file.kind == EntryKind::Link {
            let target = position.folder.read_link(&file.name).map_err(Unreadable)?;
            (self.objects.put(target.as_bytes())?, target.len() as u64)
        } else {
            let open = position.folder.open_file_as_owner(file).map_err(Unreadable)?;
            self.objects.put_file(&open, file.size, &|| self.progress.check().is_err())?
        };
        Ok(Ok(()))
    }

    fn save_folder(
        &self,
        outer: ScanPosition<'_>,
        path: &Path,
        entry: &mut Entry,
        earlier: Option<&Entry>,
    ) -> Result<Result<(), LeftOut>> {
        self.progress.check()?;
        if outer.depth >= MAX_DEPTH {
            return Ok(Err(LeftOut::Unreadable));
        }
        let folder = outer.folder.enter_as_owner(entry, 0o500).map_err(Unreadable)?;
        let names = folder.names().map_err(Unreadable)?;
        let around = if path == self.request.workspace { &Coverage::new() } else { outer.coverage };
        let (coverage, left_out) = around.inside(path, &folder, &names);
        let (listing, is_partial) = match self.listing(outer, path, left_out, earlier) {
            Ok(listing) => listing,
            Err(why) => return Ok(Err(why)),
        };
        let earlier = earlier.filter(|earlier| earlier.is_folder());
        let known = match Tree::within(earlier, self.objects) {
            Err(error) if self.follows_pattern => return Err(error.into()),
            known => known.ok(),
        };
        let (none, mut wanted) =
            (Tree::default(), BTreeSet::from_iter(self.request.selection.names_in(path)));
        let list = known.as_ref().unwrap_or(&none);
        match listing {
            Listing::Selected | Listing::SelectedAlone => {}
            _ if is_partial => wanted.extend(Tree::names([list])),
            _ => wanted.extend(names.iter().map(|name| name.as_os_str())),
        }
        // Where letter case is ignored, `stat` would find a file under another spelling too.
        let present = names.iter().filter(|name| wanted.contains(name.as_os_str()));
        let present = present.filter(|name| Some(name.as_os_str()) != self.request.unseen_name);
        let position = ScanPosition {
            folder: &folder,
            coverage: &coverage,
            depth: outer.depth + 1,
            listing,
            is_partial,
        };
        let entries = parallel::map(present.collect(), position.depth, |name| {
            let Some(found) = folder.stat(name).map_err(Unreadable)? else { return Ok(None) };
            self.entry(position, &path.join(name), found, list.get(name))
        })?;
        let others =
            list.entries().iter().filter(|it| listing == Listing::Selected && !wanted.contains(&*it.name));
        let tree = Tree::from_iter(entries.into_iter().chain(others.cloned()));
        entry.left_out = is_partial.then_some(LeftOut::Large);
        entry.id = match earlier {
            Some(earlier) if known.as_ref() == Some(&tree) => earlier.id,
            _ => tree.save(self.objects)?,
        };
        (entry.size, entry.stamp) = (0, Stamp { inode: entry.stamp.inode, ..Stamp::default() });
        Ok(Ok(()))
    }

    /// How to list the folder at `path`, and whether that gives only a part of a large one. `left_out` is what the
    /// coverage says.
    fn listing(
        &self,
        outer: ScanPosition<'_>,
        path: &Path,
        left_out: Option<LeftOut>,
        earlier: Option<&Entry>,
    ) -> Result<(Listing, bool), LeftOut> {
        let (reach, earlier) = (self.request.selection.reach(path), earlier.filter(|_| self.follows_pattern));
        let listing = match (reach, self.request.earlier) {
            (Some(Reach::Whole), _) => Listing::AllOfAnySize,
            (Some(Reach::New), EarlierSnapshot::Base(_)) => Listing::SelectedAlone,
            _ => outer.listing,
        };
        let was_listed = earlier.is_some_and(Entry::is_folder);
        let was_large = earlier.is_some_and(Entry::is_large);
        if outer.depth == 0 || self.request.workspace.starts_with(path) || was_listed && !was_large {
            Ok((listing, false))
        } else if left_out == Some(LeftOut::Built) && !was_listed {
            Err(LeftOut::Built)
        } else if listing == Listing::AllOfAnySize || left_out.is_none() && !was_large && !outer.is_partial {
            Ok((listing, false))
        } else if reach.is_some() || was_listed {
            Ok((listing, true))
        } else {
            Err(LeftOut::Large)
        }
    }

    /// File times are coarse, so a file that has just changed can change again and keep its stamp. Such a
    /// stamp is cleared. File systems that count whole seconds need a longer margin.
    fn with_stamp_if_settled(&self, mut entry: Entry) -> Entry {
        let granularity = if entry.stamp.changed % 1_000_000_000 == 0 { 2_000_000_000 } else { 20_000_000 };
        if entry.stamp.changed > self.started - granularity {
            entry.stamp.changed = 0;
        }
        entry
    }
}

/// A failure to read the workspace, which a scan may skip. A failure to write the store is never skipped.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Unreadable(io::Error);

#[derive(Debug, thiserror::Error)]
#[error("cannot save {}: {:#}", .0.display(), .1)]
struct Unsaved(PathBuf, anyhow::Error);
