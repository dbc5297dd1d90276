//! macOS: Seatbelt.
//!
//! ```text
//! host ─ executor ═ commands     ═ a fresh profile for each
//! ```
//!
//! The executor has no sandbox, for two reasons. A process keeps one profile for life, while the
//! restrictions change from one command to the next. And from outside, the executor can find and kill
//! whatever a command leaves behind.

mod command_sandbox;
mod files;
mod lineage;
mod resources;
mod self_test;
mod sessions;
mod signals;
mod sys;
mod temp;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub use self::command_sandbox::CommandSandbox;
pub use self::files::{as_stored, clear_immutable, has_no_symlink, open_without_symlinks};
pub use self::lineage::Lineage;
pub use self::resources::{Cgroup, capacity, memory_in_use, tasks_on_this_machine};
pub use self::self_test::{forbidden_privileges, unix_address};
pub use self::signals::Signals;
pub use self::sys::close_other_descriptors;
pub use self::temp::temp_variables;
use crate::channel::Channel;
use crate::guard::{GuardFiles, Questions, Sites};
use crate::launch::{self, Executor, Launch};
use crate::protocol::{Attributed, Denial, Entered, ExecutorReply, ExecutorRequest, ExecutorSetup, Ready};
use crate::saving::SaveRequests;
use crate::seatbelt::{self, Marks};
use crate::secrets::{Authorship, CheckedReader, FileVersion, SecretFiles};
use crate::single_threaded::SingleThreaded;
use crate::{AbsPath, Access, Backend, Cause, Error, Policy, Rule, Source, posix};

/// Where each account's temp folder is. The jail has a folder of its own in that.
pub const TEMP_FOLDERS: [&str; 1] = ["/private/var/folders"];

/// This program can be started again only by its name, and then runs with no sandbox. So no jail
/// may change it, and it must still be the file that it was when the first one started.
pub fn own_program() -> io::Result<PathBuf> {
    type Version = (u64, u64, i64, i64);
    static FIRST: OnceLock<(PathBuf, Version)> = OnceLock::new();
    let version = |path: &Path| path.metadata().map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()));
    let path = match FIRST.get() {
        Some((path, _)) => path.clone(),
        None => as_stored(&std::env::current_exe()?.canonicalize()?),
    };
    let now = version(&path)?;
    if FIRST.get_or_init(|| (path.clone(), now)).1 != now {
        return Err(io::Error::other(format!(
            "{} has changed since it started; run it again",
            path.display()
        )));
    }
    Ok(path)
}

/// The host's handle on what enforces a running jail.
pub struct Enforcer {
    channel: Arc<Channel>,
    marks: Marks,
    temp: Vec<AbsPath>,
    own_program: Rule,
    restrictions: Mutex<Vec<Rule>>,
}

impl Enforcer {
    pub fn apply(&self, restrictions: &[&Rule]) -> Result<(), Error> {
        let restrictions: Vec<Rule> =
            restrictions.iter().copied().chain([&self.own_program]).cloned().collect();
        let mut in_force = self.restrictions.lock().unwrap_or_else(PoisonError::into_inner);
        if *in_force == restrictions {
            return Ok(());
        }
        match self.channel.call(&ExecutorRequest::Restrict(restrictions.clone()), &[])?.0 {
            ExecutorReply::Done => *in_force = restrictions,
            ExecutorReply::TooLate(path) => {
                let source =
                    io::Error::other("Seatbelt cannot change the rules of a command that is running");
                return Err(Error::Unprotected { path: path.to_path_buf(), source });
            }
            other => return Err(Error::Ended(io::Error::other(format!("unexpected reply {other:?}")))),
        }
        Ok(())
    }

    pub fn connect(&self, _files: &GuardFiles) -> Result<Option<Questions>, Error> {
        Ok(None)
    }

    pub fn guard(&self, _sites: Sites) -> Result<(), Error> {
        Ok(())
    }

    pub fn track_versions(&self, _names: Vec<String>) -> Result<Option<SaveRequests>, Error> {
        Ok(None)
    }

