//! Writes a settings file: under a lock, from its text as it is now, and by renaming.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::edit::ConfigEdit;
use super::format::{Format, Table};
use super::parse::parse;
use super::read::{MAX_BYTES, is_present, text_of_file};
use crate::base::files;

/// Holds the lock until it is dropped.
pub struct ConfigEditor {
    /// Every access is relative to this descriptor, so that no symlink is followed after opening.
    folder: File,
    name: OsString,
    path: PathBuf,
    format: Format,
    saved: String,
    text: String,
}

impl ConfigEditor {
    /// For a file of the user's, which may be a link into their dotfiles.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let real = if is_present(path) { path.canonicalize()? } else { path.into() };
            let (folder, name) = real.parent().zip(real.file_name()).context("it is not a file")?;
            files::create_private(folder)?;
            Self::in_folder(File::open(folder)?, name, path)
        };
        open().with_context(|| format!("cannot change {}", path.display()))
    }

    pub(super) fn in_folder(folder: File, name: &OsStr, path: &Path) -> Result<Self> {
        // The file itself is replaced, so its folder is locked. Some network file systems have no locks.
        _ = folder.lock();
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let text = match rustix::fs::openat(&folder, name, flags, Mode::empty()).map(File::from) {
            Err(Errno::NOENT) => String::new(),
            Err(Errno::LOOP) => bail!("it is a symlink, which is not followed"),
            opened => text_of_file(opened?)?,
        };
        let format = Format::of(path)?;
        format.tree(&text).map_err(|error| error.in_file(path))?;
        Ok(Self { folder, name: name.into(), path: path.into(), format, saved: text.clone(), text })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn table(&self) -> Result<Table> {
        Ok(parse(self.format, &self.text).map_err(|error| error.in_file(&self.path))?.0)
    }

    /// Nothing changes unless the result is a valid file.
    pub fn apply(&mut self, changes: &[ConfigEdit]) -> Result<()> {
        let mut text = self.text.replace("\r\n", "\n");
        for change in changes {
            text = change.apply(self.format, &text)?;
        }
        parse(self.format, &text).map_err(|error| anyhow!(error.message))?;
        self.text = if self.saved.contains("\r\n") { text.replace('\n', "\r\n") } else { text };
        Ok(())
    }

    /// Returns where the old text was put, if there was any.
    pub fn replace_all(&mut self, table: &Table) -> Result<Option<PathBuf>> {
        self.text = self.format.render(table)?;
        if self.saved.trim().is_empty() || self.saved == self.text {
            return Ok(None);
        }
        let real = self.path.canonicalize()?;
        let backups = (1..).map(|number| real.with_added_extension(format!("{number}.bak")));
        let backup = backups.take(10_000).find(|path| !is_present(path)).context("too many backups")?;
        self.write(backup.file_name().unwrap_or_default(), &self.saved).map(|()| Some(backup))
    }

    /// Returns a notice if the file has keys without effect.
    pub fn save(self) -> Result<Option<String>> {
        ensure!(self.text.len() as u64 <= MAX_BYTES, "{} would be larger than 1 MiB", self.path.display());
        let (_, config) = parse(self.format, &self.text).map_err(|error| error.in_file(&self.path))?;
        if self.text != self.saved {
            self.write(&self.name, &self.text)?;
        }
        Ok(config.unused_keys_notice(&self.path))
    }

    /// Always with mode 0600, since any settings file may come to hold an API key.
    fn write(&self, name: &OsStr, text: &str) -> Result<()> {
        let temp_name = format!(".draft-{:016x}", RandomState::new().hash_one(()));
        let write = || -> std::io::Result<()> {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file =
                File::from(rustix::fs::openat(&self.folder, &temp_name, flags, Mode::RUSR | Mode::WUSR)?);
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            Ok(rustix::fs::renameat(&self.folder, &temp_name, &self.folder, name)?)
        };
        write()
            .inspect_err(|_| _ = rustix::fs::unlinkat(&self.folder, &temp_name, AtFlags::empty()))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
