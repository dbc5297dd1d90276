//! What a guarded file or folder holds at one moment.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::broker::files::{self, Stamp};

const MAX_ENTRIES: usize = 200_000;
/// Deeper files, such as a hook's dependencies, are known by their stamps alone.
const MAX_DEPTH_READ: usize = 2;
const MAX_BYTES_READ: u64 = 64 << 20;
/// Git runs no hook with such a name.
const INERT_ENDINGS: [&str; 2] = [".sample", ".quarantined"];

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

impl Node {
    pub fn contents(&self) -> Option<&[u8]> {
        match self {
            Self::File { contents, .. } => Some(contents),
            Self::Link(_) | Self::Opaque(_) => None,
        }
    }

    /// What git would store for it.
    pub fn as_blob(&self) -> Option<&[u8]> {
        match self {
            Self::Link(target) => Some(target.as_os_str().as_encoded_bytes()),
            Self::File { .. } | Self::Opaque(_) => self.contents(),
        }
    }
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

    // Breadth first, so that the hooks themselves are never past a limit.
    let (mut snapshot, mut pending) = (Snapshot::new(), VecDeque::from([(path.to_path_buf(), 0)]));
    let (mut listed, mut bytes) = (0, 0);
    while let Some((next, depth)) = pending.pop_front() {
        let Ok(metadata) = next.symlink_metadata() else { continue };
        let entries = metadata.is_dir().then(|| next.join(".").read_dir().ok()).flatten();
        let names = entries.map(|it| {
            it.flatten().take(MAX_ENTRIES + 1 - listed).map(|it| it.file_name()).collect::<Vec<_>>()
        });
        if let Some(names) = names.filter(|names| listed + names.len() <= MAX_ENTRIES) {
            listed += names.len();
            let is_inert = |name: &OsString| {
                INERT_ENDINGS.iter().any(|end| name.as_encoded_bytes().ends_with(end.as_bytes()))
            };
            pending
                .extend(names.iter().filter(|name| !is_inert(name)).map(|name| (next.join(name), depth + 1)));
            continue;
        }
        bytes += if depth <= MAX_DEPTH_READ { metadata.len() } else { 0 };
        let is_read = metadata.is_symlink() || depth <= MAX_DEPTH_READ && bytes <= MAX_BYTES_READ;
        let node = if is_read { node(&next, &metadata) } else { Node::Opaque(Stamp::from(&metadata)) };
        snapshot.insert(next, node);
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