    pub fn stop_tracking(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Seatbelt reports denials only to the system log.
    pub fn take_denials(&self) -> Option<Vec<Attributed<Denial>>> {
        None
    }

    pub fn update_secrets(&self, _secrets: SecretFiles) -> Result<(), Error> {
        Ok(())
    }

    pub fn authorship(&self, _files: Vec<AbsPath>) -> Result<Option<Vec<Option<Authorship>>>, Error> {
        Ok(None)
    }

    pub fn own_versions(&self) -> Result<Vec<FileVersion>, Error> {
        Ok(Vec::new())
    }

    pub fn checked_reader(&self) -> Result<Option<CheckedReader>, Error> {
        Ok(None)
    }

    pub fn listening_ports(&self) -> Vec<u16> {
        Vec::new()
    }

    pub fn temp_bytes(&self) -> Result<u64, Error> {
        Ok(posix::bytes_in(self.temp.iter().map(|folder| folder.to_path_buf()).collect()))
    }

    pub fn has_filled_temp(&self, folder: &AbsPath) -> bool {
        posix::has_filled(folder, || self.temp_bytes().unwrap_or(0))
    }

    pub fn has_namespaces(&self) -> bool {
        false
    }
}

/// The executor has done this already, unless something killed it.
impl Drop for Enforcer {
    fn drop(&mut self) {
        lineage::kill_marked(self.marks, &self.marks.of_jail());
        temp::remove(&self.temp);
    }
}

pub fn first_command(
    backend: Backend,
    _policy: &Policy,
    _helper: &dyn Fn(&str) -> Option<PathBuf>,
) -> Result<Command, Cause> {
    if backend != Backend::Seatbelt {
        return Err(Cause::OtherSystem);
    } else if sys::is_sandboxed() {
        return Err(Cause::InSandbox);
    }
    Ok(launch::own_command(&own_program()?))
}

pub fn start(
    backend: Backend,
    policy: &Policy,
    helper: &dyn Fn(&str) -> Option<PathBuf>,
    early: Option<Launch>,
) -> Result<(Executor, Enforcer), Cause> {
    let command = first_command(backend, policy, helper)?;
    let path = AbsPath::new(own_program()?).map_err(io::Error::other)?;
    let own_rule = Rule { path, access: Access::ReadOnly, source: Source::BuiltIn("autohand itself".into()) };
    let mut policy = policy.clone();
    policy.rules.push(own_rule.clone());

    let marks = Marks::random();
    let temp = temp::folders(marks)?;
    let setup = ExecutorSetup::Seatbelt { policy: policy.clone(), marks: marks.0, temp: temp.clone() };
    let (executor, _) = Executor::start(command, early, &setup)?;

    let restrictions = Mutex::new(policy.rules.into_iter().filter(|rule| !rule.access.is_grant()).collect());
    let enforcer =
        Enforcer { channel: Arc::clone(&executor.channel), marks, temp, own_program: own_rule, restrictions };
    Ok((executor, enforcer))
}

pub fn enter(setup: &ExecutorSetup, single: &SingleThreaded) -> io::Result<Entered> {
    // Out of reach of the terminal's signals, and of those for autohand's process group.
    rustix::process::setsid()?;
    let temp = match setup {
        ExecutorSetup::Unconfined => None,
        ExecutorSetup::Seatbelt { temp, .. } => temp.first().cloned(),
        ExecutorSetup::Bubblewrap(_) | ExecutorSetup::Landlock(_) => {
            return Err(io::Error::other(Cause::OtherSystem));
        }
    };
    Ok(Entered { ready: Ready { temp }, handles: Vec::new(), sandbox: CommandSandbox::new(setup, single)? })
}

/// Where `backend` falls short of the promises, by the promise's name.
pub fn exceptions(backend: Backend) -> Vec<(&'static str, &'static str)> {
    if backend == Backend::Seatbelt { seatbelt::EXCEPTIONS.to_vec() } else { Vec::new() }
}

/// A client's account is not looked up on macOS, so every client is accepted. See [`exceptions`].
pub fn own_clients(
    _server: std::net::SocketAddr,
) -> io::Result<impl Fn(std::net::SocketAddr) -> bool + Send> {
    Ok(|_| true)
}

pub fn is_anonymous_pipe(fd: BorrowedFd<'_>) -> bool {
    let is_this_pipe = |it: &libc::proc_fdinfo| {
        it.proc_fd == fd.as_raw_fd() && it.proc_fdtype == libc::PROX_FDTYPE_PIPE as u32
    };
    sys::descriptors().is_ok_and(|open| open.iter().any(is_this_pipe))
}

/// The executor never makes itself untraceable here.
pub fn become_traceable() -> io::Result<()> {
    Ok(())
}
