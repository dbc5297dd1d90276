//! A `skills/` folder with the lock file beside it: the user's, or a project's.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, RenameFlags};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use super::bundle::Bundle;
use super::source::SkillSource;
use crate::base::files;

pub const LOCK_FILE: &str = "skill.lock.json";
const MAX_LOCK_BYTES: u64 = 1 << 20;
const VERSION: u32 = 1;
pub const STAGING: &str = ".staging-";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    #[serde(flatten)]
    pub source: SkillSource,
    pub commit: String,
    pub hash: String,
    /// The hash of what an install was replacing when it was killed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replacing: Option<String>,
    /// The files that came with CRLF line ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub crlf: Vec<String>,
}

impl Pin {
    pub fn new(source: SkillSource, commit: String, content: &Bundle) -> Self {
        Self { source, commit, hash: content.hash(), replacing: None, crlf: content.paths_with_crlf() }
    }

    /// The installed content, if `found` is that content or a CRLF checkout of it.
    pub fn content_in(&self, found: &Bundle) -> Option<Bundle> {
        found.as_hashed(&self.hash, &self.crlf)
    }
}

pub type Pins = BTreeMap<String, Pin>;

#[derive(Serialize, Deserialize)]
struct LockFile {
    version: u32,
    skills: Pins,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Installed {
    New,
    Replaced,
    Already,
}

/// The folder that holds `skills/` and the lock file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkillDir(pub PathBuf);

/// The name comes from a flag or a lock file, and is used as a folder's name.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter));
    let fits = (1..=super::manifest::MAX_NAME_CHARS).contains(&name.chars().count())
        && !name.starts_with(['.', '-']);
    ensure!(is_plain && fits, "{name:?} cannot name a skill: use up to 64 letters, digits, `-`, `_` and `.`");
    Ok(())
}

impl SkillDir {
    pub fn skills(&self) -> PathBuf {
        self.0.join("skills")
    }

