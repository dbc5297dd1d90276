//! Makes system calls on behalf of the jail's commands, where Landlock cannot judge them.
//!
//! seccomp stops each call in [`calls`] and reports it here. A command can change its memory and
//! its descriptors at any moment, so a call that takes a path or an address is never let through:
//! the supervisor copies the arguments, checks the object that it has really opened, makes the call
//! itself and hands back the result.

mod caller;
mod calls;
mod denials;
mod entries;
mod ipc;
mod ledger;
mod listener;
mod metadata;
mod open;
mod resolve;
mod rules;
mod sockets;
mod targets;
pub mod tcp_table;
mod temp;
mod terminals;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use caller::Caller;
use calls::Group;
use listener::{Answer, Listener};
pub use rules::PLAIN_DEVICES;
use rules::Rules;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use sockets::{Ip, Sockets};
pub use temp::Temp;

use super::signals::PARENT_DIED;
use super::{privileges, processes, seccomp, sys};
use crate::error::Step;
use crate::{AbsPath, Network, Policy, Rule, protocol};

pub enum Duties {
    /// Mounts and namespaces do the rest.
    UnixSockets,
    /// The host sends new limits over `link`.
    Everything { temp: Temp, link: UnixStream },
}

/// What the host asks over the link.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Limit(Vec<Rule>),
    WhoChanged(AbsPath),
    TakeDenials,
    MeasureTemp,
}

impl Duties {
    fn leave_to_parent(self) {
        if let Self::Everything { temp, .. } = self {
            // Dropping it would remove the jail's temp folder.
            std::mem::forget(temp);
        }
    }
}

static CHECKS_PATHS: AtomicBool = AtomicBool::new(false);

/// Whether the calls of this process that name a path go to a supervisor.
pub fn checks_paths() -> bool {
    CHECKS_PATHS.load(Ordering::Relaxed)
}

/// Forks. The parent stays as the supervisor and never returns; being the ancestor of every command
/// is what lets it read their memory under Yama. The child runs `confine`, and returns filtered.
pub fn fork(policy: &Policy, duties: Duties, confine: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let groups: &[Group] = match duties {
        Duties::UnixSockets => &[Group::Sockets, Group::Signals],
        Duties::Everything { .. } if policy.exact_metadata => &Group::ALL,
        Duties::Everything { .. } => &[Group::Sockets, Group::Signals, Group::Files, Group::Ipc],
    };
    let (near, far) = UnixStream::pair()?;
    sys::set_signal_action(nix::sys::signal::Signal::SIGCHLD, false)?;
    rustix::process::set_child_subreaper(Some(Pid::INIT))?;

    let Some(executor) = sys::fork_single_threaded()? else {
        drop(near);
        duties.leave_to_parent();
        rustix::process::setsid()?;
        rustix::process::set_parent_process_death_signal(Some(PARENT_DIED))?;
        confine()?;
        // The parent first proves that it can read a child's memory.
        protocol::receive::<()>(&far)?;
        privileges::become_untraceable()?;
        CHECKS_PATHS.store(groups.contains(&Group::Files), Ordering::Relaxed);
        let listener = seccomp::install_with_listener(&calls::refusals(groups), &calls::gated(groups))?;
        return protocol::send(&far, &(), &[listener.as_fd()]);
    };
    drop(far);
    let outcome = supervise(policy, duties, executor, near);
    if let Err(error) = &outcome {
        let _ = io::Write::write_all(&mut io::stderr(), format!("{error}\n").as_bytes());
    }
    std::process::exit(outcome.is_err().into())
}

struct Supervisor {
    listener: Listener,
    executor: Pid,
    resolver: resolve::Resolver,
    /// Calls that change a folder hold this for writing, from the check to the change. No command
    /// can change one by itself, so what was checked is still there.
    rules: RwLock<Rules>,
    sockets: Mutex<Sockets>,
    ipc: Mutex<ipc::Objects>,
    terminals: terminals::Terminals,
    is_ending: AtomicBool,
}

