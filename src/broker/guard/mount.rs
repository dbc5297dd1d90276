//! Whether a read-only limit has kept the jail from a file.
//!
//! A mount enforces the limit only on the file that it was put on. The kernel drops it when the host
//! replaces that file, and a command that gets hold of the new one meanwhile can write it later too.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use autohand_sandbox::Evidence;

use super::saves::{self, Proof};
use super::snapshot::{self, Snapshot};
use super::{Circumstances, Tools};
use crate::broker::files::Identity;
use crate::broker::route::Route;

const ATTEMPTS: usize = 10;
const PAUSE: Duration = Duration::from_millis(5);

pub struct Mount {
    /// `None` if nothing is known to be covered.
    on: Option<Place>,
    /// Whether all that was done in its folder has been seen, from before it was last known to be there.
    is_witnessed: bool,
    may_be_held: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    file: Identity,
    folder: Identity,
}

impl Mount {
    /// For while the jail has no process.
    pub fn on(path: &Path) -> Self {
        Self { on: place_of(path), is_witnessed: false, may_be_held: has_other_names(path) }
    }

    /// Whether no command could write it at the last look.
    pub fn is_sealed(&self) -> bool {
        self.on.is_some() && !self.may_be_held
    }

    /// What is at `path` now, and whether all that has changed there since the last look is the host's.
    pub fn look(
        &mut self,
        (path, top): (&Path, &Path),
        proof: Proof<'_>,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
    ) -> (Snapshot, bool) {
        let mut saves = tools.saves.borrow_mut();
        let followed = self.on.filter(|place| saves.follow(path, place.folder));
        let (now, there) = self.cover_and_read(path, top, circumstances);
        let is_in_folder = |place: Place| there.is_some_and(|it| it.folder == place.folder);
        let is_hosts = if there == self.on {
            self.is_sealed()
        } else {
            // The mount kept the jail from replacing the file in its folder, so the host did.
            let contents = now.get(path).and_then(snapshot::Node::contents);
            self.is_witnessed
                && self.on.is_some_and(is_in_folder)
                && contents.is_some_and(|contents| saves.prove(proof, path, contents))
        };

        let was_in_reach = || there != self.on && (circumstances.evidence)(path) != Evidence::NotJail;
        self.may_be_held =
            circumstances.jail_was_active && (self.may_be_held || was_in_reach()) || has_other_names(path);
        (self.on, self.is_witnessed) = (there, followed.is_some_and(is_in_folder));
        (now, is_hosts)
    }

    /// The place comes too if the snapshot is of it, and it is covered.
    fn cover_and_read(
        &self,
        path: &Path,
        top: &Path,
        circumstances: &Circumstances<'_>,
    ) -> (Snapshot, Option<Place>) {
        // Some editors remove a file, and then write it anew.
        let is_being_saved =
            |there: Option<Place>| there.is_none() || saves::has_writer(path).unwrap_or(false);
        let mut covered = self.on;
        for attempts_left in (0..ATTEMPTS).rev() {
            // No command can move a covered file away and back.
            let (now, there) = (snapshot::take(path, top), place_of(path));
            if there == covered {
                return (now, there);
            }
            let now_covered = there.filter(|_| (circumstances.cover)(path));
            if self.on.is_some() && attempts_left > 1 && is_being_saved(there) {
                std::thread::sleep(PAUSE);
            } else {
                covered = now_covered;
            }
        }
        (snapshot::take(path, top), None)
    }
}

fn place_of(path: &Path) -> Option<Place> {
    let (file, folder) = (Identity::of(path)?, Identity::of(path.parent()?)?);
    Route::to(path).is_ok_and(|route| route.links.is_empty()).then_some(Place { file, folder })
}

/// A hard link has no mount, and outlasts the jail that made it.
fn has_other_names(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() > 1)
}
