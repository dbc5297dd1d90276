//! Which groups of calls a jail sends to its supervisor.

use super::restart;
use super::temp::TempFiles;
use crate::Reads;
use crate::linux::processes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallGroup {
    /// Every call that changes a file.
    Changes,
    Reads,
    /// See [`super::visibility`].
    Visibility,
    Sockets,
    /// Replaces `Sockets` where Landlock checks connections.
    SocketFiles,
    Signals,
    /// Replaces `Signals` where a PID namespace hides every outside process, and only the executor needs
    /// protecting.
    Executor,
    Ipc,
    /// See [`super::restart`].
    Restarts,
}

/// What the supervisor checks besides changes to files, which depends on the backend.
pub enum SupervisedCalls {
    /// bubblewrap: mounts and namespaces hide the host. Its unix sockets are checked here if Landlock
    /// cannot hide them.
    InNamespaces { checks_sockets: bool },
    /// Landlock: reads, sockets, signals, IPC and the temp folders are all checked here.
    Everything(TempFiles),
}

impl SupervisedCalls {
    pub fn groups(&self) -> Vec<CallGroup> {
        let mut groups = match self {
            Self::InNamespaces { checks_sockets } => {
                let can_copy_sockets =
                    processes::copy_descriptor(rustix::process::getpid(), libc::STDERR_FILENO).is_ok();
                vec![
                    CallGroup::Executor,
                    if *checks_sockets || !can_copy_sockets {
                        CallGroup::Sockets
                    } else {
                        CallGroup::SocketFiles
                    },
                ]
            }
            Self::Everything(_) => {
                vec![
                    CallGroup::Reads,
                    CallGroup::Visibility,
                    CallGroup::Sockets,
                    CallGroup::Signals,
                    CallGroup::Ipc,
                ]
            }
        };
        groups.push(CallGroup::Changes);
        groups.extend(restart::IS_POSSIBLE.then_some(CallGroup::Restarts));
        groups
    }
}

/// The groups for one command of a jail that has `groups`.
pub fn for_command(groups: &[CallGroup], reads: Reads) -> Vec<CallGroup> {
    let mut groups = groups.to_vec();
    let has_mounts = !groups.contains(&CallGroup::Reads);
    match reads {
        Reads::Supervised if has_mounts => groups.push(CallGroup::Reads),
        Reads::Supervised | Reads::Native => {}
        Reads::Checked => groups.retain(|group| !matches!(group, CallGroup::Reads | CallGroup::Visibility)),
    }
    groups
}
