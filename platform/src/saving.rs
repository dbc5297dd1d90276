//! How the supervisor lets the host save a version of a file that a command is about to destroy.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::{AbsPath, protocol};

/// About a file or a symlink.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SaveRequest {
    pub path: AbsPath,
    /// Where it was before the jail moved it. It is given only if `path` lies in a tree to skip.
    pub origin: Option<AbsPath>,
    pub reason: SaveReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SaveReason {
    /// A version that the jail did not make, or not at this path, is about to be changed in place.
    Write,
    /// Such a version is about to lose this name.
    Unlink,
    /// It has just been renamed to a path with one of the names given to [`crate::Jail::track_versions`].
    Arrival,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SaveReply {
    Proceed,
    /// Nothing at or below this path needs saving.
    Skip(AbsPath),
    /// The command's call fails.
    Refuse,
}

/// The host's end of the requests. The jail changes nothing while one is open.
pub struct SaveRequests {
    /// Where in the ledger the tracking began.
    pub ledger_start: u64,
    pub(crate) socket: UnixStream,
    /// Counts each start and each end of a save, so it is odd during one.
    pub(crate) activity: Arc<AtomicU64>,
}

impl SaveRequests {
    /// Returns when the tracking or the jail has ended.
    pub fn serve(self, mut save: impl FnMut(SaveRequest) -> SaveReply) {
        while let Ok((request, _)) = protocol::receive(&self.socket) {
            self.activity.fetch_add(1, Ordering::SeqCst);
            let _ = protocol::send(&self.socket, &save(request), &[]);
            self.activity.fetch_add(1, Ordering::SeqCst);
        }
    }
}
