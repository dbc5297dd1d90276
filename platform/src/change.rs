//! What a [`crate::Watch`] and a [`crate::Witness`] report.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    /// On macOS it is the folder in which a name has changed.
    At(PathBuf),
    /// Too much has happened to tell.
    Overflow,
}

impl Change {
    /// `None` if it could be anywhere.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::At(path) => Some(path),
            Self::Overflow => None,
        }
    }
}

/// What one process did to a name in a folder, once or more often.
#[derive(Debug, PartialEq, Eq)]
pub struct Deed {
    pub act: Act,
    pub name: OsString,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Created,
    /// It had the file open for writing, and has let go of it.
    Wrote,
    MovedAway,
    MovedHere,
    Removed,
}
