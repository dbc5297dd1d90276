//! Remembers the remotes that a jail added, so that no later session takes them for the user's.
//!
//! Each is an empty file, named after the repository's inode, the remote's name and its URL.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::base::digest;
use crate::base::files::{self, FileId};
use crate::base::scrub::git::{self, ConfigEntry};

pub struct AddedRemotes {
    folder: PathBuf,
    repository: u64,
}

impl AddedRemotes {
    /// `home` is autohand's.
    pub fn of(home: &Path, common_folder: &Path) -> Self {
        let repository = FileId::of(common_folder).map_or(0, |it| it.inode);
        Self { folder: home.join("added-remotes"), repository }
    }

    /// Takes note of the remotes among `added`.
    pub fn record<'a>(&self, added: impl Iterator<Item = &'a ConfigEntry>) -> io::Result<()> {
        added.filter(|entry| is_address(entry)).try_for_each(|entry| {
            files::create_private(&self.folder)?;
            File::create(self.file(entry)).map(drop)
        })
    }

    pub fn has(&self, entry: &ConfigEntry) -> bool {
        is_address(entry) && self.file(entry).exists()
    }

    fn file(&self, entry: &ConfigEntry) -> PathBuf {
        let written = git::write(std::slice::from_ref(entry));
        self.folder.join(format!("{}-{}", self.repository, digest::of_blob(&written)))
    }
}

fn is_address(entry: &ConfigEntry) -> bool {
    entry.remote().is_some() || entry.section == "submodule" && entry.key == "url"
}
