//! Where the secret files, repositories, editors' settings and sockets are. The folders are walked
//! once. After that, a file watch says which to read again.

mod ignored;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{DirEntry, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{DirEntryExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use autohand_sandbox::secrets::SecretNames;
use autohand_sandbox::watch::{Interest, Watch};
use autohand_sandbox::{AbsPath, Policy};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use self::ignored::Ignore;
use crate::base::build_folders;
use crate::base::files::{self, FileStamp};

/// The kernel takes no path much longer than this: on macOS, one more name must fit in 1024 bytes.
const MAX_PATH_BYTES: usize = if nix::libc::PATH_MAX < 4096 { 750 } else { 3500 };
/// With fewer folders, the work is done before a second thread has started.
const WORTH_THREADS: usize = 128;
const MAX_THREADS: usize = 8;

pub struct WorkspaceTree {
    tops: Vec<PathBuf>,
    policy: Policy,
    /// Notable in any letter case, but not deep in an ignored folder.
    names: Vec<String>,
    secrets: SecretNames,
    /// The folders of dependencies and build output whose subfolders are not walked.
    unsearched: BTreeSet<AbsPath>,
    /// By their paths as bytes, which compare several times faster.
    folders: BTreeMap<OsString, KnownFolder>,
    notable: BTreeSet<PathBuf>,
    /// The jail can edit `.gitignore`, so only the patterns from before it started count.
    ignores: HashMap<PathBuf, Arc<Ignore>>,
    /// The ignore patterns from outside the worktree. The walk still enters the folders that they match.
    excludes: Ignore,
    /// The folders that the first walk read. `None` during it.
    first: Option<HashSet<OsString>>,
    unreadable: BTreeSet<PathBuf>,
    /// Every path at which a socket has been seen, since a restarted server makes its socket at the same
    /// path.
    sockets: BTreeSet<PathBuf>,
    has_foreign_folder: bool,
    is_watched_whole: bool,
}

#[derive(Clone, Copy)]
struct KnownFolder {
    /// `None` if the folder had changed too recently for its times to show a later change.
    stamp: Option<FileStamp>,
    kind: FolderKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FolderKind {
    Ordinary,
    /// Git ignores it, and not its parent.
    Ignored,
    /// Only secrets are looked for here.
    InIgnored,
    /// An ignored folder of dependencies or build output. Its subfolders are not walked.
    Built,
}

#[derive(Default)]
struct FolderListing {
    subfolders: Vec<PathBuf>,
    notable: Vec<PathBuf>,
    sockets: Vec<PathBuf>,
    ignore: Option<Arc<Ignore>>,
}

struct FolderScan {
    metadata: Metadata,
    stamp: Option<FileStamp>,
    is_watched: bool,
    listing: Result<FolderListing, ErrorKind>,
}

impl WorkspaceTree {
    /// The first of `tops` is the workspace, and `excludes` are its patterns beside `.gitignore`.
    pub fn survey(
        tops: &[PathBuf],
        policy: &Policy,
        names: Vec<String>,
        secrets: SecretNames,
        excludes: Vec<u8>,
    ) -> Self {
        let mut tree = Self {
            tops: tops.to_vec(),
            policy: policy.clone(),
            names,
            secrets,
            unsearched: BTreeSet::new(),
            folders: BTreeMap::new(),
            notable: BTreeSet::new(),
            ignores: HashMap::new(),
            excludes: Ignore::new(&tops[0], excludes, None),
            first: None,
            unreadable: BTreeSet::new(),
            sockets: BTreeSet::new(),
            has_foreign_folder: false,
            is_watched_whole: true,
        };
        tree.walk(tops.iter().map(|top| (top.clone(), FolderKind::Ordinary)).collect(), None);
        let read = tree.folders.iter().filter(|(_, folder)| folder.kind == FolderKind::Ordinary);
        tree.first = Some(read.map(|(path, _)| path.clone()).collect());
        tree
    }

    /// Says whether the account has enough watches left. Call [`Self::refresh`] next.
    pub fn watch_with(&mut self, watch: &Watch) -> bool {
        self.is_watched_whole = self.folders.keys().all(|folder| add_watch(watch, folder.as_ref()));
        self.is_watched_whole
    }

