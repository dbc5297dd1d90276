//! Where the dotenv files, sockets and repositories are. After the first walk, only the folders that
//! have changed are read again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs::{DirEntry, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{DirEntryExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use autohand_sandbox::Policy;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::dotenv;
use super::ignored::Ignore;
use crate::broker::files::Stamp;

/// The kernel takes no path much longer than this: on macOS, one more name must fit in 1024 bytes.
const MAX_PATH_BYTES: usize = if nix::libc::PATH_MAX < 4096 { 750 } else { 3500 };
/// An ignored folder is not walked, but these names are tried at its top.
const TRIED_IN_IGNORED: [&str; 3] = [".env", ".env.local", ".git"];

/// People also ignore a folder because it holds secrets. Such a folder is small, so at the start
/// this many names of each are looked at.
const LISTED_IN_IGNORED: usize = 200;
/// Fewer folders are looked at before a second thread has started.
const WORTH_THREADS: usize = 128;
const MAX_THREADS: usize = 8;

pub struct Tree {
    tops: Vec<PathBuf>,
    policy: Policy,
    folders: Folders,
    /// The jail can edit `.gitignore`, so only the ones from before it started count.
    is_first_walk: bool,
    opaque: BTreeSet<PathBuf>,
    in_ignored: Vec<PathBuf>,
    /// Wherever one has been seen. A server that is restarted makes its socket in the same place.
    sockets: BTreeSet<PathBuf>,
    has_foreign_folder: bool,
}

/// By their paths as bytes, which compare several times faster.
type Folders = BTreeMap<OsString, Folder>;

#[derive(Default)]
struct Folder {
    stamp: Option<Stamp>,
    ignore: Option<Arc<Ignore>>,
    /// Each with whether it is ignored.
    subfolders: Vec<(OsString, bool)>,
    dotenvs: Vec<OsString>,
    sockets: Vec<PathBuf>,
    has_dot_git: bool,
    /// Git would take the folder itself for a repository.
    is_bare: bool,
}

/// A folder that is yet to be looked at.
struct Visit {
    path: PathBuf,
    outer: Option<Arc<Ignore>>,
    is_ignored: bool,
}

struct Look {
    metadata: Metadata,
    /// `None` if it has not changed.
    read: Option<Result<Folder, ErrorKind>>,
}

impl Tree {
    pub fn survey(tops: &[PathBuf], policy: &Policy) -> Self {
        let (tops, policy) = (tops.to_vec(), policy.clone());
        let mut tree = Self {
            tops,
            policy,
            folders: BTreeMap::new(),
            is_first_walk: true,
            opaque: BTreeSet::new(),
            in_ignored: Vec::new(),
            sockets: BTreeSet::new(),
            has_foreign_folder: false,
        };
        tree.refresh();
        tree.is_first_walk = false;
        tree
    }

    /// Goes down one level at a time, so that a wide one can be shared among threads.
    pub fn refresh(&mut self) {
        let mut before = std::mem::take(&mut self.folders);
        let top = |top: &PathBuf| Visit { path: top.clone(), outer: None, is_ignored: false };
        let mut level: Vec<Visit> = self.tops.iter().map(top).collect();
        while !level.is_empty() {
            // One top may lie in another.
            level.retain(|visit| !self.folders.contains_key(visit.path.as_os_str()));
            let looks = in_parallel(&level, |visit| self.look(visit, before.get(visit.path.as_os_str())));
            for (visit, look) in std::mem::take(&mut level).into_iter().zip(looks) {
                let Some(folder) = look.and_then(|look| self.learn(&visit, look, &mut before)) else {
                    continue;
                };
                level.extend(folder.subfolders.iter().map(|(name, is_ignored)| Visit {
                    path: visit.path.join(name),
                    outer: folder.ignore.clone(),
                    is_ignored: *is_ignored,
                }));
                self.folders.insert(visit.path.into(), folder);
            }
        }
    }

    fn look(&self, Visit { path, outer, is_ignored }: &Visit, known: Option<&Folder>) -> Option<Look> {
        let metadata = path.symlink_metadata().ok().filter(Metadata::is_dir)?;
        let stamp = Stamp::from(&metadata);
        // Judged before the folder is read: by afterwards, a fresh stamp may have grown old.
        let settled = stamp.if_settled();
        let read = known.is_none_or(|known| known.stamp != Some(stamp)).then(|| {
            let ignore = known.map_or(outer, |known| &known.ignore).clone();
            let folder = if *is_ignored { Folder::glance(path) } else { self.read(path, ignore)? };
            Ok(Folder { stamp: settled, ..folder })
        });
        Some(Look { metadata, read })
    }

    fn learn(
        &mut self,
        visit: &Visit,
        Look { metadata, read }: Look,
        before: &mut Folders,
    ) -> Option<Folder> {
        if self.is_first_walk {
            self.has_foreign_folder |= metadata.uid() != 0;
            if visit.is_ignored {
                self.look_into_ignored(&visit.path);
            }
            if let Some(Err(kind)) = read {
                self.cannot_read(&visit.path, &metadata, kind);
            }
        }
        let mut folder = read.map_or_else(|| before.remove(visit.path.as_os_str()), Result::ok)?;
        self.sockets.extend(folder.sockets.drain(..));
        Some(folder)
    }

