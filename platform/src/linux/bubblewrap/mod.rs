//! The bubblewrap backend: namespaces and mounts, then Landlock and a supervisor that makes every change.

pub mod mounts;
mod plan;
mod temp;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use caps::Capability;

use self::mounts::Mounts;
use self::plan::{Account, MountPointKind};
use super::domain::{self, ABI_WITH_NAMED_SOCKETS, ABI_WITH_RENAMES, Right, SocketScope};
use super::enforcer::Enforcer;
use super::files::{OWN_PROGRAM, TEMP_FOLDERS};
use super::supervisor::{self, SupervisedCalls};
use super::{CommandSandbox, privileges, sys};
use crate::launch::{Executor, Launch, MARKER};
use crate::protocol::{Entered, ExecutorSetup, Ready};
use crate::single_threaded::SingleThreaded;
use crate::{AbsPath, Access, Cause, Policy};

pub fn exceptions() -> Vec<(&'static str, &'static str)> {
    vec![(
        "dotenv",
        "a foreground command that started with nothing to mask reads directly, and can see the first secret that you save while it runs",
    )]
}

/// Mounts cannot hide a host socket that lies in the workspace, nor an abstract one when the network is
/// on. Where Landlock cannot either, the supervisor checks each connection.
fn needs_socket_checks() -> bool {
    sys::landlock_abi() < ABI_WITH_NAMED_SOCKETS
}

fn account() -> Account {
    match rustix::process::geteuid().is_root() {
        true if privileges::has(Capability::CAP_SYS_ADMIN) => Account::Root,
        true => Account::RootWithoutAdmin,
        false => Account::User,
    }
}

pub fn command(policy: &Policy, bwrap: &Path) -> Result<Command, Cause> {
    let account = account();
    if account == Account::RootWithoutAdmin && policy.override_ownership {
        return Err(Cause::ForeignWorkspace);
    }
    let mut command = Command::new(bwrap);
    command.args(plan::arguments(policy, account, &kind_of));
    // The binary goes in as stdout, so that it need not be visible in the jail.
    command.args(["--", "/proc/self/fd/1", MARKER]).stdout(File::open(OWN_PROGRAM)?);
    // Ctrl-C is for the host to pass on. It would kill bwrap, and the jail with it.
    command.process_group(0);
    super::capacity::volunteer_before_exec(&mut command);
    Ok(command)
}

pub fn start(
    policy: &Policy,
    command: Command,
    early: Option<Launch>,
) -> Result<(Executor, Enforcer), Cause> {
    let account = account();
    let (executor, handles) = Executor::start(command, early, &ExecutorSetup::Bubblewrap(policy.clone()))
        .map_err(|error| diagnose(error, account))?;
    let [root, namespace, control] =
        <[OwnedFd; 3]>::try_from(handles).map_err(|_| io::Error::other("the executor sent no handles"))?;
    let mounts = Mounts::new(root, namespace)?;
    mounts.finish_setup(&if account == Account::User { Vec::new() } else { devices(policy) })?;
    Ok((executor, Enforcer::new(control, Some(mounts))?))
}

/// The device nodes to make read-only: they are the host's own, and root could change their modes.
fn devices(policy: &Policy) -> Vec<&Path> {
    let granted = policy.rules.iter().filter(|rule| rule.access == Access::Device).map(|rule| &*rule.path);
    supervisor::PLAIN_DEVICES.into_iter().chain(["/dev/tty"]).map(Path::new).chain(granted).collect()
}

fn kind_of(path: &Path) -> Option<MountPointKind> {
    let kind = path.symlink_metadata().ok()?.file_type();
    (!kind.is_symlink()).then_some(if kind.is_dir() { MountPointKind::Folder } else { MountPointKind::File })
}

/// Tries the first thing that bwrap does, rather than reading its message.
fn diagnose(error: io::Error, account: Account) -> Cause {
    let user = if account == Account::Root { 0 } else { libc::CLONE_NEWUSER };
    match sys::try_unshare(user | libc::CLONE_NEWNS) {
        Ok(()) => error.into(),
        Err(refusal) => Cause::NoNamespaces(refusal.to_string()),
    }
}

pub fn enter(policy: &Policy, single: &SingleThreaded) -> io::Result<Entered> {
    let mut handles = vec![File::open("/")?.into(), File::open("/proc/self/ns/mnt")?.into()];
    privileges::drop_permanently(policy)?;
    prove_isolated()?;

    // A read-only mount still lets a FIFO be written, and a passed descriptor be reopened.
    let has_landlock = sys::landlock_abi() >= ABI_WITH_RENAMES;
    if has_landlock {
        let mut grants = vec![(Path::new("/"), Right::Read)];
        grants.extend(["/dev", "/proc"].map(|path| (Path::new(path), Right::Use)));
        grants.extend(
            TEMP_FOLDERS
                .map(Path::new)
                .into_iter()
                .filter(|path| !path.is_symlink())
                .map(|path| (path, Right::Write)),
        );
        grants.extend(policy.rules.iter().filter_map(|rule| match rule.access {
            Access::Write => Some((&*rule.path, Right::Write)),
            Access::Socket => Some((&*rule.path, Right::Connect)),
            _ => None,
        }));
        domain::enter(grants, SocketScope::OwnOnly)?;
    }
    // The commands' own domain can change nothing, so a call that the supervisor does not know fails.
    let confine = || {
        let grants = [(Path::new("/"), Right::Read), (Path::new("/dev/pts"), Right::Use)];
        if has_landlock { domain::enter(grants, SocketScope::Unchanged) } else { Ok(()) }
    };
    let supervised = SupervisedCalls::InNamespaces { checks_sockets: needs_socket_checks() };
    let (control, filter) = supervisor::fork(single, policy, supervised, confine)?;
    handles.push(control);
    Ok(Entered {
        ready: Ready { temp: AbsPath::new("/tmp").ok() },
        handles,
        sandbox: CommandSandbox(Some(filter)),
    })
}

/// Tests the isolation, since a `bwrap` can be a wrapper, or a build that skips what it cannot set up.
fn prove_isolated() -> io::Result<()> {
    let is_read_only = rustix::fs::access("/", rustix::fs::Access::WRITE_OK) == Err(rustix::io::Errno::ROFS);
    if is_read_only && rustix::process::getpid().is_init() {
        return Ok(());
    }
    Err(io::Error::other("bwrap ran the executor without namespaces of its own"))
}
