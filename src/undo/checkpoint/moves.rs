//! What a task has moved out of a place that checkpoints do not cover. Under its new name it looks
//! like the task's own work, but it is the only copy, so undo must not remove it.

use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::folder::OpenFolder;
use super::kept::KeptBecause;
use super::objects::Objects;
use super::stored_path;
use super::tree::{self, Entry, EntryKind, Stamp, Tree};
use crate::base::files;

/// A file's times come from a clock that lags.
const CLOCK_LAG_NANOSECONDS: i64 = 50_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Moves {
    pub renamed: Vec<Renamed>,
    /// Files that are older than the task, and had no name in its checkpoint.
    #[serde(with = "stored_path::list")]
    pub brought_in: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Renamed {
    #[serde(with = "stored_path")]
    pub from: PathBuf,
    #[serde(with = "stored_path")]
    pub to: PathBuf,
}

/// The inode and birth time, by which an unsaved entry is recognised after a rename. The inode alone is
/// soon reused.
pub fn identity(path: &Path) -> Stamp {
    let stamp =
        |found: Metadata| Stamp { inode: found.ino(), modified: 0, changed: birth(&found).unwrap_or(0) };
    path.symlink_metadata().map(stamp).unwrap_or_default()
}

fn birth(found: &Metadata) -> Option<i64> {
    found.created().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

impl Moves {
    /// The files must still be as `after` has them. `started` is the task's start, in seconds since 1970.
    pub fn find(before: &Tree, after: &Tree, started: u64, objects: &Objects) -> io::Result<Self> {
        let changes = tree::changes(Path::new(""), before, after, objects)?;
        let old = changes.iter().filter_map(|it| Some((&it.path, it.old.as_ref()?)));
        let unsaved: HashMap<_, _> = old
            .filter(|(_, entry)| entry.kind.is_unsaved())
            .map(|(path, it)| ((it.stamp.inode, it.stamp.changed, it.kind == EntryKind::UnsavedFolder), path))
            .collect();
        let start = started.cast_signed().saturating_mul(1_000_000_000) - CLOCK_LAG_NANOSECONDS;

        let (mut moves, mut older) = (Self::default(), HashMap::new());
        for (path, new) in changes.iter().filter_map(|it| Some((&it.path, it.new.as_ref()?))) {
            let Ok(found) = path.symlink_metadata() else { continue };
            let born = birth(&found);
            if moves.renamed.last().is_some_and(|outer| path.starts_with(&outer.to)) {
                continue;
            }
            if let Some(&from) = unsaved.get(&(found.ino(), born.unwrap_or(0), found.is_dir())) {
                moves
                    .renamed
                    .extend((from != path).then(|| Renamed { from: from.clone(), to: path.clone() }));
            } else if new.kind == EntryKind::File
                && found.nlink() == 1
                && born.is_some_and(|born| (1..start).contains(&born))
            {
                older.insert(found.ino(), path.clone());
            }
        }
        if !older.is_empty() {
            before.walk(Path::new(""), objects, &mut |_, saved| {
                older.remove(&saved.stamp.inode);
                Ok(())
            })?;
        }
        moves.brought_in = older.into_values().collect();
        Ok(moves)
    }

    pub fn held(&self) -> HashMap<&Path, KeptBecause> {
        let renamed =
            self.renamed.iter().map(|it| (it.to.as_path(), KeptBecause::OnlyCopy(Some(it.from.clone()))));
        self.brought_in
            .iter()
            .map(|path| (path.as_path(), KeptBecause::OnlyCopy(None)))
            .chain(renamed)
            .collect()
    }
}

/// A rename that undo is to make, once the folders around its old name are back.
pub struct PendingRename {
    pub rename: Renamed,
    /// The snapshot that has it under its old name.
    pub before: Tree,
}

impl PendingRename {
    /// Does the rename, updates `snapshot` and `kept`, and returns whether it succeeded. What cannot be
    /// renamed stays in `kept`, which says where it is.
    pub fn apply(
        &self,
        snapshot: &mut Tree,
        kept: &mut BTreeMap<PathBuf, KeptBecause>,
        objects: &Objects,
    ) -> io::Result<bool> {
        let Renamed { from, to } = &self.rename;
        let rename = || {
            let ((source, name), (target, old_name)) = (OpenFolder::holding(from)?, OpenFolder::holding(to)?);
            source.move_to_free_name(name, &target, old_name)
        };
        if rename().is_err() {
            return Ok(false);
        }
        kept.retain(|path, _| !files::is_within_any(path, &[from.clone(), to.clone()]));
        *snapshot = snapshot.with(from, None, objects)?.with(to, self.before.find(to, objects)?, objects)?;
        for outer in from.ancestors().skip(1) {
            let is_folder =
                |tree: &Tree| tree.find(outer, objects).map(|it| it.as_ref().is_some_and(Entry::is_folder));
            let remove =
                || OpenFolder::holding(outer).and_then(|(folder, name)| folder.remove_empty_folder(name));
            if is_folder(&self.before)? || !is_folder(snapshot)? || remove().is_err() {
                break;
            }
            *snapshot = snapshot.with(outer, None, objects)?;
        }
        Ok(true)
    }
}
