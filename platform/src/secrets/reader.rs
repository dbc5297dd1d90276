//! Lets a builtin that reads many files apply the supervisor's rules itself. See [`crate::Reads::Checked`].

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::FileVersion;
use crate::{Policy, Verdict};

/// The supervisor's rules at one moment. What changes later is masked, as it would be there.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckedReader {
    /// Its `secrets` count the jail's own files as readable.
    policy: Policy,
    /// The inodes of the files that are hidden or masked, whatever their names.
    withheld: BTreeSet<u64>,
}

impl CheckedReader {
    #[cfg(target_os = "linux")]
    pub(crate) fn new(mut policy: Policy, withheld: BTreeSet<u64>) -> Self {
        let folders = policy.secrets.iter().flat_map(|secrets| &secrets.folders);
        let matters = |rule: &crate::Rule| {
            folders.clone().any(|it| rule.covers(it) || it.holds_in_any_case(&rule.path))
        };
        policy.rules.retain(|rule| matters(rule) && rule.access != crate::Access::Pinned);
        Self { policy, withheld }
    }

    /// Whether [`Self::open`] can be used for `path` and what lies below it.
    pub fn applies_to(&self, path: &Path) -> bool {
        matches!(self.policy.can_read(path), Verdict::Allowed(rule) if rule.access.is_grant())
            && self
                .policy
                .secrets
                .as_ref()
                .is_some_and(|it| it.inner(path).is_some() && it.redacted_folder(path).is_none())
    }

    /// Opens a regular file in the folders of [`super::SecretFiles`], by a path with no symlink in it. A
    /// masked file is an error.
    pub fn open(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        let refused = || io::Error::from(io::ErrorKind::PermissionDenied);
        let secrets = self.policy.secrets.as_ref().filter(|_| self.applies_to(path)).ok_or_else(refused)?;
        let file = crate::open_without_symlinks(path)?;
        let metadata = file.metadata()?;
        let version = FileVersion::from(&metadata);
        if !metadata.is_file() || self.withheld.contains(&version.inode) {
            return Err(refused());
        } else if !secrets.covers(path) {
            return Ok(Box::new(file));
        }
        let contents = secrets.readable.contains(&version).then(|| contents_of(&file, version));
        Ok(Box::new(io::Cursor::new(contents.transpose()?.flatten().ok_or_else(refused)?)))
    }
}

/// A file is copied into memory whole, so a larger one cannot be read.
const MAX_COPIED_BYTES: u64 = 256 << 20;

/// What `file` holds, or `None` if it is no longer at `version` once it has been read.
pub(crate) fn contents_of(file: &File, version: FileVersion) -> io::Result<Option<Vec<u8>>> {
    let contents = read_whole(file)?;
    Ok((FileVersion::from(&file.metadata()?) == version).then_some(contents))
}

pub(crate) fn read_whole(file: &File) -> io::Result<Vec<u8>> {
    if file.metadata()?.len() > MAX_COPIED_BYTES {
        return Err(rustix::io::Errno::FBIG.into());
    }
    let mut contents = Vec::new();
    file.take(MAX_COPIED_BYTES).read_to_end(&mut contents).map(|_| contents)
}