fn supervise(policy: &Policy, duties: Duties, executor: Pid, to_executor: UnixStream) -> io::Result<()> {
    let (temp, link, ip) = match duties {
        Duties::UnixSockets => (None, None, Ip::AsItIs),
        Duties::Everything { temp, link } if policy.network == Network::On => {
            (Some(temp), Some(link), Ip::AsItIs)
        }
        Duties::Everything { temp, link } => (Some(temp), Some(link), Ip::OwnLoopback),
    };
    let rules = Rules::new(policy.clone(), temp);
    // The host learns of the executor's end from its socket closing, so no copy may stay here.
    let keep: Vec<_> = link.iter().chain([&to_executor]).map(AsFd::as_fd).collect();
    sys::close_descriptors_except(&keep)?;
    privileges::become_untraceable()?;
    let descriptors = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ =
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: descriptors, maximum: descriptors });

    Caller::probe(executor).step("read the memory of a child process")?;
    protocol::send(&to_executor, &(), &[])?;
    let ((), mut handles) = protocol::receive(&to_executor)?;
    let supervisor: &Supervisor = Box::leak(Box::new(Supervisor {
        listener: Listener::new(handles.pop().ok_or(Errno::BADF)?)?,
        executor,
        resolver: resolve::Resolver::new(executor)?,
        rules: RwLock::new(rules),
        sockets: Mutex::new(Sockets::new(ip, policy.host_ports.clone())),
        ipc: Mutex::default(),
        terminals: terminals::Terminals::default(),
        is_ending: AtomicBool::new(false),
    }));
    let watched = supervisor.start_threads().and_then(|()| supervisor.watch(link));
    supervisor.end_jail();
    watched
}

impl Supervisor {
    fn start_threads(&'static self) -> io::Result<()> {
        // The kernel wakes every idle thread for each call, so more threads are not always faster.
        let cores = rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count());
        for _ in 0..(cores / 4).clamp(1, 8) {
            std::thread::Builder::new().spawn(|| {
                while let Some(caller) = self.listener.receive() {
                    // An unanswered command would hang, so even a bug here must give an answer.
                    let decide = std::panic::AssertUnwindSafe(|| self.decide(&caller));
                    self.listener.answer(&caller, std::panic::catch_unwind(decide).unwrap_or(Err(Errno::IO)));
                }
            })?;
        }
        Ok(())
    }

    fn decide(&'static self, caller: &Caller) -> Result<Answer, Errno> {
        // The executor has one thread and takes no path from a request. Its domain still binds it.
        if caller.thread == self.executor { Ok(Answer::Proceed) } else { calls::handle(self, caller) }
    }

    /// Serves the host until the executor exits.
    fn watch(&self, mut link: Option<UnixStream>) -> io::Result<()> {
        let exited: OwnedFd = rustix::process::pidfd_open(self.executor, PidfdFlags::empty())?;
        loop {
            let mut sources = vec![PollFd::new(&exited, PollFlags::IN)];
            sources.extend(link.iter().map(|link| PollFd::new(link, PollFlags::IN)));
            let second = Timespec { tv_sec: 1, tv_nsec: 0 };
            let ready = rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, Some(&second)))?;
            if !sources[0].revents().is_empty() {
                return Ok(());
            } else if ready == 0 {
                self.sockets().release_closed(self.executor);
            } else if link.as_ref().is_some_and(|link| self.obey(link).is_err()) {
                // The host is gone, or going. The executor has noticed too.
                link = None;
            }
        }
    }

    fn obey(&self, link: &UnixStream) -> io::Result<()> {
        match protocol::receive(link)?.0 {
            Order::Limit(limits) => self.rules_for_change().take_limits(limits),
            Order::WhoChanged(file) => {
                return protocol::send(link, &self.rules().ledger.evidence(&file), &[]);
            }
            Order::TakeDenials => return protocol::send(link, &self.rules().denials.take(), &[]),
            Order::MeasureTemp => {
                let own = self.rules().temp_files();
                let unlinked =
                    processes::unlinked_bytes(&processes::descendants(self.executor), &crate::TEMP_FOLDERS);
                return protocol::send(link, &(crate::posix::bytes_in(own) + unlinked), &[]);
            }
        }
        protocol::send(link, &(), &[])
    }

    fn end_jail(&self) {
        self.is_ending.store(true, Ordering::SeqCst);
        // The first process of a PID namespace takes the others with it.
        if rustix::process::getpid().is_init() {
            return;
        }
        // Orphans come here, so this process has a child for as long as the jail has a process.
        // One that keeps forking is caught by its group, which it can no longer leave.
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
        self.rules_for_change().remove_temp_files();
    }

    fn rules(&self) -> RwLockReadGuard<'_, Rules> {
        self.rules.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn rules_for_change(&self) -> RwLockWriteGuard<'_, Rules> {
        self.rules.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn sockets(&self) -> MutexGuard<'_, Sockets> {
        self.sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ipc(&self) -> MutexGuard<'_, ipc::Objects> {
        self.ipc.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
