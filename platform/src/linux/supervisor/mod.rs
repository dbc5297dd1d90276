//! Makes system calls on behalf of the jail's commands: every change, and what else the kernel cannot judge.
//!
//! seccomp stops each call in [`calls`] and reports it here. A command can change its memory and
//! its descriptors at any moment, so a call continues in the kernel only if changing its arguments
//! after the check gains nothing. For all others the supervisor copies the arguments, checks the
//! object that it has really opened, makes the call itself and hands back the result.

mod call_groups;
mod caller;
mod calls;
mod change_lock;
mod closed_files;
mod command_filter;
mod datagrams;
mod denials;
mod entries;
mod guard_client;
mod ipc;
mod ledger;
mod listener;
mod messages;
mod metadata;
mod moved_paths;
mod notifications;
mod open;
mod open_writers;
pub mod port_table;
mod resolve;
mod restart;
mod rules;
mod same_core;
mod secret_files;
mod secret_moves;
mod shared_files;
mod snapshots;
mod socket_address;
mod socket_table;
mod sockets;
mod staged_file;
mod staging;
mod state;
mod targets;
mod temp;
mod terminals;
mod umask;
mod versions;
mod visibility;

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use self::call_groups::CallGroup;
pub use self::call_groups::SupervisedCalls;
use self::caller::Caller;
pub use self::command_filter::CommandFilter;
use self::listener::{CallResult, Listener};
pub use self::rules::PLAIN_DEVICES;
use self::rules::{Rules, TempFolders};
use self::socket_table::{Ip, Sockets};
use self::state::Supervisor;
use self::temp::PrivateTemp;
pub use self::temp::TempFiles;
use self::versions::VersionTracker;
use super::files::TEMP_FOLDERS;
use super::signals::PARENT_DIED;
use super::{privileges, processes, seccomp, sys};
use crate::error::Step;
use crate::guard::Sites;
use crate::posix::{self, SignalAction};
use crate::secrets::SecretFiles;
use crate::single_threaded::{SingleThreaded, exit_with};
use crate::{AbsPath, Network, Policy, Rule, protocol};

/// What the host asks over the supervisor's control socket.
#[derive(Serialize, Deserialize)]
pub enum HostRequest {
    Restrict(Vec<Rule>),
    /// Carries the socket for questions, the ledger and the lock.
    Connect,
    Guard(Sites),
    /// Carries the socket for save requests.
    TrackVersions(Vec<String>),
    StopTracking,
    Secrets(Box<SecretFiles>),
    Authorship(Vec<AbsPath>),
    OwnVersions,
    CheckedReader,
    TakeDenials,
    MeasureTemp,
    ListeningPorts,
}

/// Forks. The parent becomes the supervisor and never returns; as the ancestor of every command, it may
/// read their memory under Yama. The child runs `confine` and installs the refusals. It returns the host's
/// end of the supervisor's control socket, and the filter for its commands.
pub fn fork(
    single: &SingleThreaded,
    policy: &Policy,
    supervised: SupervisedCalls,
    confine: impl FnOnce() -> io::Result<()>,
) -> io::Result<(OwnedFd, CommandFilter)> {
    let groups = supervised.groups();
    let ((near, far), (control, hosts_control)) = (UnixStream::pair()?, UnixStream::pair()?);
    // Chosen before the fork, so that the supervisor and the executor agree on it.
    super::lineage::first_mark();
    posix::set_signal_action(nix::sys::signal::Signal::SIGCHLD, SignalAction::Default)?;
    rustix::process::set_child_subreaper(Some(Pid::INIT))?;

    let Some(executor) = single.fork()? else {
        drop((near, control));
        // Dropping it would remove the jail's temp folder.
        std::mem::forget(supervised);
        rustix::process::setsid()?;
        rustix::process::set_parent_process_death_signal(Some(PARENT_DIED))?;
        privileges::drop_reserve()?;
        confine()?;
        // The parent first proves that it can read a child's memory.
        let (wait, _) = protocol::receive(&far)?;
        privileges::become_untraceable()?;
        seccomp::refuse(&calls::refusals(&groups))?;
        return Ok((hosts_control.into(), CommandFilter { to_supervisor: far, groups, wait }));
    };
    drop((far, hosts_control));
    exit_with(|| {
        // The host learns of the executor's end from its socket closing, so no copy may stay here.
        // SAFETY: there is no other thread yet, `exit_with` never returns to the frames above, and the two
        // sockets that are kept are the only descriptors that this closure holds.
        let closed = unsafe { sys::close_descriptors_except(&[control.as_fd(), near.as_fd()]) };
        let outcome = closed.and_then(|()| supervise(policy, supervised, groups, executor, near, control));
        outcome.inspect_err(|error| _ = writeln!(io::stderr(), "{error}")).is_err().into()
    })
}

