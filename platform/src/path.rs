use std::ffi::OsString;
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

    pub(crate) fn depth(&self) -> usize {
        self.0.components().count()
    }
}

impl Deref for AbsPath {
    type Target = Path;

    fn deref(&self) -> &Path {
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
