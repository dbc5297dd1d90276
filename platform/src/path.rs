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

    pub(crate) fn holds_in_any_case(&self, path: &Path) -> bool {
        below_in_any_case(path, self).is_some()
    }

    pub(crate) fn depth(&self) -> usize {
        self.0.as_os_str().as_bytes()[1..].split(|byte| *byte == b'/').filter(|name| !name.is_empty()).count()
    }
}

/// `Path::strip_prefix` for paths in normal form, as the kernel gives them, at a fraction of the cost.
pub fn below(path: &Path, folder: impl AsRef<Path>) -> Option<&Path> {
    rest_after(path, folder.as_ref(), <[u8]>::eq)
}

/// As [`below`], but ignores letter case. On some file systems `.GIT` opens `.git`.
pub fn below_in_any_case<'a>(path: &'a Path, folder: &Path) -> Option<&'a Path> {
    rest_after(path, folder, <[u8]>::eq_ignore_ascii_case)
}

fn rest_after<'a>(path: &'a Path, folder: &Path, is_same: impl Fn(&[u8], &[u8]) -> bool) -> Option<&'a Path> {
    let folder = folder.as_os_str().as_bytes();
    let (head, rest) = path.as_os_str().as_bytes().split_at_checked(folder.len())?;
    let rest = match rest {
        [b'/', rest @ ..] => rest,
        rest if rest.is_empty() || folder == b"/" => rest,
        _ => return None,
    };
    is_same(head, folder).then(|| Path::new(OsStr::from_bytes(rest)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_a_path_is_what_strip_prefix_gives() {
        let paths = ["/", "/a", "/ab", "/a/b", "/a/bc", "/a/b/c", "/b"].map(Path::new);
        for (path, folder) in paths.into_iter().flat_map(|path| paths.map(|folder| (path, folder))) {
            let (rest, upper) = (path.strip_prefix(folder).ok(), folder.as_os_str().to_ascii_uppercase());
            assert_eq!(below(path, folder), rest, "{path:?} in {folder:?}");
            assert_eq!(below_in_any_case(path, upper.as_ref()), rest, "{path:?} in {upper:?}");
            assert_eq!(is_within(path, &upper), upper == "/", "{path:?} in {upper:?}");
        }
    }
}
