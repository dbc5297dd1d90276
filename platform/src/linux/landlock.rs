//! The Landlock backend: no namespaces and no mounts, so it runs in a default container.
//!
//! The supervisor opens and changes files for the commands, from an outer domain that bounds its
//! mistakes. The commands' own domain can change nothing, so a call that the supervisor does not
//! know fails closed.

use std::io;
use std::path::Path;
use std::process::Command;

use super::domain::{self, ABI_WITH_RENAMES, Right, SocketScope};
use super::enforcer::Enforcer;
use super::files::{OWN_PROGRAM, TEMP_FOLDERS};
use super::supervisor::{self, SupervisedCalls, TempFiles};
use super::{CommandSandbox, privileges, sys};
use crate::launch::{self, Executor, Launch};
use crate::protocol::{Entered, ExecutorSetup, Ready};
use crate::single_threaded::SingleThreaded;
use crate::{Access, Cause, Policy};

pub const EXCEPTIONS: &[(&str, &str)] = &[
    ("writes", "a name in /tmp that another program has cannot be used"),
    ("secrets", "names and metadata of hidden files can be visible, and programs in /tmp can be run"),
    (
        "network",
        "ports are the host's: a taken one cannot be used, and the host can reach the jail's servers",
    ),
];

const TERMINALS: [&str; 2] = ["/dev/ptmx", "/dev/pts"];

pub fn command() -> Result<Command, Cause> {
    match sys::landlock_abi() {
        abi @ ..ABI_WITH_RENAMES => Err(Cause::NoLandlock(abi)),
        _ => Ok(launch::own_command(OWN_PROGRAM.as_ref())),
    }
}

pub fn start(
    policy: &Policy,
    command: Command,
    early: Option<Launch>,
) -> Result<(Executor, Enforcer), Cause> {
    let (executor, mut handles) = Executor::start(command, early, &ExecutorSetup::Landlock(policy.clone()))?;
    let control = handles.pop().ok_or(io::Error::other("the supervisor sent no link"))?;
    Ok((executor, Enforcer::new(control, None)?))
}

pub fn enter(policy: &Policy, single: &SingleThreaded) -> io::Result<Entered> {
    rustix::process::setsid()?;
    privileges::drop_permanently(policy)?;
    let temp_folders = TempFiles::folders();
    // `/dev/ptmx` is a link in some containers, and then `/dev/pts` covers its target.
    let terminals = TERMINALS.map(Path::new).into_iter().filter(|path| !path.is_symlink());
    let terminals: Vec<_> = terminals.map(|path| (path, Right::Use)).collect();

    let mut outer = vec![(Path::new("/"), Right::List), (Path::new("/proc"), Right::Use)];
    outer.extend(supervisor::PLAIN_DEVICES.map(|device| (Path::new(device), Right::Use)));
    outer.extend(temp_folders.iter().map(|folder| (folder.as_path(), Right::Write)));
    outer.extend(policy.rules.iter().filter_map(|rule| match &rule.access {
        Access::Read => Some((&*rule.path, Right::Read)),
        Access::Write => Some((&*rule.path, Right::Write)),
        Access::Device => Some((&*rule.path, Right::Use)),
        Access::Socket => Some((&*rule.path, Right::Connect)),
        Access::StandIn(file) => Some((&**file, Right::Read)),
        Access::Hidden | Access::ReadOnly | Access::Pinned => None,
    }));
    // Commands open nothing themselves, but the kernel checks their domain when they exec.
    let mut inner = vec![(Path::new("/proc"), Right::Read)];
    let executable = outer.iter().filter(|(_, right)| matches!(right, Right::Read | Right::Write));
    inner.extend(executable.map(|(path, _)| (*path, Right::Read)));

    domain::enter(outer.iter().chain(&terminals).copied(), SocketScope::OwnOnly)?;
    let (temp, own_temp) = TempFiles::create(temp_folders.clone())
        .ok_or_else(|| io::Error::other(format!("none of {} is writable", TEMP_FOLDERS.join(", "))))?;
    let (control, filter) = supervisor::fork(single, policy, SupervisedCalls::Everything(temp), || {
        domain::enter(inner.iter().chain(&terminals).copied(), SocketScope::Unchanged)?;
        // Tests that the domain is enforced: only the outer domain may list the root.
        match std::fs::File::open("/") {
            Ok(_) => Err(io::Error::other("the kernel does not enforce the Landlock domain")),
            Err(_) => Ok(()),
        }
    })?;
    Ok(Entered {
        ready: Ready { temp: Some(own_temp) },
        handles: vec![control],
        sandbox: CommandSandbox(Some(filter)),
    })
}
