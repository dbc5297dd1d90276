//! The committed versions of tracked hooks, between which git may switch in the jail.
//!
//! A jail can commit too, and the next could then check that out. So the versions that appear during a
//! session are noted, each as an empty file named by its digest, until the user has checked them out.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::git::Git;
use super::snapshot::{Node, Snapshot};
use crate::broker::store;

pub struct CommittedHooks {
    notes: PathBuf,
    /// The notes that the versions from before this session have, or would have.
    earlier: HashSet<PathBuf>,
    /// From every tracked hooks folder of the user's.
    users: Vec<Vec<u8>>,
}

impl CommittedHooks {
    pub fn new(notes: PathBuf) -> Self {
        Self { notes, earlier: HashSet::new(), users: Vec::new() }
    }

    /// The user's versions of the files at or below `path`, which holds `present`.
    pub fn recall(&mut self, path: &Path, present: &Snapshot, git: &Git) -> Vec<Vec<u8>> {
        let mut versions = git.committed_versions(path);
        versions.retain(|version| {
            let note = self.note_of(version);
            let is_users = !note.exists() || is_present(version, present) && fs::remove_file(&note).is_ok();
            self.earlier.insert(note);
            is_users
        });
        self.users.extend_from_slice(&versions);
        versions
    }

    /// For a version that the user has put in a tracked folder since.
    pub fn learn(&mut self, node: &Node) {
        self.users.extend(node.as_blob().map(Vec::from));
    }

    pub fn users(&self) -> &[Vec<u8>] {
        &self.users
    }

    /// Call it when the jail has ended. Each of the `places` comes with what the user has there.
    pub fn note_new(&self, places: &BTreeMap<&Path, &Snapshot>, git: &Git) -> std::io::Result<()> {
        let is_outermost = |path: &Path| !path.ancestors().skip(1).any(|outer| places.contains_key(outer));
        for (path, known) in places.iter().filter(|(path, _)| is_outermost(path)) {
            for version in git.committed_versions(path) {
                let note = self.note_of(&version);
                if !self.earlier.contains(&note) && !is_present(&version, known) {
                    store::create_private(&self.notes)?;
                    fs::write(note, "")?;
                }
            }
        }
        Ok(())
    }

    fn note_of(&self, version: &[u8]) -> PathBuf {
        self.notes.join(hex::encode(Sha256::digest(version)))
    }
}

fn is_present(version: &[u8], snapshot: &Snapshot) -> bool {
    snapshot.values().filter_map(Node::as_blob).any(|blob| same_but_for_line_endings(version, blob))
}

/// A checkout may turn line feeds into CRLF.
pub fn same_but_for_line_endings(committed: &[u8], checked_out: &[u8]) -> bool {
    fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
        text.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line))
    }
    lines(committed).eq(lines(checked_out))
}