    pub fn is_watched_whole(&self) -> bool {
        self.is_watched_whole
    }

    /// Reads every folder again whose time has changed.
    pub fn refresh(&mut self, watch: Option<&Watch>) {
        let known = Vec::from_iter(&self.folders);
        let is_same =
            in_parallel(&known, |(path, it)| it.stamp.is_some() && it.stamp == FileStamp::of(path.as_ref()));
        let changed = known.iter().zip(is_same).filter(|(_, is_same)| !is_same);
        let changed = Vec::from_iter(changed.map(|((path, it), _)| (PathBuf::from(path), it.kind)));
        changed.iter().for_each(|(path, _)| _ = self.folders.remove(path.as_os_str()));
        self.notable.retain(|path| path.symlink_metadata().is_ok());
        self.walk(changed, watch);
    }

    /// Handles a file watch event for `path`. Returns the notable paths that have appeared or gone.
    pub fn saw(&mut self, path: &Path, is_folder: bool, watch: &Watch) -> Vec<PathBuf> {
        let Some(outer) = path.parent().and_then(|it| self.folders.get(it.as_os_str())).copied() else {
            return Vec::new();
        };
        let is_notable = path.file_name().is_some_and(|name| self.is_notable(name, outer.kind));
        if !is_notable && !is_folder {
            return Vec::new();
        }
        let mut touched = Vec::from_iter(
            self.notable.range(path.to_path_buf()..).take_while(|it| it.starts_with(path)).cloned(),
        );
        touched.iter().for_each(|path| _ = self.notable.remove(path));
        if is_notable {
            self.notable.extend(path.symlink_metadata().ok().map(|_| path.into()));
            touched.push(path.into());
        }
        if let Some(worktree) =
            path.parent().filter(|_| outer.kind == FolderKind::Built && path.ends_with(".git"))
        {
            self.folders.remove(worktree.as_os_str());
            touched.extend(self.walk(vec![(worktree.into(), outer.kind)], Some(watch)));
        } else if is_folder && outer.kind == FolderKind::Built {
            self.unsearched.extend(path.parent().and_then(|it| AbsPath::new(it).ok()));
        } else if is_folder && self.is_walked(path) {
            let below = path.join("").into_os_string();
            let inner = self.folders.range(below.clone()..).map(|(it, _)| it);
            let inner = inner.take_while(|it| it.as_encoded_bytes().starts_with(below.as_encoded_bytes()));
            for gone in Vec::from_iter(inner.cloned().chain([path.into()])) {
                self.folders.remove(&gone);
            }
            touched.extend(self.walk(vec![(path.into(), self.kind_of(path, outer.kind))], Some(watch)));
        }
        // The walk does not enter every folder, so what was known in them is kept if it still exists.
        self.notable.extend(touched.iter().filter(|it| it.symlink_metadata().is_ok()).cloned());
        touched
    }

    /// Reads the folders that are not known, one level at a time, so that a wide one can be shared
    /// among threads. Returns the notable paths in them.
    fn walk(&mut self, mut level: Vec<(PathBuf, FolderKind)>, watch: Option<&Watch>) -> Vec<PathBuf> {
        let mut found = Vec::new();
        while !level.is_empty() {
            // One top may lie in another.
            level.retain(|(path, _)| !self.folders.contains_key(path.as_os_str()));
            let scans = in_parallel(&level, |(path, kind)| self.scan(path, *kind, watch));
            for ((path, kind), scan) in std::mem::take(&mut level).into_iter().zip(scans) {
                let Some(FolderScan { metadata, stamp, is_watched, listing }) = scan else { continue };
                self.is_watched_whole &= is_watched;
                if self.first.is_none() {
                    self.has_foreign_folder |= metadata.uid() != 0 && kind != FolderKind::InIgnored;
                    listing
                        .as_ref()
                        .err()
                        .into_iter()
                        .for_each(|error| self.cannot_read(&path, &metadata, *error));
                }
                let FolderListing { subfolders, notable, sockets, ignore } = listing.unwrap_or_default();
                // A worktree can have any name.
                let kind = if kind == FolderKind::Built && notable.iter().any(|it| it.ends_with(".git")) {
                    FolderKind::Ignored
                } else {
                    kind
                };
                found.extend(notable);
                self.sockets.extend(sockets);
                self.ignores.extend(ignore.map(|ignore| (path.clone(), ignore)));
                if kind != FolderKind::Built {
                    self.unsearched.remove(&*path);
                    level.extend(
                        subfolders.into_iter().map(|it| (self.kind_of(&it, kind), it)).map(|(a, b)| (b, a)),
                    );
                } else if !subfolders.is_empty() {
                    self.unsearched.extend(AbsPath::new(&path));
                }
                self.folders.insert(path.into(), KnownFolder { stamp, kind });
            }
        }
        self.notable.extend(found.iter().cloned());
        found
    }