fn supervise(
    policy: &Policy,
    supervised: SupervisedCalls,
    groups: Vec<CallGroup>,
    executor: Pid,
    to_executor: UnixStream,
    control: UnixStream,
) -> io::Result<()> {
    let (temp, ip) = match supervised {
        SupervisedCalls::InNamespaces { .. } if executor.as_raw_pid() != calls::EXECUTOR_IN_NAMESPACE => {
            return Err(io::Error::other("the jail's PID namespace has had other processes"));
        }
        SupervisedCalls::InNamespaces { .. } => (TempFolders::Private(PrivateTemp::find()), Ip::Unrestricted),
        SupervisedCalls::Everything(temp) if policy.network == Network::On => {
            (TempFolders::Shared(temp), Ip::Unrestricted)
        }
        SupervisedCalls::Everything(temp) => (TempFolders::Shared(temp), Ip::OwnLoopback),
    };
    let rules = Rules::new(policy.clone(), temp);
    privileges::become_untraceable()?;
    let descriptors = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ =
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: descriptors, maximum: descriptors });

    Caller::probe(executor).step("read the memory of a child process")?;
    let wait = seccomp::best_wait().step("install a seccomp filter with a listener")?;
    protocol::send(&to_executor, &wait, &[])?;
    // See `sys::set_lease`.
    posix::set_signal_action(nix::sys::signal::Signal::SIGIO, SignalAction::Ignore)?;
    let (tracer, tracer_thread) = restart::Tracer::new()?;
    let supervisor: &Supervisor = Box::leak(Box::new(Supervisor {
        listener: Listener::new(wait)?,
        commands: Default::default(),
        snapshots: Default::default(),
        listings: Default::default(),
        groups,
        executor,
        resolver: resolve::Resolver::new(executor, policy.redirects.clone())?,
        rules: RwLock::new(rules),
        sockets: Mutex::new(Sockets::new(ip, policy.host_ports.clone())),
        ipc: Mutex::default(),
        terminals: terminals::Terminals::default(),
        umasks: Mutex::new(umask::Umasks::new(restart::IS_POSSIBLE)),
        tracer,
        has_staged: AtomicBool::new(false),
        is_ending: AtomicBool::new(false),
    }));
    let served = std::thread::Builder::new()
        .spawn(move || tracer_thread.run(supervisor))
        .and_then(|_| std::thread::Builder::new().spawn(move || supervisor.accept_commands(&to_executor)))
        .and_then(|_| supervisor.serve_host(Some(control)));
    supervisor.end_jail();
    served
}

impl Supervisor {
    fn decide(&'static self, caller: &Caller) -> Result<CallResult, Errno> {
        self.rules().secrets.note_closed();
        if caller.number != libc::SYS_close {
            self.submit_staged();
        }
        self.listener.take_missed(caller).map_or_else(|| calls::handle(self, caller), Ok)
    }

