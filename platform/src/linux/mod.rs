//! Linux: two backends, built from the same kernel mechanisms, with a file for each mechanism.
//!
//! ```text
//! bubblewrap:  host ─ bwrap ═ supervisor ─ executor ─ commands       ═ new namespaces
//! landlock:    host ─ supervisor ─ executor ─ commands
//! ```

mod bubblewrap;
mod cgroup;
mod domain;
mod enforcer;
mod landlock;
mod lineage;
mod privileges;
mod processes;
mod seccomp;
mod self_test;
mod signals;
mod supervisor;
mod sys;
pub mod watch;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Pid, PidfdFlags};

pub use self::cgroup::{Cgroup, Confinement, tasks_on_this_machine};
pub use self::enforcer::Enforcer;
pub use self::lineage::Lineage;
pub use self::privileges::become_ordinary;
pub use self::self_test::{forbidden_powers, unix_address};
pub use self::signals::{Signals, is_hang_up_ignored};
use self::supervisor::tcp_table;
pub use self::sys::close_other_descriptors;
use crate::jail::Executor;
use crate::protocol::{ExecutorSetup, Ready};
use crate::{AbsPath, Backend, Cause, Policy, Rule};

pub const BACKENDS: &[Backend] = &[Backend::Bubblewrap, Backend::Landlock];
/// Folders that programs expect to write in. The jail's files there end with the jail.
pub const TEMP_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

pub const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;
pub const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// [`RECEIVE_FLAGS`] has done all that it needs.
pub fn adopt_descriptor(received: OwnedFd) -> io::Result<OwnedFd> {
    Ok(received)
}

/// Names this very program even if its file has been replaced since it started.
const OWN_PROGRAM: &str = "/proc/self/exe";

pub fn own_program() -> io::Result<PathBuf> {
    Ok(OWN_PROGRAM.into())
}

pub fn temp_variables(temp: &AbsPath) -> Vec<(&'static str, std::ffi::OsString)> {
    vec![("TMPDIR", temp.as_os_str().into())]
}

pub fn start(
    backend: Backend,
    policy: &Policy,
    helper: &dyn Fn(&str) -> Option<PathBuf>,
) -> Result<(Executor, Enforcer), Cause> {
    let started = match backend {
        Backend::Bubblewrap => {
            helper("bwrap").ok_or(Cause::NotInstalled).and_then(|bwrap| bubblewrap::start(policy, &bwrap))
        }
        Backend::Landlock => landlock::start(policy),
        Backend::Seatbelt => return Err(Cause::OtherSystem),
    };
    // Both need a supervisor, so where there can be none, no other remedy would help.
    started.map_err(|cause| match seccomp::probe_listener().map_err(|error| error.raw_os_error()) {
        Err(Some(libc::EBUSY)) => Cause::ListenerTaken,
        Err(Some(libc::EINVAL | libc::ENOSYS | libc::EPERM)) => Cause::NoListener,
        _ => cause,
    })
}

/// A confined executor, and what it hands to the host.
pub struct Entered {
    pub ready: Ready,
    pub handles: Vec<OwnedFd>,
}

/// Confines this process. In a jail this forks off the supervisor, and returns only in the child.
pub fn enter(setup: &ExecutorSetup) -> io::Result<Entered> {
    let entered = match setup {
        ExecutorSetup::Unconfined => {
            rustix::process::setsid()?;
            Entered { ready: Ready { temp: None }, handles: Vec::new() }
        }
        ExecutorSetup::Bubblewrap(policy) => bubblewrap::enter(policy)?,
        ExecutorSetup::Landlock(policy) => landlock::enter(policy)?,
        ExecutorSetup::Seatbelt { .. } => return Err(io::Error::other(Cause::OtherSystem)),
    };
    rustix::process::set_child_subreaper(Some(Pid::INIT))?;
    Ok(entered)
}

/// Commands inherit their confinement from the executor, so each needs none of its own.
pub struct CommandSandbox;

impl CommandSandbox {
    pub fn new(_setup: &ExecutorSetup) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn enter(&self, _command: u32) -> io::Result<()> {
        Ok(())
    }

    pub fn command_started(&mut self) {}

    pub fn jail_is_idle(&mut self) {}

    /// Limits go to the [`Enforcer`]. One that came here would not hold.
    pub fn limit(&mut self, limits: Vec<Rule>) -> Option<AbsPath> {
        limits.into_iter().next().map(|limit| limit.path)
    }
}

/// Where `backend` falls short of the promises on this kernel, by the promise's name.
pub fn exceptions(backend: Backend) -> Vec<(&'static str, &'static str)> {
    match backend {
        Backend::Bubblewrap => bubblewrap::exceptions(),
        Backend::Landlock => landlock::EXCEPTIONS.to_vec(),
        Backend::Seatbelt => Vec::new(),
    }
}

/// Tells whether a client of `server`, on the host's loopback, belongs to this account.
pub fn own_clients(server: SocketAddr) -> io::Result<impl Fn(SocketAddr) -> bool + Send> {
    tcp_table::serving(server).map_err(|_| {
        io::Error::other("the kernel cannot tell who connects to the proxy; run `sudo modprobe tcp_diag`")
    })?;
    Ok(move |client| match (client, server) {
        (SocketAddr::V4(client), SocketAddr::V4(server)) => {
            tcp_table::owner_of(client, server) == Some(rustix::process::geteuid().as_raw())
        }
        _ => false,
    })
}

pub fn is_anonymous_pipe(fd: BorrowedFd<'_>) -> bool {
    const PIPEFS_MAGIC: rustix::fs::FsWord = 0x5049_5045;
    rustix::fs::fstatfs(fd).is_ok_and(|system| system.f_type == PIPEFS_MAGIC)
}

pub fn wait_or_kill(child: &mut Child, patience: Duration) {
    if let Ok(exited) = rustix::process::pidfd_open(Pid::from_child(child), PidfdFlags::empty()) {
        let patience = Timespec::try_from(patience).ok();
        let poll = || rustix::event::poll(&mut [PollFd::new(&exited, PollFlags::IN)], patience.as_ref());
        if rustix::io::retry_on_intr(poll) == Ok(0) {
            let _ = child.kill();
        }
    }
    let _ = child.wait();
}

/// An `O_PATH` handle on `path`. Any symlink in it, the last part included, is `ELOOP`.
fn open_without_links(from: BorrowedFd<'_>, path: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(from, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Opens `path` for reading if no part of it is a symlink, without waiting on a FIFO. This is how
/// the host looks at a place that a jail can write.
pub fn open_unfollowed(path: &std::path::Path) -> io::Result<std::fs::File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(rustix::fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
}

/// `path` as the kernel spells it, which here is as it is written.
pub fn as_stored(path: &std::path::Path) -> PathBuf {
    path.into()
}

/// Only a capability that no jail has can lock a file here.
pub fn unlock(_path: &std::path::Path) {}
