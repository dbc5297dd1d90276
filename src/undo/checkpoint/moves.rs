//! What a task has moved out of a place that checkpoints do not cover. Under its new name it looks
//! like the task's own work, but it is the only copy, so undo must not remove it.

use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::edits::{self, Edit};
use super::folder::OpenFolder;
use super::kept::KeptBecause;
use super::objects::Objects;
use super::stored_path;
use super::tree::{Entry, EntryKind, Stamp, Tree, TreeChange};
use crate::base::files;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Moves {
    pub renamed: Vec<Renamed>,
    /// What came from inside a build or dependency folder.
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
    /// Finds the renames. The files must still be as `after` has them.
    pub fn find(changes: &[TreeChange], brought_in: Vec<PathBuf>) -> Self {
        let old = changes.iter().filter_map(|it| Some((&it.path, it.old.as_ref()?)));
        let unsaved: HashMap<_, _> = old
            .filter(|(_, entry)| entry.kind.is_unsaved())
            .map(|(path, it)| ((it.stamp.inode, it.stamp.changed, it.kind == EntryKind::UnsavedFolder), path))
            .collect();
        let mut renamed = Vec::<Renamed>::new();
        for path in changes.iter().filter(|it| it.new.is_some() && !unsaved.is_empty()).map(|it| &it.path) {
            let Ok(found) = path.symlink_metadata() else { continue };
            let from = unsaved.get(&(found.ino(), birth(&found).unwrap_or(0), found.is_dir()));
            let is_carried = renamed.last().is_some_and(|outer| path.starts_with(&outer.to));
            let from = from.filter(|from| **from != path && !is_carried);
            renamed.extend(from.map(|from| Renamed { from: from.to_path_buf(), to: path.clone() }));
        }
        Self { renamed, brought_in }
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
        let back = self.before.find(to, objects)?.map_or(Edit::Remove, Edit::Put);
        *snapshot =
            edits::apply(snapshot, &[(from.clone(), Edit::Remove), (to.clone(), back)].into(), objects)?;
        for outer in from.ancestors().skip(1) {
            let is_folder =
                |tree: &Tree| tree.find(outer, objects).map(|it| it.as_ref().is_some_and(Entry::is_folder));
            let remove =
                || OpenFolder::holding(outer).and_then(|(folder, name)| folder.remove_empty_folder(name));
            if is_folder(&self.before)? || !is_folder(snapshot)? || remove().is_err() {
                break;
            }
            *snapshot = edits::apply(snapshot, &[(outer.into(), Edit::Remove)].into(), objects)?;
        }
        Ok(true)
    }
}
