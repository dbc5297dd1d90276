//! Which files the jail has changed. No command changes one without the supervisor, so the host
//! can tell the user's changes from the jail's.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rustix::fs::CWD;

use super::resolve::{Facts, Identity};
use crate::protocol::Evidence;

/// Past this, the ledger no longer vouches for anything.
const MAX_ENTRIES: usize = 1 << 20;

#[derive(Clone, Copy, Hash)]
pub enum Deed {
    /// Created, linked, opened for writing, or given other metadata.
    Changed,
    /// All that is in a folder comes with it.
    Moved,
}

/// Holds digests to stay small. A collision can only make a file look changed.
#[derive(Default)]
pub struct Ledger {
    entries: Mutex<HashSet<u64>>,
    hasher: RandomState,
}

impl Ledger {
    pub fn add(&self, deed: Deed, file: Identity) {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.len() < MAX_ENTRIES {
            entries.insert(self.hasher.hash_one((deed, file)));
        }
    }

    pub fn evidence(&self, path: &Path) -> Evidence {
        let entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let deeds = path.ancestors().map(|path| (Deed::Moved, path)).chain([(Deed::Changed, path)]);
        for (deed, path) in deeds {
            match Facts::at(CWD, path) {
                Ok(facts) if entries.contains(&self.hasher.hash_one((deed, facts.identity))) => {
                    return Evidence::Jail;
                }
                Ok(_) => {}
                Err(_) => return Evidence::None,
            }
        }
        if entries.len() < MAX_ENTRIES { Evidence::NotJail } else { Evidence::None }
    }
}
