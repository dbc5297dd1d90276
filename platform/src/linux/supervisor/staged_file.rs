//! A file in memory that a command writes in place of a guarded one. See [`super::staging`].

use std::fs::File;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::resolve::{FileFacts, FolderEntry, Identity};

/// Below 1024, which is the usual limit and the end of what `select` takes.
pub const DESCRIPTORS: Range<i32> = 1008..1024;

pub struct StagedFile {
    /// A separate open file description from the command's. The command's holds a `flock` until it is
    /// closed.
    pub memory: Arc<File>,
    pub identity: Identity,
    pub folder: OwnedFd,
    pub name: Vec<u8>,
    pub command: Option<u32>,
    /// A new file appears at once, since the command may use its name before it writes.
    pub is_new: bool,
    pub hides_refusal: bool,
    /// A digest of the file as it was opened.
    pub initial: u64,
    /// The digest of what the host was last sent, and whether its answer was final.
    pub submitted: Option<(u64, bool)>,
}

impl StagedFile {
    pub fn is_at(&self, entry: &FolderEntry) -> bool {
        self.name == entry.name
            && FileFacts::at(&self.folder, c"").is_ok_and(|it| it.identity == entry.folder.facts.identity)
    }

    pub fn move_to(&mut self, entry: &FolderEntry) {
        if let Ok(folder) = rustix::io::fcntl_dupfd_cloexec(&entry.folder.fd, 0) {
            (self.folder, self.name) = (folder, entry.name.clone());
        }
    }
}
