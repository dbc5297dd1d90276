//! Takes a snapshot. It reads only the files whose stamps differ from those in an earlier one.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::coverage::{Coverage, LeftOut};
use super::folder::{MAX_DEPTH, OpenFolder, has_vanished};
use super::moves;
use super::objects::{ObjectId, Objects};
use super::progress::WorkProgress;
use super::tree::{Entry, EntryKind, Stamp, Tree};

const MAX_THREADS: usize = 8;
/// Deeper folders are mostly too small to be worth a thread.
const MAX_DEPTH_TO_SHARE: usize = 3;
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
}

pub struct ScanRequest<'a> {
    pub roots: &'a [PathBuf],
    /// It is saved by its own rules, also if it lies in another root that ignores it.
    pub workspace: &'a Path,
    pub skipped: &'a [PathBuf],
    /// Files of this name are passed over as if they were not there.
    pub unseen_name: Option<&'a OsStr>,
    pub earlier: EarlierSnapshot<'a>,
}

pub struct Scanned {
    pub snapshot: Tree,
    /// What is left out and may be the user's work, unless the earlier snapshot left it out too.
    pub unprotected: Vec<PathBuf>,
}

struct Scan<'a> {
    request: &'a ScanRequest<'a>,
    objects: &'a Objects,
    progress: &'a WorkProgress,
    follows_pattern: bool,
    started: i64,
    spare_threads: AtomicUsize,
    unprotected: Mutex<Vec<PathBuf>>,
}

/// Where the scan is.
#[derive(Clone, Copy)]
struct ScanPosition<'a> {
    folder: &'a OpenFolder,
    coverage: &'a Coverage,
    depth: usize,
}

pub fn scan(request: &ScanRequest<'_>, objects: &Objects, progress: &WorkProgress) -> Result<Scanned> {
    let (EarlierSnapshot::Cache(earlier) | EarlierSnapshot::Pattern(earlier)) = request.earlier;
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let scan = Scan {
        request,
        objects,
        progress,
        follows_pattern: matches!(request.earlier, EarlierSnapshot::Pattern(_)),
        started: SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().try_into()?,
        spare_threads: AtomicUsize::new(threads - 1),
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
        let position = ScanPosition { folder: &folder, coverage: &coverage, depth: 0 };
        let entry = scan.entry(position, root, found, earlier.get(root))?;
        roots.extend(entry.map(|entry| Entry { name: root.into(), ..entry }));
    }
    let mut unprotected = scan.unprotected.into_inner().unwrap_or_else(PoisonError::into_inner);
    unprotected.sort();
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
        let was_unsaved = earlier.is_some_and(|earlier| earlier.kind == unsaved);
        let is_skipped = self.request.skipped.iter().any(|skipped| skipped.as_os_str() == path.as_os_str());
        let saved = match entry.kind {
            EntryKind::Special => Ok(Ok(())),
            _ if is_skipped || was_unsaved && self.follows_pattern => Ok(Err(LeftOut::Built)),
            EntryKind::Folder => self.save_folder(position, path, &mut entry, earlier),
            _ => self.save_file(position, &mut entry, earlier),
        };
        let is_worth_telling = match saved {
            Ok(Ok(())) => return Ok(Some(self.with_stamp_if_settled(entry))),
            Ok(Err(why)) => why == LeftOut::Large,
            Err(error) => match error.downcast_ref::<Unreadable>() {
                Some(Unreadable(cause)) if has_vanished(cause) => return Ok(None),
                Some(Unreadable(cause)) if cause.kind() == ErrorKind::PermissionDenied => true,
                _ if error.is::<Unsaved>() => return Err(error),
                _ => return Err(Unsaved(path.into(), error).into()),
            },
        };
        if is_worth_telling && !was_unsaved {
            self.unprotected.lock().unwrap_or_else(PoisonError::into_inner).push(path.into());
        }
        Ok(Some(Entry {
            kind: unsaved,
            size: 0,
            stamp: moves::identity(path),
            id: ObjectId::default(),
            ..entry
        }))
    }

    fn save_file(
        &self,
        position: ScanPosition<'_>,
        file: &mut Entry,
        earlier: Option<&Entry>,
    ) -> Result<Result<(), LeftOut>> {
        let earlier = earlier.filter(|earlier| earlier.kind == file.kind);
        if !(self.follows_pattern && earlier.is_some())
            && let Err(why) = position.coverage.of_file(file)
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
            self.objects.put_file(&open, file.size, &self.progress.cancelled)?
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
            return Ok(Err(LeftOut::Large));
        }
        let folder = outer.folder.enter_as_owner(entry, 0o500).map_err(Unreadable)?;
        let names = folder.names().map_err(Unreadable)?;
        let earlier = earlier.filter(|earlier| earlier.is_folder());
        let is_wanted = outer.depth == 0
            || self.request.workspace.starts_with(path)
            || self.follows_pattern && earlier.is_some();
        let around = if path == self.request.workspace { &Coverage::new() } else { outer.coverage };
        let coverage = match around.inside(path, &folder, &names, is_wanted) {
            Ok(coverage) => coverage,
            Err(why) => return Ok(Err(why)),
        };
        let known = match Tree::within(earlier, self.objects) {
            Err(error) if self.follows_pattern => return Err(error.into()),
            known => known.ok(),
        };
        let mut found = Vec::with_capacity(names.len());
        for name in names.iter().filter(|name| Some(name.as_os_str()) != self.request.unseen_name) {
            found.extend(folder.stat(name).map_err(Unreadable)?);
        }
        let position = ScanPosition { folder: &folder, coverage: &coverage, depth: outer.depth + 1 };
        let tree = self.entries(position, path, found, known.as_ref().unwrap_or(&Tree::default()))?;
        entry.id = match earlier {
            Some(earlier) if known.as_ref() == Some(&tree) => earlier.id,
            _ => tree.save(self.objects)?,
        };
        (entry.size, entry.stamp) = (0, Stamp { inode: entry.stamp.inode, ..Stamp::default() });
        Ok(Ok(()))
    }

    /// Shares the subfolders with any thread that is to spare.
    fn entries(
        &self,
        position: ScanPosition<'_>,
        path: &Path,
        found: Vec<Entry>,
        known: &Tree,
    ) -> Result<Tree> {
        let visit = |found: Entry| {
            let (path, earlier) = (path.join(&found.name), known.get(&found.name));
            self.entry(position, &path, found, earlier).transpose()
        };
        let (folders, files): (Vec<_>, Vec<_>) = found.into_iter().partition(Entry::is_folder);
        let helpers_wanted =
            if position.depth <= MAX_DEPTH_TO_SHARE { folders.len().saturating_sub(1) } else { 0 };
        let queue = Mutex::new(folders);
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let work = || std::iter::from_fn(next).filter_map(visit).collect::<Result<Vec<_>>>();
        let help = || {
            let done = work();
            self.spare_threads.fetch_add(1, Ordering::Relaxed);
            done
        };
        let take_thread =
            || self.spare_threads.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_sub(1));
        std::thread::scope(|threads| {
            let helpers: Vec<_> = (0..helpers_wanted)
                .map_while(|_| take_thread().ok())
                .filter_map(|_| std::thread::Builder::new().spawn_scoped(threads, help).ok())
                .collect();
            let mut entries = files.into_iter().filter_map(visit).collect::<Result<Vec<_>>>()?;
            entries.extend(work()?);
            for helper in helpers {
                entries.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok(entries.into_iter().collect())
        })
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