    fn look_into_ignored(&mut self, ignored: &Path) {
        let (mut pending, mut budget) = (VecDeque::from([ignored.to_path_buf()]), LISTED_IN_IGNORED);
        while let Some(folder) = pending.pop_front().filter(|_| budget > 0) {
            for entry in folder.read_dir().into_iter().flatten().flatten().take(budget) {
                budget -= 1;
                self.sockets.extend(socket_at(&entry));
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push_back(entry.path());
                } else if dotenv::is_secret_name(&entry.file_name()) {
                    self.in_ignored.push(entry.path());
                }
            }
        }
    }

    fn read(&self, path: &Path, ignore: Option<Arc<Ignore>>) -> Result<Folder, ErrorKind> {
        let mut folder = Folder { ignore, ..Folder::default() };
        let (mut subfolders, mut has_head, mut has_ignore) = (Vec::new(), false, false);
        for entry in list(path)? {
            folder.sockets.extend(socket_at(&entry));
            let name = entry.file_name();
            if name.eq_ignore_ascii_case(".git") {
                folder.has_dot_git = true;
                continue;
            }
            has_head |= name.eq_ignore_ascii_case("HEAD");
            has_ignore |= name == ".gitignore";
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                subfolders.push(name);
            } else if dotenv::is_secret_name(&name) {
                folder.dotenvs.push(name);
            }
        }
        // As git asks: on some volumes, a name has other spellings.
        let has = |name| path.join(name).symlink_metadata().is_ok();
        folder.is_bare = has_head && has("HEAD") && (has("objects") && has("refs") || has("commondir"));
        if self.is_first_walk && has_ignore && !subfolders.is_empty() {
            folder.ignore = Some(Arc::new(Ignore::read(path, folder.ignore)));
        }
        for name in subfolders {
            let subfolder = path.join(&name);
            if self.policy.can_read(&subfolder).is_allowed() {
                folder
                    .subfolders
                    .push((name, folder.ignore.as_ref().is_some_and(|it| it.ignores(&subfolder))));
            }
        }
        Ok(folder)
    }

    /// An earlier jail may have closed a folder, or buried it, to open it again after the walk.
    fn cannot_read(&mut self, path: &Path, metadata: &Metadata, kind: ErrorKind) {
        let can_be_reopened =
            metadata.uid() == rustix::process::geteuid().as_raw() || metadata.mode() & 0o001 != 0;
        if kind != ErrorKind::NotFound && can_be_reopened {
            self.opaque.insert(path.into());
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

    pub fn dotenvs(&self) -> impl Iterator<Item = PathBuf> {
        let walked =
            self.folders().flat_map(|(path, folder)| folder.dotenvs.iter().map(|name| path.join(name)));
        walked.chain(self.in_ignored.iter().cloned())
    }

    pub fn folders_with_sockets(&self) -> BTreeSet<&Path> {
        let may_be_there = |socket: &&PathBuf| match socket.symlink_metadata() {
            Ok(metadata) => metadata.file_type().is_socket(),
            // The jail can close a folder, to open it again after the walk.
            Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        };
        self.sockets.iter().filter(may_be_there).filter_map(|socket| socket.parent()).collect()
    }

    /// Whether this is root, with another account's folder to work in.
    pub fn has_foreign_folder(&self) -> bool {
        self.has_foreign_folder && rustix::process::geteuid().is_root()
    }

    /// The folders that have a `.git` of any kind.
    pub fn worktrees(&self) -> impl Iterator<Item = &Path> {
        self.folders().filter(|(_, folder)| folder.has_dot_git).map(|(path, _)| path)
    }

    pub fn bare_repositories(&self) -> impl Iterator<Item = &Path> {
        self.folders().filter(|(_, folder)| folder.is_bare).map(|(path, _)| path)
    }

    /// Folders that could not be read at the start.
    pub fn opaque(&self) -> impl Iterator<Item = &PathBuf> {
        self.opaque.iter()
    }

    fn folders(&self) -> impl Iterator<Item = (&Path, &Folder)> {
        self.folders.iter().map(|(path, folder)| (Path::new(path), folder))
    }
}

impl Folder {
    fn glance(path: &Path) -> Self {
        let present = TRIED_IN_IGNORED.into_iter().filter(|name| path.join(name).symlink_metadata().is_ok());
        let (dot_git, dotenvs): (Vec<_>, Vec<_>) =
            present.map(OsString::from).partition(|name| name == ".git");
        Self { dotenvs, has_dot_git: !dot_git.is_empty(), ..Self::default() }
    }
}

/// A jail that has used up the account's threads must not stop the sweep.
fn in_parallel(level: &[Visit], look: impl Fn(&Visit) -> Option<Look> + Sync) -> Vec<Option<Look>> {
    static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
        let cores = std::thread::available_parallelism().ok()?.get();
        ThreadPoolBuilder::new().num_threads(cores.min(MAX_THREADS)).build().ok()
    });
    match (level.len() >= WORTH_THREADS).then(|| POOL.as_ref()).flatten() {
        Some(pool) => pool.install(|| level.par_iter().map(&look).collect()),
        None => level.iter().map(look).collect(),
    }
}

fn list(folder: &Path) -> Result<Vec<DirEntry>, ErrorKind> {
    if folder.as_os_str().len() > MAX_PATH_BYTES {
        return Err(ErrorKind::InvalidFilename);
    }
    // A folder that can be listed and not entered shows its names, and nothing about them.
    let entries = folder.join(".").read_dir().and_then(Iterator::collect);
    entries.map_err(|error| error.kind())
}

fn socket_at(entry: &DirEntry) -> Option<PathBuf> {
    entry.file_type().is_ok_and(|kind| kind.is_socket()).then(|| entry.path())
}
