//! What a guarded file or folder holds at one moment.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::broker::files::{self, Stamp};

const MAX_ENTRIES: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    File {
        contents: Vec<u8>,
        mode: u32,
    },
    Link(PathBuf),
    /// Too large, closed to the user, or no ordinary file. It is known only by its stamp.
    Opaque(Stamp),
}

/// Folders do not appear, only what is in them.
pub type Snapshot = BTreeMap<PathBuf, Node>;

/// If a folder on the way from `top` is a link, or closed, that is all the snapshot holds.
pub fn take(path: &Path, top: &Path) -> Snapshot {
    let way: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| folder.starts_with(top)).collect();
    for folder in way.into_iter().rev() {
        match folder.symlink_metadata() {
            Ok(metadata) if metadata.is_symlink() => {
                return Snapshot::from([(folder.into(), node(folder, &metadata))]);
            }
            Ok(metadata) if metadata.is_dir() => {
                if folder
                    .join(".")
                    .symlink_metadata()
                    .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
                {
                    return Snapshot::from([(folder.into(), Node::Opaque(Stamp::from(&metadata)))]);
                }
            }
            _ => return Snapshot::new(),
        }
    }

    let (mut snapshot, mut pending, mut seen) = (Snapshot::new(), vec![path.to_path_buf()], 0);
    while let Some(next) = pending.pop() {
        seen += 1;
        if seen > MAX_ENTRIES {
            return Stamp::of(path).map(|stamp| (path.into(), Node::Opaque(stamp))).into_iter().collect();
        }
        let Ok(metadata) = next.symlink_metadata() else { continue };
        match metadata.is_dir().then(|| next.join(".").read_dir()) {
            Some(Ok(entries)) => {
                let names = entries.flatten().take(MAX_ENTRIES).map(|entry| entry.file_name());
                // Git never runs its samples.
                let names = names.filter(|name| !name.as_encoded_bytes().ends_with(b".sample"));
                pending.extend(names.map(|name| next.join(name)));
            }
            _ => drop(snapshot.insert(next.clone(), node(&next, &metadata))),
        }
    }
    snapshot
}

fn node(path: &Path, metadata: &std::fs::Metadata) -> Node {
    let read = match metadata.file_type() {
        kind if kind.is_symlink() => path.read_link().map(Node::Link).ok(),
        kind if kind.is_file() => {
            files::read(path).map(|contents| Node::File { contents, mode: metadata.mode() & 0o777 }).ok()
        }
        _ => None,
    };
    read.unwrap_or(Node::Opaque(Stamp::from(metadata)))
}