    pub fn pins(&self) -> Result<Pins> {
        let file = self.0.join(LOCK_FILE);
        let read = || {
            let bytes = match file.canonicalize().and_then(|real| files::read_nofollow(&real, MAX_LOCK_BYTES))
            {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    return Ok(Pins::new());
                }
                read => read?,
            };
            let tree: serde_json::Value =
                serde_json::from_str(str::from_utf8(&bytes)?.trim_start_matches('\u{feff}'))?;
            ensure!(
                tree["version"] == VERSION,
                "its format is not version {VERSION}; a newer autohand may have written it"
            );
            let pins = LockFile::deserialize(tree)?.skills;
            pins.keys().try_for_each(|name| check_name(name))?;
            Ok(pins)
        };
        read().with_context(|| format!("cannot read {}", file.display()))
    }

    /// The lock file changes first, so that a skill of someone else's never passes for the user's.
    pub fn install(&self, name: &str, bundle: &Bundle, pin: Pin, force: bool) -> Result<Installed> {
        let (_lock, mut pins, folder) = self.lock_and_read(name)?;
        let present = match (pins.get(name), is_there(&folder)) {
            (None, true) => bail!(
                "{} was not installed by autohand; move it away, or choose another --name",
                folder.display()
            ),
            (Some(old), _) if !old.source.is_same_skill(&pin.source) => {
                bail!(
                    "{name} is installed from {}; remove it first, or choose another --name",
                    old.source.url
                )
            }
            (Some(old), true) => Some(unchanged_hash(&folder, old, force)?),
            (_, false) => None,
        };
        if present.as_ref() == Some(&pin.hash) {
            if pins.insert(name.into(), pin.clone()) != Some(pin) {
                self.save(&pins)?;
            }
            return Ok(Installed::Already);
        }
        let staging = self.stage(bundle)?;
        pins.insert(name.into(), Pin { replacing: present.clone(), ..pin.clone() });
        self.save(&pins)?;
        let how = if present.is_some() { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
        rustix::fs::renameat_with(CWD, staging.path().join("skill"), CWD, &folder, how).or_else(|_| {
            // Some file systems, such as NFS, have only the plain rename.
            present.iter().try_for_each(|_| fs::rename(&folder, staging.path().join("old")))?;
            fs::rename(staging.path().join("skill"), &folder)
        })?;
        pins.insert(name.into(), pin);
        self.save(&pins)?;
        Ok(if present.is_some() { Installed::Replaced } else { Installed::New })
    }

    /// Adds a skill that has no source, unless its name is taken.
    pub fn create(&self, name: &str, bundle: &Bundle) -> Result<()> {
        let (_lock, pins, folder) = self.lock_and_read(name)?;
        ensure!(!pins.contains_key(name) && !is_there(&folder), "{} is there already", folder.display());
        Ok(fs::rename(self.stage(bundle)?.path().join("skill"), folder)?)
    }

    pub fn remove(&self, name: &str, force: bool) -> Result<()> {
        let (_lock, mut pins, folder) = self.lock_and_read(name)?;
        let pin = pins.remove(name).with_context(|| format!("{name} was not installed by autohand"))?;
        // Written first, so that a full disk shows before anything is gone.
        let (staging, lock_file) = (self.staging()?, self.draft(&pins)?);
        if is_there(&folder) {
            unchanged_hash(&folder, &pin, force)?;
            fs::rename(&folder, staging.path().join("old"))?;
        }
        self.put_in_place(lock_file)
    }

    /// Waits for other installs, and clears away what a killed one has left.
    fn lock_and_read(&self, name: &str) -> Result<(File, Pins, PathBuf)> {
        check_name(name)?;
        let skills = self.skills();
        let lock = fs::create_dir_all(&skills).and_then(|()| File::open(&skills));
        let lock = lock.with_context(|| format!("cannot use {}", skills.display()))?;
        if lock.lock().is_ok() {
            let left = skills
                .read_dir()?
                .flatten()
                .filter(|it| it.file_name().to_string_lossy().starts_with(STAGING));
            left.for_each(|staging| _ = fs::remove_dir_all(staging.path()));
        }
        Ok((lock, self.pins()?, skills.join(name)))
    }

    fn staging(&self) -> Result<TempDir> {
        let staging = tempfile::Builder::new().prefix(STAGING).tempdir_in(self.skills());
        staging.with_context(|| cannot_write(&self.skills()))
    }

    fn stage(&self, bundle: &Bundle) -> Result<TempDir> {
        let staging = self.staging()?;
        bundle.write(&staging.path().join("skill")).with_context(|| cannot_write(&self.skills()))?;
        Ok(staging)
    }

    fn save(&self, pins: &Pins) -> Result<()> {
        self.put_in_place(self.draft(pins)?)
    }

    /// The new lock file, under a temporary name.
    fn draft(&self, pins: &Pins) -> Result<NamedTempFile> {
        let text = serde_json::to_string_pretty(&LockFile { version: VERSION, skills: pins.clone() })? + "\n";
        let write = || {
            let draft = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o666))
                .tempfile_in(&self.0)?;
            draft.as_file().write_all(text.as_bytes())?;
            draft.as_file().sync_all().map(|()| draft)
        };
        write().with_context(|| cannot_write(&self.0.join(LOCK_FILE)))
    }

    fn put_in_place(&self, draft: NamedTempFile) -> Result<()> {
        let file = self.0.join(LOCK_FILE);
        draft.persist(&file).map(drop).with_context(|| cannot_write(&file))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The hash of what `folder` holds, if losing that loses none of the user's edits.
fn unchanged_hash(folder: &Path, pin: &Pin, force: bool) -> Result<String> {
    let content = Bundle::read(folder).map(|found| pin.content_in(&found).unwrap_or(found));
    let hash = content.map(|content| content.hash()).unwrap_or_default();
    // No install makes a `.git`, and no hash covers one.
    let is_known =
        (hash == pin.hash || pin.replacing.as_ref() == Some(&hash)) && !is_there(&folder.join(".git"));
    ensure!(
        is_known || force,
        "{} has been changed since it was installed; --force discards the changes",
        folder.display()
    );
    Ok(hash)
}