    /// Serves the host until the executor exits.
    fn serve_host(&self, mut control: Option<UnixStream>) -> io::Result<()> {
        let exited: OwnedFd = rustix::process::pidfd_open(self.executor, PidfdFlags::empty())?;
        loop {
            let mut sources = vec![PollFd::new(&exited, PollFlags::IN)];
            sources.extend(control.iter().map(|control| PollFd::new(control, PollFlags::IN)));
            let second = Timespec { tv_sec: 1, tv_nsec: 0 };
            let ready = rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, Some(&second)))?;
            if !sources[0].revents().is_empty() {
                return Ok(());
            } else if ready == 0 {
                self.sockets().release_closed(self.executor);
            } else if control.as_ref().is_some_and(|control| self.handle_request(control).is_err()) {
                // The host is gone, or going. The executor has noticed too.
                control = None;
            }
        }
    }

    fn handle_request(&self, control: &UnixStream) -> io::Result<()> {
        let (request, fds) = protocol::receive(control)?;
        match request {
            HostRequest::Restrict(restrictions) => self.rules_mut().update_restrictions(restrictions),
            HostRequest::Connect => {
                let [questions, ledger, lock] = <[OwnedFd; 3]>::try_from(fds).map_err(|_| Errno::BADF)?;
                let mut rules = self.rules_mut();
                rules.guard.connect(questions.into(), lock.into());
                rules.ledger.write_to(ledger.into());
            }
            HostRequest::Guard(sites) => self.rules_mut().guard.update(sites),
            HostRequest::TrackVersions(names) => {
                let [host] = <[OwnedFd; 1]>::try_from(fds).map_err(|_| Errno::BADF)?;
                let start = self.rules_mut().ledger.track_versions(VersionTracker::new(host.into(), names));
                return protocol::send(control, &start, &[]);
            }
            HostRequest::StopTracking => self.rules_mut().ledger.stop_tracking(),
            HostRequest::Secrets(secrets) => self.rules_mut().secrets.replace(*secrets),
            HostRequest::Authorship(files) => {
                let known = self.rules().secrets.authorship(&files);
                return protocol::send(control, &known, &[]);
            }
            HostRequest::OwnVersions => {
                let versions = self.rules().secrets.own_versions();
                return protocol::send(control, &versions, &[]);
            }
            HostRequest::CheckedReader => {
                let reader = self.rules().checked_reader();
                return protocol::send(control, &reader, &[]);
            }
            HostRequest::TakeDenials => {
                self.submit_staged();
                self.rules_mut().ledger.note_open_files();
                return protocol::send(control, &self.rules().denials.take(), &[]);
            }
            HostRequest::ListeningPorts => {
                return protocol::send(control, &port_table::listening_ports(), &[]);
            }
            HostRequest::MeasureTemp => {
                let own = self.rules_mut().shared_temp().map(|temp| temp.own_paths()).unwrap_or_default();
                let unlinked =
                    processes::unlinked_bytes(&processes::descendants(self.executor), &TEMP_FOLDERS);
                return protocol::send(control, &(posix::bytes_in(own) + unlinked), &[]);
            }
        }
        protocol::send(control, &(), &[])
    }

    fn end_jail(&self) {
        self.is_ending.store(true, Ordering::SeqCst);
        // The end must not wait for a change that waits for the host.
        self.rules.try_write().into_iter().for_each(|mut rules| rules.ledger.note_open_files());
        // When the first process of a PID namespace exits, the kernel kills the others.
        if rustix::process::getpid().is_init() {
            return;
        }
        // This process is a subreaper, so it has a child for as long as the jail has a process. A process
        // that keeps forking is killed with its group, which it can no longer leave.
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Err(Errno::CHILD) => break,
                Ok(Some(_)) => continue,
                _ => {}
            }
            for pid in processes::descendants(rustix::process::getpid()) {
                let group = processes::Stat::of(pid).and_then(|stat| stat.group);
                if let Some(group) = group.filter(|group| *group != rustix::process::getpid()) {
                    let _ = rustix::process::kill_process_group(group, Signal::KILL);
                }
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.ipc().remove_all();
        self.rules_mut().shared_temp().into_iter().for_each(TempFiles::remove_all);
    }
}
