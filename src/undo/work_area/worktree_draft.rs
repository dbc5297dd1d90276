//! The place in which a worktree is made. It gets its real name only when it is whole, so a failure or a kill
//! leaves nothing that could be taken for the user's work.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::copy_dir::remove;
use crate::base::files;
use crate::undo::checkpoint::folder::OpenFolder;

/// Unless it is finished, dropping it removes the worktree and git's record of it.
pub struct Draft {
    /// `.NAME.draft/NAME`, since git names its record after the folder.
    pub folder: PathBuf,
    target: PathBuf,
    /// The repository's `worktrees` folder.
    records: PathBuf,
    _lock: File,
}

impl Draft {
    /// `target` must not exist. `common` is the repository's git folder.
    pub fn start(target: &Path, common: &Path) -> Result<Self> {
        let name = target.file_name().context("a worktree needs a folder to lie beside")?;
        let outer =
            target.with_file_name([".".as_ref(), name, ".draft".as_ref()].join(std::ffi::OsStr::new("")));
        files::create_private(&outer).with_context(|| format!("cannot create {}", outer.display()))?;
        let lock = autohand_sandbox::open_without_symlinks(&outer)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another run is making the worktree {}", target.display());
        }
        let draft = Self {
            folder: outer.join(name),
            target: target.into(),
            records: common.join("worktrees"),
            _lock: lock,
        };
        draft
            .discard()
            .with_context(|| format!("cannot remove the unfinished worktree in {}", outer.display()))?;
        ensure!(
            draft.records_of(target).is_empty(),
            "git has a worktree at {}, which is missing; run `git worktree prune`",
            target.display()
        );
        fs::create_dir(&draft.folder)?;
        Ok(draft)
    }

    pub fn finish(self) -> io::Result<()> {
        for record in self.records_of(&self.folder) {
            let (record, new) = (OpenFolder::open(&record)?, "gitdir.new".as_ref());
            record.create_file(new)?.write_all(&[self.target.as_os_str().as_bytes(), b"/.git\n"].concat())?;
            record.rename(new, "gitdir".as_ref())?;
        }
        fs::rename(&self.folder, &self.target)
    }

    fn discard(&self) -> io::Result<()> {
        if !self.folder.exists() {
            return Ok(());
        }
        // The record gets the real name a moment before the folder does.
        let renamed = if self.target.exists() { Vec::new() } else { self.records_of(&self.target) };
        self.records_of(&self.folder).iter().chain(&renamed).try_for_each(|record| remove(record))?;
        remove(&self.folder)
    }

    fn records_of(&self, worktree: &Path) -> Vec<PathBuf> {
        let records = self.records.read_dir().into_iter().flatten().flatten().map(|record| record.path());
        let named =
            |record: &Path| Some(files::normalised(&record.join(files::read_path(&record.join("gitdir"))?)));
        records.filter(|record| named(record) == Some(worktree.join(".git"))).collect()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // What cannot be removed now is removed by the next try.
        let _ = self.discard().and_then(|()| fs::remove_dir(self.folder.with_file_name("")));
    }
}
