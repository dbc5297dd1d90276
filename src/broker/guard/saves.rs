//! Tells whether a command had a hand in a file that the host has saved by replacing it.
//!
//! No mount covers the new file while it is written, nor for a moment after it is in place. To get
//! bytes into it a command must open it, give it another name, or swap it for a file of its own.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use autohand_sandbox::{Act, Deed, Witness, open_unfollowed};

use crate::broker::files::{self, Identity, Stamp};

const MAX_DEEDS: usize = 1 << 16;
const MAX_NAMES_SEARCHED: usize = 200_000;
/// A command can keep git from the processor between two steps of a save, but not for this long.
const LONGEST_SAVE: Duration = Duration::from_secs(5);

/// What a save must show to count as the user's.
#[derive(Clone, Copy)]
pub enum Proof<'a> {
    /// None will do: the file is judged as if the jail had written it.
    Impossible,
    /// Nothing wrote the file under its own name after it was saved. That misses a command that got
    /// at it under another, so it is only for files that do not make the host run anything.
    OneWriter,
    /// All that happened in this git folder was git's way of saving the file. The folder is a mount
    /// in the jail, so no link to the file can be made outside it, nor in the `sealed` folders.
    GitAlone { folder: &'a Path, sealed: &'a [PathBuf] },
}

#[derive(Default)]
pub struct Saves {
    witness: Option<Witness>,
    folders: HashSet<Identity>,
    /// Of the guarded files, and of their locks.
    names: HashSet<OsString>,
    /// All since a save may have begun that no sweep has judged. `None` stands for lost ones.
    deeds: Vec<Option<Deed>>,
    /// How many of them the sweep that is under way comes after.
    judged: usize,
    /// When a lock last went in another way than by a proved save. The git that made it may be yet to
    /// rename what a command has put there.
    lost_a_lock: Option<Instant>,
}

impl Saves {
    /// Without a witness, no save can be proved.
    pub fn call_witness(&mut self) {
        self.witness = Witness::new().ok();
    }

    /// Says whether the saves of `file`, which is in `folder`, are seen from now on.
    pub fn follow(&mut self, file: &Path, folder: Identity) -> bool {
        let (Some(witness), Some(parent), Some(name)) = (&self.witness, file.parent(), file.file_name())
        else {
            return false;
        };
        self.names.extend([name.into(), lock_of(name)]);
        let is_it =
            |open: &std::fs::File| open.metadata().is_ok_and(|it| Stamp::from(&it).identity == folder);
        self.folders.contains(&folder)
            || open_unfollowed(parent).is_ok_and(|open| is_it(&open) && witness.add(&open).is_ok())
                && self.folders.insert(folder)
    }

    /// The sooner this is called, the less of what came before a save counts against it.
    pub fn listen(&mut self) {
        let Some(witness) = &self.witness else { return };
        match witness.take() {
            Some(new) if self.deeds.is_empty() && !new.iter().any(|deed| self.names.contains(&deed.name)) => {
            }
            Some(new) if self.deeds.len() < MAX_DEEDS => self.deeds.extend(new.into_iter().map(Some)),
            _ => self.deeds.push(None),
        }
    }

    pub fn begin_sweep(&mut self) {
        self.listen();
        let is_half_a_save = self.deeds.iter().all(|deed| {
            deed.as_ref().is_some_and(|it| matches!(it.act, Act::Created | Act::Wrote) && is_lock(&it.name))
        });
        self.judged = if is_half_a_save { 0 } else { self.deeds.len() };
    }

    /// Call it when every guarded file has been looked at.
    pub fn end_sweep(&mut self) {
        let takes_a_lock = |deed: Deed| {
            matches!(deed.act, Act::Removed | Act::MovedAway)
                && is_lock(&deed.name)
                && self.names.contains(&deed.name)
        };
        if self.deeds.drain(..std::mem::take(&mut self.judged)).any(|deed| deed.is_none_or(takes_a_lock)) {
            self.lost_a_lock = Some(Instant::now());
        }
    }

    /// Whether `contents`, which `file` has just been seen to hold, are the user's alone.
    pub fn prove(&mut self, proof: Proof<'_>, file: &Path, contents: &[u8]) -> bool {
        let name = file.file_name().unwrap_or_default();
        // A writer shows among the deeds only once it has let go, so they come last.
        if has_writer(file).unwrap_or(true) {
            return false;
        }
        match proof {
            Proof::Impossible => false,
            Proof::OneWriter => {
                self.listen();
                let is_save =
                    |deed: &Deed| deed.name == name && matches!(deed.act, Act::Wrote | Act::MovedHere);
                self.deeds.iter().all(Option::is_some)
                    && self.deeds.iter().flatten().filter(|deed| is_save(deed)).count() == 1
            }
            Proof::GitAlone { folder, sealed } => {
                // `truncate` opens nothing. It leaves half a line, or a hole.
                let is_whole = contents.ends_with(b"\n") && !contents.contains(&0);
                let born = file.symlink_metadata().and_then(|metadata| metadata.created());
                is_whole
                    && file.parent() == Some(folder)
                    && self.lost_a_lock.is_none_or(|then| then.elapsed() > LONGEST_SAVE)
                    && born.and_then(|born| are_subfolders_older(folder, sealed, born)).unwrap_or(false)
                    && self.take_gits_save(name)
            }
        }
    }

    /// The mount left it to the host to make the one move onto `name`, so no deed is left for a command.
    fn take_gits_save(&mut self, name: &OsStr) -> bool {
        self.listen();
        let on_lock = [Act::Created, Act::Wrote, Act::MovedAway].map(|act| Deed { act, name: lock_of(name) });
        let mut save = on_lock.into_iter().chain([Deed { act: Act::MovedHere, name: name.into() }]);
        let is_all = self.deeds.len() == 4 && save.all(|deed| self.deeds.contains(&Some(deed)));
        if is_all {
            (self.deeds, self.judged) = Default::default();
        }
        is_all
    }
}

pub fn has_writer(file: &Path) -> io::Result<bool> {
    Witness::has_writer(&open_unfollowed(file)?)
}

fn lock_of(name: &OsStr) -> OsString {
    Path::new(name).with_added_extension("lock").into()
}

fn is_lock(name: &OsStr) -> bool {
    Path::new(name).extension() == Some("lock".as_ref())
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
