//! Which groups of calls a jail sends to its supervisor.

use super::restart;
use super::temp::TempFiles;
use crate::Policy;
use crate::linux::processes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallGroup {
    /// Every call that changes a file.
    Changes,
    Reads,
    /// Only so that a file's metadata agrees with what opening it gives.
    Stat,
    Sockets,
    /// In the place of `Sockets`, where the kernel judges them.
    SocketFiles,
    Signals,
    /// In the place of `Signals`, where a PID namespace hides every other process but the executor.
    Executor,
    Ipc,
    /// See [`super::restart`].
    Restarts,
}

/// What the rest of the backend leaves to the supervisor, beside every change.
pub enum Duties {
    /// Mounts and namespaces hide the host, but for its unix sockets where Landlock cannot.
    InNamespaces {
        judges_sockets: bool,
    },
    Everything(TempFiles),
}

impl Duties {
    pub fn groups(&self, policy: &Policy) -> Vec<CallGroup> {
        let mut groups = match self {
            Self::InNamespaces { judges_sockets } => {
                let can_copy_sockets =
                    processes::copy_descriptor(rustix::process::getpid(), libc::STDERR_FILENO).is_ok();
                vec![
                    CallGroup::Executor,
                    if *judges_sockets || !can_copy_sockets {
                        CallGroup::Sockets
                    } else {
                        CallGroup::SocketFiles
                    },
                ]
            }
            Self::Everything(_) => {
                let stat = policy.exact_metadata.then_some(CallGroup::Stat);
                [CallGroup::Reads, CallGroup::Sockets, CallGroup::Signals, CallGroup::Ipc]
                    .into_iter()
                    .chain(stat)
                    .collect()
            }
        };
        groups.push(CallGroup::Changes);
        groups.extend(restart::IS_POSSIBLE.then_some(CallGroup::Restarts));
        groups
    }
}
