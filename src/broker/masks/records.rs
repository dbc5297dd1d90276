//! Remembers the masked files from one run to the next, so that no jail can move one out of sight.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::base::files::{self, FileId};
use crate::broker::remembered::RememberedFile;
use crate::broker::store::Store;
use crate::broker::tree::WorkspaceTree;

pub struct MaskRecords {
    folder: PathBuf,
    /// Paths and inodes, as of the last update.
    masked: BTreeSet<(PathBuf, u64)>,
}

impl MaskRecords {
    /// Also returns where the files are that earlier sessions masked in `folders`.
    pub fn recall(tree: &mut WorkspaceTree, folders: &[PathBuf], store: &Store) -> (Self, BTreeSet<PathBuf>) {
        let mut records = RememberedFile::all(&store.masked);
        records.retain(|record| files::is_within_any(&record.path, folders));
        let is_in_place =
            |record: &RememberedFile| FileId::of(&record.path).is_some_and(|it| it.inode == record.key);
        let (in_place, lost): (Vec<_>, Vec<_>) = records.into_iter().partition(is_in_place);
        let mut masked = BTreeSet::from_iter(in_place.into_iter().map(|record| record.path));
        // A jail that was killed may have moved a masked file's folder. It cannot have renamed the file.
        if !lost.is_empty() {
            let found = tree.search_everywhere(&lost.iter().map(|record| record.key).collect(), true);
            let has_lost_name =
                |path: &PathBuf| lost.iter().any(|record| record.path.file_name() == path.file_name());
            masked.extend(found.into_iter().filter(has_lost_name));
            lost.iter().for_each(|record| record.forget(&store.masked));
        }
        (Self { folder: store.masked.clone(), masked: BTreeSet::new() }, masked)
    }

    pub fn update(&mut self, masked: BTreeSet<(PathBuf, u64)>, has_moves: bool) -> io::Result<()> {
        let record = |(path, inode): &(PathBuf, u64)| RememberedFile { key: *inode, path: path.clone() };
        masked.difference(&self.masked).try_for_each(|it| record(it).keep(&self.folder))?;
        // A file that has vanished into an unreadable folder stays on record, and the next start searches for it.
        for gone @ (path, inode) in self.masked.difference(&masked) {
            let is_deleted =
                !has_moves && path.parent().is_some_and(Path::is_dir) && path.try_exists().is_ok();
            if is_deleted || masked.iter().any(|(_, found)| found == inode) {
                record(gone).forget(&self.folder);
            }
        }
        self.masked = masked;
        Ok(())
    }
}
