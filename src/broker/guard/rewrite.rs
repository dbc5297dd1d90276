//! The versions of files that the guard writes, which no ledger has.

use std::path::Path;

use autohand_sandbox::ledger::FileState;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rewrite {
    /// The version that it is a copy of. `None` if it takes back a change of the jail's.
    pub copied: Option<FileState>,
    pub written: FileState,
}

impl Rewrite {
    /// After a change of the jail's was taken back. `None` if nothing is at `path`.
    pub(super) fn taken_back_at(path: &Path) -> Option<Self> {
        Some(Self { copied: None, written: FileState::from(&path.symlink_metadata().ok()?) })
    }
}
