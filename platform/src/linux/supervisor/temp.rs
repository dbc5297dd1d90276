//! The jail's share of `/tmp` and its like, which here are the host's own folders.
//!
//! Programs name these folders in their code, and a path that is to be executed cannot be
//! redirected. So the jail may add names there, owns what it added, and sees nothing else.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::Errno;

use super::resolve::{Facts, Identity};
use crate::{AbsPath, Rule, TEMP_FOLDERS};

const MAX_REMEMBERED: usize = 1 << 16;

pub struct Temp {
    folders: Vec<PathBuf>,
    /// The names that the jail added directly in those folders.
    own: HashMap<PathBuf, Identity>,
    /// Files that it made there, for when they have no name and are still open.
    made: HashSet<Identity>,
}

impl Temp {
    pub fn folders() -> Vec<PathBuf> {
        TEMP_FOLDERS.iter().filter_map(|folder| Path::new(folder).canonicalize().ok()).collect()
    }

    /// Also makes the folder for `TMPDIR`, where no name can clash with the host's.
    pub fn create(folders: Vec<PathBuf>) -> Option<(Self, AbsPath)> {
        let name = format!("jail-{:08x}", RandomState::new().hash_one(()) as u32);
        let mut candidates = folders.iter().map(|folder| folder.join(&name));
        let own = candidates.find(|folder| rustix::fs::mkdir(folder, Mode::RWXU).is_ok())?;
        let mut temp = Self { folders, own: HashMap::new(), made: HashSet::new() };
        temp.note(&own);
        Some((temp, AbsPath::new(own).ok()?))
    }

    pub fn is_shared_folder(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| folder == path)
    }

    /// Whether `path` is in a temp folder, with no `rule` for a place within that folder.
    pub fn decides(&self, path: &Path, rule: Option<&Rule>) -> bool {
        self.top_of(path).is_some_and(|top| rule.is_none_or(|rule| !rule.path.starts_with(top)))
    }

    pub fn is_own(&self, path: &Path, facts: Option<Facts>) -> bool {
        let Some(top) = self.top_of(path) else { return false };
        match facts {
            None if top == path => true,
            Some(facts) if top == path && facts.is_unlinked => self.made.contains(&facts.identity),
            Some(facts) if top == path => self.own.get(top) == Some(&facts.identity),
            _ => self.is_still_own(top),
        }
    }

    pub fn note(&mut self, changed: &Path) {
        if self.top_of(changed) != Some(changed) {
            return;
        }
        self.own.remove(changed);
        if let Ok(facts) = Facts::at(CWD, changed) {
            self.own.insert(changed.into(), facts.identity);
            self.note_unnamed(facts.identity);
        }
    }

    pub fn note_unnamed(&mut self, identity: Identity) {
        if self.made.len() == MAX_REMEMBERED {
            self.made.clear();
        }
        self.made.insert(identity);
    }

    /// For when no command is left to change anything meanwhile.
    pub fn remove_all(&mut self) {
        for path in self.own.keys().filter(|path| self.is_still_own(path)) {
            if let Ok(path) = std::ffi::CString::new(path.as_os_str().as_encoded_bytes()) {
                let _ = remove_tree(CWD, &path, 0);
            }
        }
        self.own.clear();
    }

    fn is_still_own(&self, top: &Path) -> bool {
        self.own.get(top).is_some_and(|own| Facts::at(CWD, top).is_ok_and(|now| now.identity == *own))
    }

    /// The part of `path` that lies directly in a temp folder.
    fn top_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let folder = self.folders.iter().find(|folder| path.starts_with(folder))?;
        path.ancestors().find(|ancestor| ancestor.parent() == Some(folder))
    }
}

/// The supervisor may fail to start, too.
impl Drop for Temp {
    fn drop(&mut self) {
        self.remove_all();
    }
}

/// Unlike `remove_dir_all`, this gets into the read-only folders that Go and Bazel leave.
fn remove_tree(from: BorrowedFd<'_>, name: &CStr, depth: u32) -> Result<(), Errno> {
    match rustix::fs::unlinkat(from, name, AtFlags::empty()) {
        Err(Errno::ISDIR) if depth < 2048 => {}
        removed => return removed,
    }
    let _ = rustix::fs::chmodat(from, name, Mode::RWXU, AtFlags::empty());
    let folder = rustix::fs::openat(from, name, OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
    for entry in Dir::read_from(&folder)?.map_while(Result::ok) {
        if ![c".", c".."].contains(&entry.file_name()) {
            let _ = remove_tree(folder.as_fd(), entry.file_name(), depth + 1);
        }
    }
    rustix::fs::unlinkat(from, name, AtFlags::REMOVEDIR)
}
