//! Linux: two backends, built from the same kernel mechanisms, with a file for each mechanism.
//!
//! ```text
//! bubblewrap:  host ─ bwrap ═ supervisor ─ executor ─ commands       ═ new namespaces
//! landlock:    host ─ supervisor ─ executor ─ commands
//! ```

mod bubblewrap;
mod capacity;
mod cgroup;
mod domain;
mod enforcer;
mod files;
mod landlock;
mod lineage;
mod privileges;
pub mod processes;
mod seccomp;
mod self_test;
mod signals;
mod supervisor;
mod sys;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Pid;

pub use self::capacity::{capacity, memory_in_use, tasks_on_this_machine};
pub use self::cgroup::Cgroup;
pub use self::enforcer::Enforcer;
pub use self::files::{
    TEMP_FOLDERS, as_stored, clear_immutable, has_no_symlink, is_anonymous_pipe, open_without_symlinks,
};
pub use self::lineage::Lineage;
pub use self::privileges::become_traceable;
pub use self::self_test::{forbidden_privileges, unix_address};
pub use self::signals::Signals;
use self::supervisor::port_table;
pub use self::sys::close_other_descriptors;
use crate::launch::{Executor, Launch};
use crate::protocol::{Entered, ExecutorSetup, Ready};
use crate::single_threaded::SingleThreaded;
use crate::{AbsPath, Backend, Cause, Policy, Reads, Rule};

pub fn own_program() -> io::Result<PathBuf> {
    Ok(files::OWN_PROGRAM.into())
}

pub fn temp_variables(temp: &AbsPath) -> Vec<(&'static str, std::ffi::OsString)> {
    vec![("TMPDIR", temp.as_os_str().into())]
}

/// What the host runs to start a jail.
pub fn first_command(
    backend: Backend,
    policy: &Policy,
    helper: &dyn Fn(&str) -> Option<PathBuf>,
) -> Result<Command, Cause> {
    match backend {
        Backend::Bubblewrap => bubblewrap::command(policy, &helper("bwrap").ok_or(Cause::NotInstalled)?),
        Backend::Landlock => landlock::command(),
        Backend::Seatbelt => Err(Cause::OtherSystem),
    }
}

pub fn start(
    backend: Backend,
    policy: &Policy,
    helper: &dyn Fn(&str) -> Option<PathBuf>,
    early: Option<Launch>,
) -> Result<(Executor, Enforcer), Cause> {
    let start = match backend {
        Backend::Bubblewrap => bubblewrap::start,
        Backend::Landlock => landlock::start,
        Backend::Seatbelt => return Err(Cause::OtherSystem),
    };
    let started = first_command(backend, policy, helper).and_then(|command| start(policy, command, early));
    // Both backends need a supervisor, so if seccomp cannot give one, that is the cause to report.
    started.map_err(|cause| match seccomp::probe_listener().map_err(|error| error.raw_os_error()) {
        Err(Some(libc::EBUSY)) => Cause::ListenerTaken,
        Err(Some(libc::EINVAL | libc::ENOSYS | libc::EPERM)) => Cause::NoListener,
        _ => cause,
    })
}

/// Confines this process. In a jail this forks off the supervisor, and returns only in the child.
pub fn enter(setup: &ExecutorSetup, single: &SingleThreaded) -> io::Result<Entered> {
    if matches!(setup, ExecutorSetup::Landlock(_)) {
        capacity::volunteer_for_oom_kill();
    }
    let entered = match setup {
        ExecutorSetup::Unconfined => {
            rustix::process::setsid()?;
            Entered { ready: Ready { temp: None }, handles: Vec::new(), sandbox: CommandSandbox(None) }
        }
        ExecutorSetup::Bubblewrap(policy) => bubblewrap::enter(policy, single)?,
        ExecutorSetup::Landlock(policy) => landlock::enter(policy, single)?,
        ExecutorSetup::Seatbelt { .. } => return Err(io::Error::other(Cause::OtherSystem)),
    };
    rustix::process::set_child_subreaper(Some(Pid::INIT))?;
    Ok(entered)
}

/// Commands inherit their confinement from the executor, but for the filter that leads to the supervisor.
pub struct CommandSandbox(Option<supervisor::CommandFilter>);

impl CommandSandbox {
    pub fn enter(&self, command: u32, reads: Reads) -> io::Result<()> {
        self.0.iter().try_for_each(|filter| filter.install(command, reads))
    }

    pub fn command_started(&mut self) {}

    pub fn jail_is_idle(&mut self) {}

    /// Restrictions go to the [`Enforcer`]. One that is sent here is reported as not applied.
    pub fn restrict(&mut self, restrictions: Vec<Rule>) -> Option<AbsPath> {
        restrictions.into_iter().next().map(|restriction| restriction.path)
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
    port_table::serving(port_table::Transport::Tcp, server).map_err(|_| {
        io::Error::other("the kernel cannot tell who connects to the proxy; run `sudo modprobe tcp_diag`")
    })?;
    Ok(move |client| match (client, server) {
        (SocketAddr::V4(client), SocketAddr::V4(server)) => {
            port_table::owner_of(client, server) == Some(rustix::process::geteuid().as_raw())
        }
        _ => false,
    })
}
