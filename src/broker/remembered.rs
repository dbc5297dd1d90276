//! Remembers files from one session to the next, outside the workspace: masked files and the user's
//! worktrees, which a jail could put out of the next walk's sight, and the repositories that a jail made.
//!
//! Each is a symlink named `KEY-DIGEST` to where the file was last seen. Creating one is atomic,
//! so sessions need no lock.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::base::digest;
use crate::base::files::{self, FileId};

pub struct RememberedFile {
    /// [`FileId::number`] if made by [`Self::of`]. Masked files and worktrees store the raw inode number.
    pub key: u64,
    pub path: PathBuf,
}

impl RememberedFile {
    /// The key is the inode number XOR the birth time, since a new file at the same path often gets the same inode number.
    pub fn of(path: &Path) -> Option<Self> {
        Some(Self { key: FileId::of(path)?.number(), path: path.into() })
    }

    pub fn all(folder: &Path) -> Vec<Self> {
        let read = |entry: fs::DirEntry| {
            let key = entry.file_name().to_str()?.split_once('-')?.0.parse().ok()?;
            Some(Self { key, path: entry.path().read_link().ok()? })
        };
        folder.read_dir().into_iter().flatten().flatten().filter_map(read).collect()
    }

    pub fn keep(&self, folder: &Path) -> io::Result<()> {
        files::create_private(folder)?;
        match std::os::unix::fs::symlink(&self.path, self.link_in(folder)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            created => created,
        }
    }

    pub fn is_kept(&self, folder: &Path) -> bool {
        self.link_in(folder).is_symlink()
    }

    pub fn forget(&self, folder: &Path) {
        let _ = fs::remove_file(self.link_in(folder));
    }

    fn link_in(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}-{}", self.key, digest::of_path(&self.path)))
    }
}
