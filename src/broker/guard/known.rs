//! What the guard keeps about each repository or folder of settings.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::exposure::{Exposure, Hazard, Root};
use super::view::Contents;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    User,
    /// A jail made it. Nothing that runs may be added to it.
    Made,
    /// A jail made it in a temp folder or an ignored one, and no other repository enters it. It may hold
    /// anything until the command ends.
    Throwaway,
}

pub struct KnownRoot {
    pub ownership: Ownership,
    pub exposure: Exposure,
    /// It was found before the jail changed anything in it, so its history is the user's.
    pub is_surveyed: bool,
}

/// One root that a change touches.
pub struct AffectedRoot {
    pub root: Root,
    pub ownership: Ownership,
    pub before: Exposure,
    pub after: Exposure,
    /// Whether the root must be scanned again after the change.
    pub may_differ: bool,
}

/// What would run before a command starts.
#[derive(Default)]
pub struct LastPass {
    pub hazards: HashSet<Hazard>,
    pub files: HashMap<PathBuf, Contents>,
}
