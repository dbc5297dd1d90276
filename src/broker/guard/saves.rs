//! Tells whether a command had a hand in a file that the host has saved by replacing it.
//!
//! No mount covers the new file while it is written, nor for a moment after it is in place. To get
//! bytes into it a command must open it, give it another name, or swap it for a file of its own.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use autohand_sandbox::{Act, Deed, Witness, open_unfollowed};

use crate::broker::files::{self, Identity, Stamp};

const MAX_DEEDS: usize = 1 << 16;
const MAX_NAMES_SEARCHED: usize = 200_000;
/// With the first steps of a save forgotten, a command could supply its own. It can keep git from the
/// processor between two steps, but not for this long.
const LONGEST_SAVE: Duration = Duration::from_secs(2);

/// What a save must show to count as the user's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proof<'a> {
    /// None will do: the file is judged as if the jail had written it.
    Impossible,
    /// Nothing wrote the file under its own name after it was saved. That misses a command that got
    /// at it under another, so it is only for files that do not make the host run anything.
    OneWriter,
    /// All that happened in its git folder was git's way of saving it. That folder is a mount in the
    /// jail, so no link to the file can be made outside it, nor in the `sealed` folders.
    GitAlone { sealed: &'a [PathBuf] },
}

/// Sees all that is done in one file's folder.
pub struct Lookout {
    witness: Witness,
    pub folder: Identity,
    name: OsString,
    lock: OsString,
    /// From the first on the file or its lock. `None` if some are lost.
    deeds: Option<Vec<Deed>>,
    latest_step: Instant,
}

impl Lookout {
    pub fn post(file: &Path, folder: Identity) -> Option<Self> {
        let open = open_unfollowed(file.parent()?).ok()?;
        let is_that_folder = Stamp::from(&open.metadata().ok()?).identity == folder;
        let witness = Witness::of(&open).ok().filter(|_| is_that_folder)?;
        let (name, lock) = (file.file_name()?.into(), lock_of(file).file_name()?.into());
        Some(Self { witness, folder, name, lock, deeds: Some(Vec::new()), latest_step: Instant::now() })
    }

    pub fn listen(&mut self) {
        let new = self.witness.take();
        let is_step = |deed: &Deed| deed.name == self.name || deed.name == self.lock;
        if new.as_ref().is_none_or(|new| new.iter().any(is_step)) {
            self.latest_step = Instant::now();
        } else if self.latest_step.elapsed() > LONGEST_SAVE || self.deeds.as_ref().is_some_and(Vec::is_empty)
        {
            return self.forget();
        }
        self.deeds = self.deeds.take().zip(new).and_then(|(mut deeds, new)| {
            deeds.extend(new);
            (deeds.len() <= MAX_DEEDS).then_some(deeds)
        });
    }

    pub fn forget(&mut self) {
        self.deeds = Some(Vec::new());
    }

    /// Whether `contents`, which `file` has just been seen to hold, are the user's alone.
    pub fn proves(&mut self, proof: Proof<'_>, file: &Path, contents: &[u8]) -> bool {
        // A writer shows among the deeds only once it has let go, so they come last.
        if has_writer(file).unwrap_or(true) {
            return false;
        }
        match proof {
            Proof::Impossible => false,
            Proof::OneWriter => self.saw_one_save(),
            Proof::GitAlone { sealed } => {
                // `truncate` opens nothing. It leaves half a line, or a hole.
                let is_whole = contents.ends_with(b"\n") && !contents.contains(&0);
                let born = file.symlink_metadata().and_then(|metadata| metadata.created());
                let had_no_link =
                    |(folder, born)| are_subfolders_older(folder, sealed, born).unwrap_or(false);
                is_whole && file.parent().zip(born.ok()).is_some_and(had_no_link) && self.saw_only_gits_save()
            }
        }
    }

    fn saw_one_save(&mut self) -> bool {
        self.listen();
        let is_save =
            |deed: &&Deed| deed.name == self.name && matches!(deed.act, Act::Wrote | Act::MovedHere);
        self.deeds.iter().flatten().filter(is_save).count() == 1
    }

    /// The mount left the one move onto the file to the host, whose git needs the other three steps too.
    fn saw_only_gits_save(&mut self) -> bool {
        self.listen();
        let on_lock =
            [Act::Created, Act::Wrote, Act::MovedAway].map(|act| Deed { act, name: self.lock.clone() });
        let mut save = on_lock.into_iter().chain([Deed { act: Act::MovedHere, name: self.name.clone() }]);
        self.deeds.as_ref().is_some_and(|deeds| deeds.len() == 4 && save.all(|deed| deeds.contains(&deed)))
    }
}

pub fn has_writer(file: &Path) -> io::Result<bool> {
    Witness::has_writer(&open_unfollowed(file)?)
}

/// Where git writes what is to become `file`.
pub fn lock_of(file: &Path) -> PathBuf {
    file.with_added_extension("lock")
}

/// A link shows only in the folder where it is made: in its ctime, which no process can set.
fn are_subfolders_older(top: &Path, sealed: &[PathBuf], than: SystemTime) -> io::Result<bool> {
    let (mut pending, mut searched) = (vec![top.to_path_buf()], 0);
    while let Some(folder) = pending.pop() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            searched += 1;
            if searched > MAX_NAMES_SEARCHED {
                return Ok(false);
            } else if entry.file_type()?.is_dir() && !files::is_within_any(&entry.path(), sealed) {
                pending.push(entry.path());
            }
        }
        // After the listing, which would miss a folder that was moved away first.
        if folder != top && Stamp::from(&folder.symlink_metadata()?).changed() >= than {
            return Ok(false);
        }
    }
    Ok(true)
}
