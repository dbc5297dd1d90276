//! What is remembered of the files with secret names from one run to the next.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use autohand_sandbox::secrets::FileVersion;
use sha2::{Digest, Sha256};

use crate::base::files::{self, FileId};
use crate::broker::remembered::RememberedFile;
use crate::broker::store::Store;
use crate::broker::tree::WorkspaceTree;

pub struct MaskRecords {
    masked_folder: PathBuf,
    readable_folder: PathBuf,
    /// Paths and inodes, as of the last update.
    masked: BTreeSet<(PathBuf, u64)>,
    /// Paths and the numbers of their versions, as of the last update.
    readable: BTreeSet<(PathBuf, u64)>,
}

impl MaskRecords {
    /// Also returns where the files are that earlier sessions masked in `folders`.
    pub fn recall(tree: &mut WorkspaceTree, folders: &[PathBuf], store: &Store) -> (Self, BTreeSet<PathBuf>) {
        let mut records = RememberedFile::all(&store.masked);
        records.retain(|record| files::is_within_any(&record.path, folders));
        let is_in_place =
            |record: &RememberedFile| FileId::of(&record.path).is_some_and(|it| it.inode == record.inode);
        let (in_place, lost): (Vec<_>, Vec<_>) = records.into_iter().partition(is_in_place);
        let mut masked = BTreeSet::from_iter(in_place.into_iter().map(|record| record.path));
        // A jail that was killed may have moved a masked file's folder. It cannot have renamed the file.
        if !lost.is_empty() {
            let found = tree.search_everywhere(&lost.iter().map(|record| record.inode).collect(), true);
            let has_lost_name =
                |path: &PathBuf| lost.iter().any(|record| record.path.file_name() == path.file_name());
            masked.extend(found.into_iter().filter(has_lost_name));
            lost.iter().for_each(|record| record.forget(&store.masked));
        }
        let readable =
            RememberedFile::all(&store.readable).into_iter().map(|it| (it.path, it.inode)).collect();
        let (masked_folder, readable_folder) = (store.masked.clone(), store.readable.clone());
        (Self { masked_folder, readable_folder, masked: BTreeSet::new(), readable }, masked)
    }

    /// It asks the folder, where another jail in this workspace may just have put its own file.
    pub fn is_readable(&self, path: &Path, version: FileVersion) -> bool {
        RememberedFile { inode: number(version), path: path.into() }.is_kept(&self.readable_folder)
    }

    pub fn update(
        &mut self,
        masked: BTreeSet<(PathBuf, u64)>,
        readable: Vec<(PathBuf, FileVersion)>,
        has_moves: bool,
    ) -> io::Result<()> {
        let record = |(path, inode): &(PathBuf, u64)| RememberedFile { inode: *inode, path: path.clone() };
        masked.difference(&self.masked).try_for_each(|it| record(it).keep(&self.masked_folder))?;
        // A file that has vanished into an unreadable folder stays on record, and the next start searches for it.
        for gone @ (path, inode) in self.masked.difference(&masked) {
            let is_deleted =
                !has_moves && path.parent().is_some_and(Path::is_dir) && path.try_exists().is_ok();
            if is_deleted || masked.iter().any(|(_, found)| found == inode) {
                record(gone).forget(&self.masked_folder);
            }
        }
        let readable =
            BTreeSet::from_iter(readable.into_iter().map(|(path, version)| (path, number(version))));
        readable.difference(&self.readable).try_for_each(|it| record(it).keep(&self.readable_folder))?;
        let is_current = |(path, known): &&(PathBuf, u64)| {
            path.symlink_metadata().is_ok_and(|it| number(FileVersion::from(&it)) == *known)
        };
        let outdated = self.readable.difference(&readable).filter(|it| !is_current(it));
        outdated.for_each(|it| record(it).forget(&self.readable_folder));
        (self.masked, self.readable) = (masked, readable);
        Ok(())
    }
}

fn number(FileVersion { inode, born, modified, length }: FileVersion) -> u64 {
    let digest =
        Sha256::digest(format!("{inode} {}.{} {}.{} {length}", born.0, born.1, modified.0, modified.1));
    digest.iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte))
}
