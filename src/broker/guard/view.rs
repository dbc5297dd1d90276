//! The files as they are, or as they would be after a change.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::FileType;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use autohand_sandbox::Change;
use serde::{Deserialize, Serialize};

use super::rules::{COMMON_FOLDER, GIT_FOLDER_SIGNS};
use crate::base::files::{self, FileId};

/// The most that is read of a guarded file. Git's index is the largest.
pub const MAX_BYTES: u64 = crate::base::git_index::MAX_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Folder,
    File,
    Link,
    Other,
}

/// The contents of a file, a link or a special file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contents {
    File { bytes: Vec<u8>, mode: u32 },
    Link(OsString),
    Other,
}

impl Contents {
    /// Follows no link, in any part of `path`.
    pub fn of(path: &Path) -> io::Result<Self> {
        autohand_sandbox::open_without_symlinks(path.parent().unwrap_or(path))?;
        let metadata = path.symlink_metadata()?;
        Ok(match FileKind::from(metadata.file_type()) {
            FileKind::File => {
                Self::File { bytes: files::read_up_to(path, MAX_BYTES)?, mode: metadata.mode() & 0o777 }
            }
            FileKind::Link => Self::Link(path.read_link()?.into()),
            FileKind::Folder | FileKind::Other => Self::Other,
        })
    }

    /// What git would store for it.
    pub fn blob(&self) -> &[u8] {
        match self {
            Self::File { bytes, .. } => bytes,
            Self::Link(target) => target.as_encoded_bytes(),
            Self::Other => b"\0neither a file nor a link",
        }
    }
}

#[derive(Clone)]
enum Replacement {
    Absent,
    At(PathBuf),
    EmptyFolder,
    New(Rc<Contents>),
}

#[derive(Default)]
pub struct View {
    /// The paths that the change replaces. For a path below several, the first entry decides.
    edits: Vec<(PathBuf, Replacement)>,
    /// By present path. A command may hold a file open, so each is read once and judged as it was then.
    read: RefCell<HashMap<PathBuf, Rc<Contents>>>,
    /// Likewise. The paths of one repository share most of their folders.
    kinds: RefCell<HashMap<OsString, Option<FileKind>>>,
}

impl View {
    /// If `written` is given, it is the contents that the change's target will have.
    pub fn after(change: &Change, written: Option<Contents>) -> Self {
        let new = |contents| Replacement::New(Rc::new(contents));
        let arriving = written.map(new).unwrap_or_else(|| match change {
            Change::Open { .. } | Change::Write { .. } => {
                new(Contents::File { bytes: Vec::new(), mode: 0o644 })
            }
            Change::MakeFolder(_) => Replacement::EmptyFolder,
            Change::MakeSymlink { target, .. } => new(Contents::Link(target.clone())),
            Change::MakeNode(_) => new(Contents::Other),
            Change::Link { from, .. } | Change::Move { from, .. } => Replacement::At(from.to_path_buf()),
            Change::Remove(_) => Replacement::Absent,
            Change::SetMode { path, .. } => Replacement::At(path.to_path_buf()),
        });
        let mut edits = vec![(change.target().to_path_buf(), arriving)];
        if let Change::Move { from, to, exchanges } = change {
            edits.push((
                from.to_path_buf(),
                if *exchanges { Replacement::At(to.to_path_buf()) } else { Replacement::Absent },
            ));
        }
        Self { edits, ..Self::default() }
    }

    pub fn with_files(files: impl Iterator<Item = (PathBuf, Contents)>) -> Self {
        Self {
            edits: files.map(|(path, it)| (path, Replacement::New(Rc::new(it)))).collect(),
            ..Self::default()
        }
    }

    /// The present path of the file that will be at `path` after the change. `None` if the change creates it.
    pub fn present_path(&self, path: &Path) -> Option<PathBuf> {
        if let Replacement::At(path) = self.source(path) { Some(path) } else { None }
    }

    pub fn shape(&self, path: &Path) -> io::Result<Option<FileKind>> {
        Ok(match self.source(path) {
            Replacement::Absent => None,
            Replacement::At(path) => self.present_kind(&path)?,
            Replacement::EmptyFolder => Some(FileKind::Folder),
            Replacement::New(contents) => Some(match *contents {
                Contents::File { .. } => FileKind::File,
                Contents::Link(_) => FileKind::Link,
                Contents::Other => FileKind::Other,
            }),
        })
    }

