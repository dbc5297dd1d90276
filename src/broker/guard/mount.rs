//! Whether a read-only limit has kept the jail from a file.
//!
//! A mount enforces the limit only on the file that it was put on. The kernel drops it when the host
//! replaces that file, and a command that gets hold of the new one meanwhile can write it later too.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::saves::{self, Lookout, Proof};
use super::snapshot::{self, Node, Snapshot};
use super::{Circumstances, Tools};
use crate::broker::files::{Identity, Stamp};
use crate::broker::route::Route;

const ATTEMPTS: usize = 10;
const PAUSE: Duration = Duration::from_millis(5);

pub struct Mount {
    /// `None` if nothing is known to be covered.
    on: Option<Place>,
    may_be_held: bool,
    /// Git's lock, if it has been there while a command ran.
    exposed_lock: Option<Identity>,
    lookout: Option<Lookout>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    file: Identity,
    folder: Identity,
}

/// A guarded path, the writable folder that it is in, and what the last look found there.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub path: &'a Path,
    pub top: &'a Path,
    pub seen: &'a Snapshot,
}

/// Who can have made the changes since the last look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Host,
    /// A command too, if one has run since.
    Anyone,
    /// Also a command that ran before that.
    AnyoneEarlier,
}

impl Mount {
    pub fn on(path: &Path) -> Self {
        Self { on: place_of(path), may_be_held: true, exposed_lock: None, lookout: None }
    }

    /// Whether no command could write it at the last look.
    pub fn is_sealed(&self) -> bool {
        self.on.is_some() && !self.may_be_held
    }

    pub fn look(
        &mut self,
        site @ Site { path, .. }: Site<'_>,
        proof: Proof<'_>,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
    ) -> (Snapshot, Author) {
        // These come before the snapshot, so that a save in between is either in it or yet to be heard of.
        let new_lookout = self.post_lookout(path, proof, tools);
        self.lookout.iter_mut().for_each(Lookout::listen);
        let lock_path = saves::lock_of(path);
        let lock = Identity::of(&lock_path);
        let (now, there) = self.cover_and_read(site, circumstances, tools);

        let is_replaced = there != self.on;
        let was_exposed_lock = is_replaced && there.is_some_and(|it| Some(it.file) == self.exposed_lock);
        let is_hosts = match there {
            Some(there) if is_replaced => self.is_proved(proof, path, there, &now),
            _ => !is_replaced && self.is_sealed(),
        };

        if proof == Proof::OneWriter {
            self.lookout.iter_mut().for_each(Lookout::forget);
        }
        let lookout = self.lookout.take().or(new_lookout);
        self.lookout = lookout.filter(|lookout| there.is_none_or(|there| there.folder == lookout.folder));
        self.exposed_lock =
            lock.filter(|_| lock == self.exposed_lock || circumstances.may_be_jails(&lock_path));
        // Even a command that slept may have had the file, or the folder, under its former name.
        self.may_be_held = circumstances.jail_was_active && (self.may_be_held || is_replaced)
            || now.keys().any(|file| has_other_names(file));
        self.on = there;

        match (is_hosts, was_exposed_lock) {
            (true, _) => (now, Author::Host),
            (false, false) => (now, Author::Anyone),
            (false, true) => (now, Author::AnyoneEarlier),
        }
    }

    fn post_lookout(&self, path: &Path, proof: Proof<'_>, tools: &Tools) -> Option<Lookout> {
        let place = self.on.filter(|_| self.lookout.is_none() && proof != Proof::Impossible)?;
        let left = tools.lookouts_left.get().checked_sub(1).filter(|_| path.is_file())?;
        tools.lookouts_left.set(left);
        Lookout::post(path, place.folder)
    }

    /// The mount kept the jail from replacing the file in its folder, so the first to do so was the host.
    fn is_proved(&mut self, proof: Proof<'_>, path: &Path, there: Place, now: &Snapshot) -> bool {
        // Git copies the old file, with whatever a command that holds it has just put there.
        let is_from_sound = proof == Proof::OneWriter || !self.may_be_held;
        let (Some(before), Some(lookout)) = (self.on, &mut self.lookout) else { return false };
        let contents = now.get(path).and_then(Node::contents);
        is_from_sound
            && before.folder == there.folder
            && contents.is_some_and(|contents| lookout.proves(proof, path, contents))
    }

    /// The place comes too if the snapshot is of it, and it is covered.
    fn cover_and_read(
        &self,
        Site { path, top, seen }: Site<'_>,
        circumstances: &Circumstances<'_>,
        tools: &Tools,
    ) -> (Snapshot, Option<Place>) {
        // Some editors remove a file, and then write it anew.
        let is_being_saved =
            |there: Option<Place>| there.is_none() || saves::has_writer(path).unwrap_or(false);
        let mut covered = self.on;
        for attempts_left in (0..ATTEMPTS).rev() {
            let started = Instant::now();
            let (now, there) = (snapshot::take(path, top), place_of(path));
            if there == covered {
                // No command can move a covered file away and back, except with a folder above it.
                let mut way = path.ancestors().skip(1).take_while(|folder| *folder != top);
                let has_stayed = |it: &Path| tools.pinned.contains(it) || is_unchanged_since(it, started);
                if !circumstances.jail_was_active || now == *seen || way.all(has_stayed) {
                    return (now, there);
                }
                std::thread::sleep(PAUSE);
                continue;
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

/// Renaming a folder counts as a change to it.
fn is_unchanged_since(folder: &Path, then: Instant) -> bool {
    Stamp::of(folder).is_some_and(|stamp| stamp.was_settled(then.elapsed()))
}

/// A hard link has no mount, and outlasts the jail that made it.
fn has_other_names(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() > 1)
}
