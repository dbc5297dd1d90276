//! Which files a checkpoint saves. `docs/undo.md` states the rule.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};

use super::folder::OpenFolder;
use super::tree::{Entry, LeftOut};
use crate::base::git_index::{self, Index};
use crate::base::{build_folders, files};

const MAX_IGNORED_FILE_BYTES: u64 = 32 << 20;
const MAX_IGNORED_FOLDER_BYTES: u64 = 128 << 20;
const MAX_IGNORED_FOLDER_NAMES: u64 = 2000;

/// A folder with one of the [`build_folders::OFTEN`] names counts as build output only if it holds one of these.
const MARKERS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "CMakeCache.txt"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum CoverageKind {
    Listed,
    /// In a small ignored folder.
    Ignored,
    /// In a folder that would be left out, but for the files in it that git tracks.
    TrackedOnly(LeftOut),
    Git,
}

/// Which files are saved, within one folder.
#[derive(Clone)]
pub struct Coverage {
    kind: CoverageKind,
    patterns: Option<Arc<IgnoreStack>>,
    tracked: Option<Arc<Tracked>>,
    users_patterns: Arc<[u8]>,
}

struct IgnoreStack {
    own: Gitignore,
    outer: Option<Arc<IgnoreStack>>,
}

struct Tracked {
    worktree: PathBuf,
    git_folder: PathBuf,
    /// Sorted. Read when the first ignored name is met.
    names: OnceLock<Vec<Vec<u8>>>,
}

impl Coverage {
    pub fn new() -> Self {
        let users = gitconfig_excludes_path().and_then(|file| files::read(&file.canonicalize().ok()?).ok());
        Self {
            kind: CoverageKind::Listed,
            patterns: None,
            tracked: None,
            users_patterns: users.unwrap_or_default().into(),
        }
    }

    /// Whether git would not list `path`.
    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        self.matches(path, is_folder) && !self.tracks(path)
    }

    /// `file.ignored` must be set.
    pub fn of_file(&self, file: &Entry) -> Result<(), LeftOut> {
        match self.kind {
            _ if !file.ignored => Ok(()),
            CoverageKind::TrackedOnly(why) => Err(why),
            CoverageKind::Listed | CoverageKind::Ignored if file.size > MAX_IGNORED_FILE_BYTES => {
                Err(LeftOut::Large)
            }
            _ => Ok(()),
        }
    }

    /// The coverage inside `folder`, which holds `names`, and why it is to be left out, if it is.
    pub fn inside(&self, path: &Path, folder: &OpenFolder, names: &[OsString]) -> (Self, Option<LeftOut>) {
        let has = |name: &str| names.iter().any(|it| it == name);
        if path.ends_with(".git") {
            return (Self { kind: CoverageKind::Git, tracked: None, ..self.clone() }, None);
        }
        if self.kind == CoverageKind::Git || is_git_folder(has) && !self.matches(path, true) {
            return (Self { kind: CoverageKind::Git, ..self.clone() }, None);
        }
        let is_matched = self.matches(path, true);
        let left_out = match self.kind {
            _ if is_built(path, has, is_matched) => Some(LeftOut::Built),
            CoverageKind::TrackedOnly(why) => Some(why),
            CoverageKind::Listed if is_matched && !is_small(folder) => Some(LeftOut::Large),
            _ => None,
        };
        let is_tracked = (is_matched || left_out.is_some()) && self.tracks(path);
        let kind = match left_out {
            _ if is_matched && has(".git") && is_tracked => CoverageKind::Listed,
            Some(why) if is_tracked && is_matched => CoverageKind::TrackedOnly(why),
            _ if is_matched => CoverageKind::Ignored,
            _ => CoverageKind::Listed,
        };
        let mut inner = Self { kind, ..self.clone() };
        if kind == CoverageKind::Listed {
            if has(".git") {
                inner.enter_repository(path);
            }
            if has(".gitignore") {
                inner.add_patterns(path, &files::read(&path.join(".gitignore")).unwrap_or_default());
            }
        }
        (inner, left_out.filter(|_| !is_tracked))
    }

    fn enter_repository(&mut self, worktree: &Path) {
        let dot_git = worktree.join(".git");
        let pointer = files::read(&dot_git).unwrap_or_default();
        let git_folder =
            files::gitdir_from(&pointer).map_or(dot_git, |named| files::normalised(&worktree.join(named)));
        let common = files::read_path(&git_folder.join("commondir")).unwrap_or_default();
        let exclude = files::normalised(&git_folder.join(common).join("info/exclude"));
        let patterns = [&self.users_patterns[..], &files::read(&exclude).unwrap_or_default()].join(&b'\n');
        self.patterns = None;
        self.add_patterns(worktree, &patterns);
        self.tracked =
            Some(Arc::new(Tracked { worktree: worktree.into(), git_folder, names: OnceLock::new() }));
    }

    fn add_patterns(&mut self, folder: &Path, lines: &[u8]) {
        let mut builder = GitignoreBuilder::new(folder);
        for line in String::from_utf8_lossy(lines).lines() {
            // A pattern that is not understood only makes the checkpoint larger.
            let _ = builder.add_line(None, line.trim_start_matches('\u{feff}'));
        }
        if let Some(own) = builder.build().ok().filter(|own| !own.is_empty()) {
            self.patterns = Some(Arc::new(IgnoreStack { own, outer: self.patterns.take() }));
        }
    }

    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let nearest_first = std::iter::successors(self.patterns.as_deref(), |it| it.outer.as_deref());
        let mut verdicts = nearest_first.map(|patterns| patterns.own.matched(path, is_folder));
        self.kind != CoverageKind::Listed
            || path.as_os_str().as_bytes().ends_with(b"/.git")
            || verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    /// Whether the index has `path`, or something below it.
    fn tracks(&self, path: &Path) -> bool {
        let Some(tracked) = self.tracked.as_ref().filter(|_| !path.ends_with(".git")) else { return false };
        let Ok(name) = path.strip_prefix(&tracked.worktree) else { return false };
        let names = tracked.names.get_or_init(|| tracked_names(&tracked.git_folder));
        let first_from = |start: &[u8]| names.get(names.partition_point(|name| name.as_slice() < start));
        let (name, below) = (name.as_os_str().as_bytes(), [name.as_os_str().as_bytes(), b"/"].concat());
        first_from(name).is_some_and(|it| it == name)
            || first_from(&below).is_some_and(|it| it.starts_with(&below))
    }
}

