//! The jail's files in `/tmp` and the other temp folders, which on Landlock are the host's own.
//!
//! Programs name these folders in their code, and a path that is to be executed cannot be
//! redirected. So the jail may add names there, owns what it added, and can open nothing else.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::resolve::{FileFacts, FolderEntry, Identity};
use crate::guard::Renewal;
use crate::linux::files::TEMP_FOLDERS;
use crate::{AbsPath, Rule, is_within, posix};

const MAX_UNNAMED: usize = 1 << 16;

pub struct TempFiles {
    folders: Vec<PathBuf>,
    /// What the jail made, at any depth: another program may put its files in a folder of the jail's.
    own: HashSet<Identity>,
    /// The jail's files that have been unlinked. They may still be open.
    unnamed: HashSet<Identity>,
    /// The names that it added directly in the shared folders.
    top_level: HashSet<PathBuf>,
}

impl TempFiles {
    pub fn folders() -> Vec<PathBuf> {
        TEMP_FOLDERS.iter().filter_map(|folder| Path::new(folder).canonicalize().ok()).collect()
    }

    /// Also makes the folder for `TMPDIR`, where no name can clash with the host's.
    pub fn create(folders: Vec<PathBuf>) -> Option<(Self, AbsPath)> {
        let name = format!("jail-{:08x}", posix::random() as u32);
        let mut candidates = folders.iter().map(|folder| folder.join(&name));
        let own = candidates.find(|folder| rustix::fs::mkdir(folder, Mode::RWXU).is_ok())?;
        let mut temp =
            Self { folders, own: HashSet::new(), unnamed: HashSet::new(), top_level: HashSet::new() };
        temp.created(&own, FileFacts::at(CWD, &own).ok()?);
        Some((temp, AbsPath::new(own).ok()?))
    }

    pub fn is_shared_folder(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| folder.as_os_str() == path)
    }

    /// Whether `path` is in a temp folder, with no `rule` for a place within that folder.
    pub fn decides(&self, path: &Path, rule: Option<&Rule>) -> bool {
        decides(&self.folders, path, rule)
    }

    /// A file that is yet to be created is the jail's if it may add to that folder.
    pub fn is_own(&self, path: &Path, facts: Option<FileFacts>) -> bool {
        match (facts, path.parent()) {
            (Some(facts), _) => {
                self.own.contains(&facts.identity)
                    || facts.links == 0 && self.unnamed.contains(&facts.identity)
            }
            (None, Some(folder)) => {
                self.is_shared_folder(folder)
                    || FileFacts::at(CWD, folder).is_ok_and(|it| self.own.contains(&it.identity))
            }
            (None, None) => false,
        }
    }

    pub fn created(&mut self, path: &Path, facts: FileFacts) {
        if facts.links == 0 {
            return self.note_unlinked(facts.identity);
        }
        self.own.insert(facts.identity);
        self.note_top_level(path);
    }

    /// The host's copy of a file is the jail's only if the original was.
    pub fn renewed(&mut self, renewals: &[Renewal]) {
        for Renewal { device, old, new } in renewals {
            if self.own.contains(&Identity::of(*device, old)) {
                self.own.insert(Identity::of(*device, new));
            }
        }
    }

    pub fn removed(&mut self, entry: &FolderEntry) {
        self.top_level.remove(&entry.path);
        let is_gone = |facts: &FileFacts| facts.kind == FileType::Directory || facts.links == 1;
        if let Some(facts) = entry.existing.filter(|facts| is_gone(facts) && self.own.remove(&facts.identity))
        {
            self.note_unlinked(facts.identity);
        }
    }

    pub fn moved(&mut self, vacated: Option<&FolderEntry>, to: &FolderEntry) {
        vacated.into_iter().for_each(|from| _ = self.top_level.remove(&from.path));
        self.note_top_level(&to.path);
    }

    pub fn own_paths(&self) -> Vec<PathBuf> {
        self.top_level.iter().cloned().collect()
    }

    /// Call it only when no command is left that could change the files meanwhile.
    pub fn remove_all(&mut self) {
        for path in std::mem::take(&mut self.top_level) {
            if let Ok(path) = CString::new(path.into_os_string().into_encoded_bytes()) {
                let _ = self.remove_tree(CWD, &path, 0);
            }
        }
    }

    /// Keeps other programs' files. Makes folders writable first, since Go and Bazel create read-only
    /// ones.
    fn remove_tree(&self, from: BorrowedFd<'_>, name: &CStr, depth: u32) -> Result<(), Errno> {
        let facts = FileFacts::at(from, name)?;
        if !self.own.contains(&facts.identity) || depth > 2048 {
            return Ok(());
        } else if facts.kind != FileType::Directory {
            return rustix::fs::unlinkat(from, name, AtFlags::empty());
        }
        let _ = rustix::fs::chmodat(from, name, Mode::RWXU, AtFlags::empty());
        let folder = rustix::fs::openat(from, name, OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
        for entry in Dir::read_from(&folder)?.map_while(Result::ok) {
            if ![c".", c".."].contains(&entry.file_name()) {
                let _ = self.remove_tree(folder.as_fd(), entry.file_name(), depth + 1);
            }
        }
        rustix::fs::unlinkat(from, name, AtFlags::REMOVEDIR)
    }

    fn note_unlinked(&mut self, identity: Identity) {
        if self.unnamed.len() == MAX_UNNAMED {
            self.unnamed.clear();
        }
        self.unnamed.insert(identity);
    }

    fn note_top_level(&mut self, path: &Path) {
        if top_of(&self.folders, path) == Some(path) {
            self.top_level.insert(path.into());
        }
    }
}

/// Where the jail has file systems of its own: its temp folders and its terminals.
pub struct PrivateTemp {
    folders: Vec<PathBuf>,
    devices: Vec<(u32, u32)>,
}

impl PrivateTemp {
    pub fn find() -> Self {
        let folders = [TempFiles::folders(), vec!["/dev/pts".into()]].concat();
        let devices =
            folders.iter().filter_map(|it| Some(FileFacts::at(CWD, it).ok()?.identity.device)).collect();
        Self { folders, devices }
    }

    pub fn decides(&self, path: &Path, rule: Option<&Rule>) -> bool {
        decides(&self.folders, path, rule) || self.folders.iter().any(|folder| folder.as_os_str() == path)
    }

    /// Decides by device, since a descriptor from outside the jail, such as the binary's, can show a host
    /// path in `/tmp`.
    pub fn is_own(&self, facts: Option<FileFacts>) -> bool {
        facts.is_none_or(|facts| self.devices.contains(&facts.identity.device))
    }
}

fn decides(folders: &[PathBuf], path: &Path, rule: Option<&Rule>) -> bool {
    top_of(folders, path).is_some_and(|top| rule.is_none_or(|rule| !rule.path.starts_with(top)))
}

/// The part of `path` that lies directly in one of `folders`.
fn top_of<'a>(folders: &[PathBuf], path: &'a Path) -> Option<&'a Path> {
    let folder = folders.iter().find(|folder| is_within(path, folder))?;
    path.ancestors().find(|ancestor| ancestor.parent() == Some(folder))
}

/// Cleans up if the supervisor fails to start.
impl Drop for TempFiles {
    fn drop(&mut self) {
        self.remove_all();
    }
}
