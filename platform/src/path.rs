use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Error;

/// An absolute path with no `..` in it, so that comparing components compares places.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "OsString", into = "OsString")]
pub struct AbsPath(PathBuf);

impl AbsPath {
    pub fn new(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let plain = path.is_absolute()
            && !path.components().any(|part| part == Component::ParentDir)
            && !path.as_os_str().as_bytes().contains(&0);
        if plain { Ok(Self(path.components().collect())) } else { Err(Error::NotAbsolute(path.into())) }
    }

    /// Whether `path` is this path or lies below it. On some file systems `.GIT` opens `.git`.
    pub(crate) fn holds_in_any_case(&self, path: &Path) -> bool {
        self.holds(path, <[u8]>::eq_ignore_ascii_case)
    }

    pub(crate) fn holds(&self, path: &Path, is_same: impl Fn(&[u8], &[u8]) -> bool) -> bool {
        let (own, path) = (self.0.as_os_str().as_bytes(), path.as_os_str().as_bytes());
        let Some((head, rest)) = path.split_at_checked(own.len()) else { return false };
        (own == b"/" || matches!(rest.first(), None | Some(b'/'))) && is_same(head, own)
    }

    pub(crate) fn depth(&self) -> usize {
        self.0.as_os_str().as_bytes()[1..].split(|byte| *byte == b'/').filter(|name| !name.is_empty()).count()
    }
}

/// `Path::strip_prefix` for paths in normal form, as the kernel gives them, at a fraction of the cost.
pub fn below(path: &Path, folder: impl AsRef<Path>) -> Option<&Path> {
    let folder = folder.as_ref().as_os_str().as_bytes();
    let rest = match path.as_os_str().as_bytes().strip_prefix(folder)? {
        [b'/', rest @ ..] => rest,
        rest if rest.is_empty() || folder == b"/" => rest,
        _ => return None,
    };
    Some(Path::new(OsStr::from_bytes(rest)))
}

/// As [`below`], for `Path::starts_with`.
pub fn is_within(path: &Path, folder: impl AsRef<Path>) -> bool {
    below(path, folder).is_some()
}

impl Deref for AbsPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl std::borrow::Borrow<Path> for AbsPath {
    fn borrow(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for AbsPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl TryFrom<OsString> for AbsPath {
    type Error = Error;

    fn try_from(path: OsString) -> Result<Self, Error> {
        Self::new(path)
    }
}

impl From<AbsPath> for OsString {
    fn from(path: AbsPath) -> Self {
        path.0.into()
    }
}