    pub fn contents(&self, path: &Path) -> io::Result<Rc<Contents>> {
        match self.source(path) {
            Replacement::New(contents) => Ok(contents),
            Replacement::At(path) => {
                let known = self.read.borrow().get(&path).cloned();
                let contents = known.map_or_else(|| Contents::of(&path).map(Rc::new), Ok)?;
                self.read.borrow_mut().insert(path, Rc::clone(&contents));
                Ok(contents)
            }
            Replacement::Absent | Replacement::EmptyFolder => Err(ErrorKind::NotFound.into()),
        }
    }

    pub fn link_target(&self, path: &Path) -> Option<PathBuf> {
        match self.source(path) {
            Replacement::At(path) => {
                matches!(self.present_kind(&path), Ok(Some(FileKind::Link))).then(|| path.read_link().ok())?
            }
            Replacement::New(contents) => {
                if let Contents::Link(target) = &*contents {
                    Some(target.into())
                } else {
                    None
                }
            }
            Replacement::Absent | Replacement::EmptyFolder => None,
        }
    }

    /// Includes the names that the change removes.
    pub fn names(&self, folder: &Path) -> io::Result<BTreeSet<OsString>> {
        let listed = self.present_path(folder).map(|folder| unless_absent(folder.read_dir())).transpose()?;
        let present = listed.flatten().into_iter().flatten().map(|entry| Ok(entry?.file_name()));
        let edited = self.edits.iter().map(|(path, _)| path);
        let edited = edited.filter(|path| path.parent().is_some_and(|it| is_same_place(it, folder)));
        present.chain(edited.filter_map(|path| path.file_name()).map(|name| Ok(name.into()))).collect()
    }

    /// Whether `path` is a `.git` of any kind, or a folder that git would take for a repository.
    pub fn is_repository(&self, path: &Path) -> io::Result<bool> {
        let has = |name: &str| Ok::<_, io::Error>(self.shape(&path.join(name))?.is_some());
        Ok(match self.shape(path)? {
            Some(_) if is_dot_git(path) => true,
            Some(FileKind::Folder) => {
                has(GIT_FOLDER_SIGNS[0])? && has(GIT_FOLDER_SIGNS[1])? || has(COMMON_FOLDER)?
            }
            _ => false,
        })
    }

    fn present_kind(&self, path: &Path) -> io::Result<Option<FileKind>> {
        let mut kinds = self.kinds.borrow_mut();
        if let Some(kind) = kinds.get(path.as_os_str()) {
            return Ok(*kind);
        } else if path.parent().is_some_and(|folder| kinds.get(folder.as_os_str()) == Some(&None)) {
            return Ok(None);
        }
        let kind = unless_absent(path.symlink_metadata())?.map(|it| it.file_type().into());
        kinds.insert(path.into(), kind);
        Ok(kind)
    }

    fn source(&self, path: &Path) -> Replacement {
        for (edited, source) in &self.edits {
            let Some(rest) = autohand_sandbox::below_in_any_case(path, edited) else { continue };
            if !path.ancestors().nth(rest.iter().count()).is_some_and(|head| is_same_place(head, edited)) {
                continue;
            }
            return match source {
                _ if rest.as_os_str().is_empty() => source.clone(),
                Replacement::At(from) => Replacement::At(from.join(rest)),
                _ => Replacement::Absent,
            };
        }
        Replacement::At(path.into())
    }
}

/// Paths that differ only in letter case are the same if they lead to one inode, or if neither exists.
pub fn is_same_place(one: &Path, other: &Path) -> bool {
    let is_plain = || one.symlink_metadata().map_or(true, |it| it.is_dir() || it.nlink() == 1);
    one == other
        || one.as_os_str().eq_ignore_ascii_case(other) && FileId::of(one) == FileId::of(other) && is_plain()
}

/// Whether `path` is a repository now. An unreadable path is not.
pub fn is_repository(path: &Path) -> bool {
    View::default().is_repository(path).unwrap_or(false)
}

pub fn is_dot_git(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

impl From<FileType> for FileKind {
    fn from(kind: FileType) -> Self {
        let shapes =
            [(kind.is_dir(), Self::Folder), (kind.is_file(), Self::File), (kind.is_symlink(), Self::Link)];
        shapes.into_iter().find(|(is_it, _)| *is_it).map_or(Self::Other, |(_, shape)| shape)
    }
}
