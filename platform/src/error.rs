use std::io;
use std::path::PathBuf;

use crate::Backend;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a plain absolute path")]
    NotAbsolute(PathBuf),
    #[error("{backend} cannot start a jail: {cause}")]
    Unavailable { backend: Backend, cause: Cause },
    #[error("cannot start the executor")]
    Executor(#[source] io::Error),
    #[error("the jail has ended")]
    Ended(#[source] io::Error),
    #[error("the jail cannot start a command: {0}")]
    Spawn(String),
    #[error("cannot open the jail's ports")]
    Ports(#[source] io::Error),
    #[error("cannot protect {path:?} in the running jail")]
    Unprotected { path: PathBuf, source: io::Error },
}

/// Why a backend cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("it belongs to another operating system")]
    OtherSystem,
    #[error("there is no `bwrap` on PATH outside the writable folders")]
    NotInstalled,
    #[error("this process may not create namespaces ({0})")]
    NoNamespaces(String),
    #[error("the kernel offers Landlock ABI {0}, and 2 is needed")]
    NoLandlock(u32),
    #[error("a process can have one seccomp supervisor, and this one has been given one already")]
    ListenerTaken,
    #[error("this kernel has no seccomp user notifications, by which the supervisor works")]
    NoListener,
    #[error("autohand itself runs in a sandbox, and macOS allows none within another")]
    InSandbox,
    #[error("the workspace belongs to another account, which root cannot write from a user namespace")]
    ForeignWorkspace,
    #[error("{0}")]
    Failed(String),
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Names the step that failed, since an errno alone seldom tells.
pub(crate) trait Step<T> {
    fn step(self, what: &str) -> io::Result<T>;
}

impl<T, E: std::fmt::Display> Step<T> for Result<T, E> {
    fn step(self, what: &str) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("cannot {what}: {error}")))
    }
}
