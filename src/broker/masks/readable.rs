//! The versions of files with secret names that may be read: the jail's own, and harmless ones. They count
//! wherever the file is moved, and in later runs.
//!
//! Each is an empty file that is named after the version.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use autohand_sandbox::secrets::FileVersion;

use crate::base::files::{self, FileStamp};

/// A younger record may be that of a file which another jail has only just written.
const KEPT_AT_LEAST: Duration = Duration::from_secs(60);

pub struct ReadableVersions {
    folder: PathBuf,
    /// The latest that this run has seen of each inode.
    seen: BTreeMap<u64, FileVersion>,
}

impl ReadableVersions {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, seen: BTreeMap::new() }
    }

    pub fn has(&self, version: FileVersion) -> bool {
        self.seen.get(&version.inode) == Some(&version) || self.folder.join(name_of(version)).exists()
    }

    pub fn add(&mut self, version: FileVersion) -> io::Result<()> {
        if !self.has(version) {
            files::create_private(&self.folder)?;
            fs::write(self.folder.join(name_of(version)), "")?;
        }
        self.seen.insert(version.inode, version);
        Ok(())
    }

    pub fn seen(&self) -> BTreeSet<FileVersion> {
        self.seen.values().copied().collect()
    }

    /// Call it when the whole workspace has been searched.
    pub fn forget_unseen(&self) {
        let seen: HashSet<OsString> = self.seen.values().map(|version| name_of(*version).into()).collect();
        for record in self.folder.read_dir().into_iter().flatten().flatten() {
            let is_old = || FileStamp::of(&record.path()).is_some_and(|stamp| stamp.age() > KEPT_AT_LEAST);
            if !seen.contains(&record.file_name()) && is_old() {
                let _ = fs::remove_file(record.path());
            }
        }
    }
}

fn name_of(FileVersion { inode, born, modified, length }: FileVersion) -> String {
    format!("{inode}-{}.{}-{}.{}-{length}", born.0, born.1, modified.0, modified.1)
}
