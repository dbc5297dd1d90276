//! Files that may hold secrets, in folders that the jail can otherwise read.
//!
//! A restriction on a path comes too late for a file that the user has only just saved. So the supervisor
//! masks every file with such a name, unless it knows that this very version of it may be read.

mod logins;
mod names;
mod reader;
mod version;

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::logins::{blank_logins, has_login};
pub use self::names::SecretNames;
pub use self::reader::CheckedReader;
#[cfg(target_os = "linux")]
pub(crate) use self::reader::{contents_of, read_whole};
pub use self::version::FileVersion;
use crate::AbsPath;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretFiles {
    /// The names count only in these folders.
    pub folders: Vec<AbsPath>,
    pub names: SecretNames,
    /// What a masked file reads as, unless a restriction gives it another stand-in.
    pub stand_in: AbsPath,
    /// Files that the user has granted by name.
    pub granted: Vec<AbsPath>,
    /// The readable files that a symlink with a secret name leads to. They count as having that name.
    pub link_targets: BTreeSet<AbsPath>,
    /// The versions that the host has found harmless.
    pub readable: BTreeSet<FileVersion>,
    /// The names do not count in the subfolders of these.
    pub unsearched: BTreeSet<AbsPath>,
    /// The names that a folder in `unsearched` can have.
    pub unsearched_names: Vec<String>,
    /// The names do not count below a folder with this name.
    pub internal_name: String,
    /// The files in these folders read without the logins in their URLs.
    pub redacted: Vec<AbsPath>,
}

/// What the supervisor knows of a file with a secret name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Authorship {
    /// The jail has it open for writing.
    BeingWritten,
    /// Nobody has written it since the jail did.
    Jail(FileVersion),
    /// The jail cannot change it until the host calls it readable.
    Other(FileVersion),
}

impl SecretFiles {
    /// A granted file does not count, so that changing it never makes it the jail's own.
    pub fn has_secret_name(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.names.find(name).is_some())
            && self.inner(path).is_some()
            && !self.granted.iter().any(|file| **file == *path)
    }

    /// Whether the file at `path` is masked unless its version is known.
    pub fn covers(&self, path: &Path) -> bool {
        self.has_secret_name(path) && path.parent().is_some_and(|folder| self.is_searched(folder))
            || self.link_targets.contains(path)
    }

    /// Whether the names count for the files directly in `folder`.
    pub fn is_searched(&self, folder: &Path) -> bool {
        self.inner(folder)
            .is_some_and(|inner| !inner.iter().any(|name| name.eq_ignore_ascii_case(&self.internal_name)))
            && !folder.ancestors().skip(1).any(|above| self.unsearched.contains(above))
    }

    /// Whether some of `folder` is unsearched, or may become so because of a name in its path.
    pub fn may_go_unsearched(&self, folder: &Path) -> bool {
        let is_listed = |name: &std::ffi::OsStr| self.unsearched_names.iter().any(|it| name == it.as_str());
        !self.is_searched(folder) || self.inner(folder).is_some_and(|inner| inner.iter().any(is_listed))
    }

    /// The folder of `redacted` that `path` is, or lies in.
    pub fn redacted_folder(&self, path: &Path) -> Option<&AbsPath> {
        self.redacted.iter().find(|folder| folder.holds_in_any_case(path))
    }

    fn inner<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        self.folders
            .iter()
            .filter_map(|folder| path.strip_prefix(folder).ok())
            .min_by_key(|it| it.as_os_str().len())
    }
}
