//! What a [`crate::Watch`] reports.

use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    /// The file was closed after writing, or moved into place.
    Saved(PathBuf),
    /// It was created or written, and may still be open.
    Writing(PathBuf),
    /// Anything else. On macOS it is the folder in which a name has changed.
    Other(PathBuf),
    /// Too much has happened to tell.
    Overflow,
}

impl Change {
    /// `None` if it could be anywhere.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Saved(path) | Self::Writing(path) | Self::Other(path) => Some(path),
            Self::Overflow => None,
        }
    }
}