/// Whether a folder that `has` these names is a repository's own, or a linked worktree's.
pub fn is_git_folder(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("objects") && has("refs") || has("commondir")) && !has(".git")
}

/// Whether `folder`, which `has` these names, holds dependencies or build output.
pub fn is_built(folder: &Path, has: impl Fn(&str) -> bool, is_ignored: bool) -> bool {
    let is_among = |names: &[&str]| names.iter().any(|name| folder.ends_with(name));
    is_among(build_folders::ALWAYS)
        || (is_ignored || is_among(build_folders::OFTEN)) && MARKERS.into_iter().any(has)
}

fn tracked_names(git_folder: &Path) -> Vec<Vec<u8>> {
    let beside = OpenFolder::open(git_folder).and_then(|folder| folder.names()).unwrap_or_default();
    let indexes =
        beside.iter().filter(|name| *name == "index" || name.as_bytes().starts_with(b"sharedindex."));
    let mut names = Vec::new();
    for bytes in
        indexes.filter_map(|name| files::read_up_to(&git_folder.join(name), git_index::MAX_BYTES).ok())
    {
        names.extend(Index::parse(&bytes).into_iter().flat_map(|index| index.entries).map(|it| it.name));
    }
    names.sort();
    names
}

/// Stops counting at the limit. Files that are left out anyway do not count for their size.
fn is_small(folder: &OpenFolder) -> bool {
    fn spend(folder: &OpenFolder, names: &mut u64, bytes: &mut u64) -> Option<()> {
        let listed = folder.names().unwrap_or_default();
        *names = names.checked_sub(listed.len() as u64)?;
        for entry in listed.iter().filter_map(|name| folder.stat(name).ok().flatten()) {
            if !entry.is_folder() {
                *bytes =
                    bytes.checked_sub(if entry.size > MAX_IGNORED_FILE_BYTES { 0 } else { entry.size })?;
            } else if let Ok(inner) = folder.enter(&entry.name)
                && !build_folders::ALWAYS.iter().any(|it| entry.name == *it)
            {
                spend(&inner, names, bytes)?;
            }
        }
        Some(())
    }
    spend(folder, &mut { MAX_IGNORED_FOLDER_NAMES }, &mut { MAX_IGNORED_FOLDER_BYTES }).is_some()
}
