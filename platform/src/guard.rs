//! How the supervisor asks the host before it makes a change.
//!
//! The supervisor only knows which paths to ask about: those that match the policy's [`crate::Guarded`]
//! patterns, and the [`Sites`] that the host adds. The host decides what a change to them means.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;

use serde::{Deserialize, Serialize};

use crate::secrets::FileVersion;
use crate::{AbsPath, protocol};

/// Further paths to ask about. Each update adds to the earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sites {
    /// Exact paths.
    pub paths: Vec<AbsPath>,
    /// Folders, with everything below them.
    pub trees: Vec<AbsPath>,
    /// Trees that no longer need asking about.
    pub released: Vec<AbsPath>,
}

/// Only the last component of each path can be a symlink.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// A file is to be created, or opened for writing.
    Open {
        path: AbsPath,
        appends: bool,
    },
    /// A [staged](Decision::Stage) file holds the new contents of `path`. If it is not complete, another
    /// `Write` will follow.
    Write {
        path: AbsPath,
        is_complete: bool,
    },
    MakeFolder(AbsPath),
    MakeSymlink {
        path: AbsPath,
        target: std::ffi::OsString,
    },
    /// A FIFO, a socket or the like.
    MakeNode(AbsPath),
    Link {
        from: AbsPath,
        to: AbsPath,
    },
    /// A folder's move is always asked about, since anything can be in it.
    Move {
        from: AbsPath,
        to: AbsPath,
        exchanges: bool,
    },
    Remove(AbsPath),
    SetMode {
        path: AbsPath,
        mode: u32,
    },
}

impl Change {
    /// The path that is created, changed or removed.
    pub fn target(&self) -> &AbsPath {
        match self {
            Self::Open { path, .. }
            | Self::Write { path, .. }
            | Self::MakeFolder(path)
            | Self::MakeSymlink { path, .. }
            | Self::MakeNode(path)
            | Self::Link { to: path, .. }
            | Self::Move { to: path, .. }
            | Self::Remove(path)
            | Self::SetMode { path, .. } => path,
        }
    }

    /// The old path of a link or a move.
    pub fn source(&self) -> Option<&AbsPath> {
        match self {
            Self::Link { from, .. } | Self::Move { from, .. } => Some(from),
            _ => None,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &AbsPath> + Clone {
        [self.target()].into_iter().chain(self.source())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub change: Change,
    /// As [`crate::Process::id`]. `None` if the process can no longer be traced to its command.
    pub command: Option<u32>,
    /// The paths of the change whose file this jail created.
    pub created: Vec<AbsPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    /// The supervisor makes the change.
    Proceed,
    /// For [`Change::Open`]: the command writes to a file in memory, which comes back as [`Change::Write`].
    Stage,
    /// The host has put the contents at the target itself. The source of a move is yet to be removed.
    Done,
    /// The call fails with this errno.
    Fail(i32),
}

/// A file that the host has put on a new inode while it decided.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Renewal {
    pub device: u64,
    pub old: FileVersion,
    pub new: FileVersion,
}

/// The files that a supervisor shares with the host and with other jails.
pub struct GuardFiles {
    /// Where the [ledger](crate::ledger) goes.
    pub ledger: File,
    /// The supervisor holds a shared lock on this file during each change that it does not ask about.
    /// While the host holds the exclusive lock, no jail that shares the file changes anything.
    pub lock: File,
}

/// The host's end of the supervisor's questions. The jail changes nothing while one is open.
pub struct Questions(pub(crate) UnixStream);

impl Questions {
    /// `None` once the jail has ended. The file is that of a [`Change::Write`].
    pub fn next(&self) -> Option<(Question, Option<File>)> {
        let (question, mut fds) = protocol::receive(&self.0).ok()?;
        Some((question, fds.pop().map(File::from)))
    }

    /// Returns when the supervisor has acted on the decision.
    pub fn decide(&self, decision: Decision, renewals: &[Renewal]) -> io::Result<()> {
        protocol::send(&self.0, &(decision, renewals), &[])?;
        protocol::receive(&self.0).map(|((), _)| ())
    }

    /// Lets the jail go on, and adds the paths that need guarding after the change.
    pub fn resume(&self, sites: &Sites) -> io::Result<()> {
        protocol::send(&self.0, sites, &[])
    }
}