    fn scan(&self, path: &Path, kind: FolderKind, watch: Option<&Watch>) -> Option<FolderScan> {
        // The watch comes first, so that no change falls between the two.
        let is_watched = watch.is_none_or(|watch| add_watch(watch, path));
        let metadata = path.symlink_metadata().ok().filter(Metadata::is_dir)?;
        // Taken before the folder is read, or a change during the read could go unnoticed.
        let stamp = FileStamp::from(&metadata).if_settled();
        Some(FolderScan { metadata, stamp, is_watched, listing: self.read(path, kind) })
    }

    fn read(&self, path: &Path, kind: FolderKind) -> Result<FolderListing, ErrorKind> {
        let mut listing = FolderListing::default();
        for entry in list(path)? {
            listing.sockets.extend(socket_at(&entry));
            let name = entry.file_name();
            listing.notable.extend(self.is_notable(&name, kind).then(|| entry.path()));
            listing.subfolders.extend(entry.file_type().is_ok_and(|it| it.is_dir()).then(|| entry.path()));
            if name == ".gitignore" && self.first.is_none() && kind == FolderKind::Ordinary {
                let text = files::read(&entry.path()).unwrap_or_default();
                listing.ignore = Some(Arc::new(Ignore::new(path, text, self.ignore_above(path).cloned())));
            }
        }
        listing.subfolders.retain(|it| self.is_walked(it));
        Ok(listing)
    }

    /// `outer` is the kind of the folder above.
    fn kind_of(&self, folder: &Path, outer: FolderKind) -> FolderKind {
        let is_ordinary = || !self.ignore_above(folder).is_some_and(|it| it.ignores(folder));
        match outer {
            FolderKind::Ordinary if is_ordinary() => FolderKind::Ordinary,
            _ if build_folders::names().any(|name| folder.ends_with(name)) => FolderKind::Built,
            FolderKind::Ordinary => FolderKind::Ignored,
            _ => FolderKind::InIgnored,
        }
    }

    fn is_notable(&self, name: &OsStr, folder: FolderKind) -> bool {
        self.secrets.find(name).is_some()
            || match folder {
                FolderKind::Ordinary => self.names.iter().any(|it| name.eq_ignore_ascii_case(it)),
                FolderKind::Ignored | FolderKind::Built => name.eq_ignore_ascii_case(".git"),
                FolderKind::InIgnored => false,
            }
    }

    fn is_walked(&self, folder: &Path) -> bool {
        folder.file_name().is_some_and(|name| !name.eq_ignore_ascii_case(".git"))
            && self.policy.can_read(folder).is_allowed()
    }

    fn ignore_above(&self, path: &Path) -> Option<&Arc<Ignore>> {
        path.ancestors().skip(1).find_map(|folder| self.ignores.get(folder))
    }

    /// An earlier jail may have made a folder unreadable, or nested it too deep, to hide a secret from the
    /// walk and reach it later.
    fn cannot_read(&mut self, path: &Path, metadata: &Metadata, kind: ErrorKind) {
        let can_be_reopened =
            metadata.uid() == rustix::process::geteuid().as_raw() || metadata.mode() & 0o001 != 0;
        if kind != ErrorKind::NotFound && can_be_reopened {
            self.unreadable.insert(path.into());
        }
    }

