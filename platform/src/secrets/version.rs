//! Tells one state of a file's contents from another.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// It stays the same through a rename, a `chmod` and a reboot, and differs after a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileVersion {
    pub inode: u64,
    /// Seconds and nanoseconds. It is zero on a file system that does not record it.
    pub born: (i64, u32),
    pub modified: (i64, u32),
    pub length: u64,
}

impl From<&Metadata> for FileVersion {
    fn from(metadata: &Metadata) -> Self {
        let born = metadata.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Self {
            inode: metadata.ino(),
            born: born.map_or((0, 0), |time| (time.as_secs() as i64, time.subsec_nanos())),
            modified: (metadata.mtime(), metadata.mtime_nsec() as u32),
            length: metadata.len(),
        }
    }
}