    /// Looks in every folder, ignored ones and git's too, for files with these inode numbers.
    pub fn search_everywhere(&mut self, inodes: &BTreeSet<u64>, is_start: bool) -> Vec<PathBuf> {
        let (mut pending, mut found) = (self.tops.clone(), Vec::new());
        while let Some(path) = pending.pop() {
            match list(&path) {
                Ok(entries) => {
                    for entry in entries {
                        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                            pending.push(entry.path());
                        } else if inodes.contains(&entry.ino()) {
                            found.push(entry.path());
                        }
                    }
                }
                Err(_) if !is_start => {}
                Err(kind) => path.symlink_metadata().iter().for_each(|it| self.cannot_read(&path, it, kind)),
            }
        }
        found
    }

    /// Some may no longer exist.
    pub fn notable(&self) -> impl Iterator<Item = &PathBuf> {
        self.notable.iter()
    }

    pub fn unsearched(&self) -> &BTreeSet<AbsPath> {
        &self.unsearched
    }

    pub fn was_there_at_start(&self, folder: &Path) -> bool {
        self.first.as_ref().is_some_and(|first| first.contains(folder.as_os_str()))
    }

    /// Whether git ignored `folder`, or one above it, when the jail started.
    pub fn is_ignored(&self, folder: &Path) -> bool {
        let way = folder.ancestors().take_while(|it| !self.tops.iter().any(|top| top == it));
        let is_excluded = |it: &Path| it.starts_with(&self.tops[0]) && self.excludes.ignores(it);
        let is_ignored =
            |it: &Path| self.ignore_above(it).is_some_and(|ignore| ignore.ignores(it)) || is_excluded(it);
        files::is_within_any(folder, &self.tops)
            && Vec::from_iter(way).into_iter().rev().take_while(|it| !it.ends_with(".git")).any(is_ignored)
    }

    pub fn folders_with_sockets(&self) -> BTreeSet<&Path> {
        let may_be_there = |socket: &&PathBuf| match socket.symlink_metadata() {
            Ok(metadata) => metadata.file_type().is_socket(),
            // The jail can make a folder unreadable for the walk, and readable again later.
            Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        };
        self.sockets.iter().filter(may_be_there).filter_map(|socket| socket.parent()).collect()
    }

    /// Whether this is root, with another account's folder to work in.
    pub fn has_foreign_folder(&self) -> bool {
        self.has_foreign_folder && rustix::process::geteuid().is_root()
    }

    /// Folders that could not be read at the start.
    pub fn unreadable(&self) -> impl Iterator<Item = &PathBuf> {
        self.unreadable.iter()
    }
}

/// Only the account's limit counts as a failure. A folder that has gone, or is closed, has nothing to show.
fn add_watch(watch: &Watch, folder: &Path) -> bool {
    !watch.add(folder, Interest::Names).is_err_and(|error| error.kind() == ErrorKind::StorageFull)
}

/// A jail that has used up the account's threads must not stop the walk.
fn in_parallel<T: Sync, U: Send>(items: &[T], scan: impl Fn(&T) -> U + Sync) -> Vec<U> {
    static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        let cores = std::thread::available_parallelism().ok()?.get();
        ThreadPoolBuilder::new().num_threads(cores.min(MAX_THREADS)).build().ok()
    });
    match (items.len() >= WORTH_THREADS).then(|| POOL.as_ref()).flatten() {
        Some(pool) => pool.install(|| items.par_iter().map(&scan).collect()),
        None => items.iter().map(scan).collect(),
    }
}

fn list(folder: &Path) -> Result<Vec<DirEntry>, ErrorKind> {
    if folder.as_os_str().len() > MAX_PATH_BYTES {
        return Err(ErrorKind::InvalidFilename);
    }
    // A folder that can be listed and not entered shows its names, and nothing about them.
    folder
        .join(".")
        .symlink_metadata()
        .and_then(|_| folder.read_dir()?.collect())
        .map_err(|error| error.kind())
}

fn socket_at(entry: &DirEntry) -> Option<PathBuf> {
    entry.file_type().is_ok_and(|kind| kind.is_socket()).then(|| entry.path())
}
