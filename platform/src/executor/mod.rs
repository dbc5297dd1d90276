//! The small server that starts the jail's commands. It has one thread, so that forking is sound.

mod child;

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, Signal, WaitOptions};

pub use self::child::Builtin;
use self::child::CommandLimits;
use crate::launch::MARKER;
use crate::os::{self, CommandSandbox, Lineage, Signals};
use crate::protocol::{self, Entered, ExecutorReply, ExecutorRequest, Exit, Spawn};
use crate::single_threaded::{SingleThreaded, exit_with};

/// Becomes the executor, and never returns, if this process was started as one.
///
/// Call it first in `main`. The executor refuses to run beside another thread, and closes every
/// descriptor but the standard streams, so a builtin must not use one that was opened before this.
pub fn serve_if_inside(builtins: &[(&str, Builtin)]) {
    if std::env::args_os().nth(1).is_none_or(|argument| argument != MARKER) {
        return;
    }
    exit_with(|| {
        let served = SingleThreaded::check().and_then(|single| {
            // SAFETY: there is no other thread, and `exit_with` never returns to the frames above.
            unsafe { os::close_other_descriptors() }?;
            enter_and_serve(&single, builtins)
        });
        served.inspect_err(|error| _ = writeln!(io::stderr(), "{error}")).is_err().into()
    })
}

fn enter_and_serve(single: &SingleThreaded, builtins: &[(&str, Builtin)]) -> io::Result<()> {
    let host = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;

    let (setup, _) = protocol::receive(&host)?;
    let Entered { ready, handles, sandbox } = os::enter(&setup, single)?;
    let mut executor = ExecutorLoop {
        single,
        builtins,
        null: null.into(),
        signals: Signals::new()?,
        lineage: Lineage::new(&setup)?,
        sandbox,
        limits: CommandLimits::default(),
        running: HashMap::new(),
        commands_started: 0,
    };
    protocol::send(&host, &ready, &handles.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    drop(handles);

    let served = executor.serve(&host);
    executor.kill_all();
    served
}

struct ExecutorLoop<'a> {
    single: &'a SingleThreaded,
    builtins: &'a [(&'a str, Builtin)],
    null: OwnedFd,
    signals: Signals,
    lineage: Lineage,
    sandbox: CommandSandbox,
    limits: CommandLimits,
    /// Each command's first process until it is reaped, so that its id cannot have been reused.
    running: HashMap<u32, RunningChild>,
    commands_started: u32,
}

struct RunningChild {
    pid: Pid,
    status: UnixStream,
}

impl ExecutorLoop<'_> {
    fn serve(&mut self, host: &UnixStream) -> io::Result<()> {
        loop {
            let mut sources = [PollFd::new(host, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, None))?;
            let [from_host, signalled] = sources.map(|source| !source.revents().is_empty());
            if signalled {
                if self.signals.take_sigterm() {
                    return Ok(());
                }
                self.reap();
            }
            if from_host {
                let Ok((request, fds)) = protocol::receive(host) else { return Ok(()) };
                let (reply, fd) = self
                    .handle(request, fds)
                    .unwrap_or_else(|error| (ExecutorReply::Failed(error.to_string()), None));
                protocol::send(host, &reply, fd.as_ref().map(AsFd::as_fd).as_slice())?;
            }
        }
    }

    fn handle(
        &mut self,
        request: ExecutorRequest,
        mut fds: Vec<OwnedFd>,
    ) -> io::Result<(ExecutorReply, Option<OwnedFd>)> {
        match request {
            ExecutorRequest::Spawn(spawn) => return self.spawn(&spawn, fds),
            ExecutorRequest::IsIdle => return Ok((ExecutorReply::Idle(self.is_idle()), None)),
            ExecutorRequest::Restrict(restrictions) => {
                self.is_idle();
                return Ok((
                    self.sandbox.restrict(restrictions).map_or(ExecutorReply::Done, ExecutorReply::TooLate),
                    None,
                ));
            }
            ExecutorRequest::Listen(address) => {
                return Ok((ExecutorReply::Done, Some(TcpListener::bind(address)?.into())));
            }
            ExecutorRequest::SocketFor(address) => {
                let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
                return Ok((
                    ExecutorReply::Done,
                    Some(rustix::net::socket(family, SocketType::STREAM, None)?),
                ));
            }
            ExecutorRequest::CommandAtPort(port) => {
                return Ok((ExecutorReply::Command(self.lineage.command_at_port(port)), None));
            }
            ExecutorRequest::Measure { is_quick } => {
                return Ok((self.lineage.measure(1..=self.commands_started, is_quick), None));
            }
            ExecutorRequest::LimitResources { processes } => {
                self.limits = CommandLimits { cgroup: fds.pop(), processes }
            }
            ExecutorRequest::Signal { command, signal } => {
                self.signal(command, signal, rustix::process::kill_process)
            }
            ExecutorRequest::SignalGroup { command, signal } => {
                self.signal(command, signal, rustix::process::kill_process_group);
            }
            ExecutorRequest::KillTree { command } => self.kill_tree(command),
            ExecutorRequest::KillAll => self.kill_all(),
        }
        Ok((ExecutorReply::Done, None))
    }

    fn spawn(&mut self, spawn: &Spawn, fds: Vec<OwnedFd>) -> io::Result<(ExecutorReply, Option<OwnedFd>)> {
        let mut fds = fds.into_iter();
        let status = fds.next().ok_or(Errno::BADF)?.into();
        let streams = child::ChildStreams::open(spawn.streams, fds, &self.null)?;
        self.commands_started += 1;
        let command = self.commands_started;
        let Some(pid) = self.single.fork()? else {
            child::become_command(self.single, spawn, &streams, self.builtins, || {
                self.lineage.mark_self(command)?;
                self.limits.enter()?;
                self.sandbox.enter(command, spawn.reads)
            })
        };
        self.lineage.started(command, pid);
        self.sandbox.command_started();
        self.running.insert(command, RunningChild { pid, status });
        Ok((ExecutorReply::Started { command }, streams.master))
    }

    fn signal(&self, command: u32, signal: i32, send: fn(Pid, Signal) -> rustix::io::Result<()>) {
        if let (Some(running), Some(signal)) = (self.running.get(&command), Signal::from_named_raw(signal)) {
            // Just after the fork, the child does not lead a group yet.
            let _ = send(running.pid, signal).or_else(|_| rustix::process::kill_process(running.pid, signal));
        }
    }

    fn kill_tree(&mut self, command: u32) {
        self.signal(command, libc::SIGKILL, rustix::process::kill_process_group);
        self.lineage.kill(command..=command);
    }

    fn kill_all(&mut self) {
        // A killed process takes a moment to exit, and one that the executor may not signal never does.
        for _ in 0..500 {
            if self.is_idle() {
                return;
            }
            for command in self.running.keys() {
                self.signal(*command, libc::SIGKILL, rustix::process::kill_process_group);
            }
            if self.lineage.kill(1..=self.commands_started) == 0 && self.running.is_empty() {
                self.reap();
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    /// Whether no process is left.
    fn is_idle(&mut self) -> bool {
        let is_idle = self.reap() && !self.lineage.has_orphans();
        if is_idle {
            self.sandbox.jail_is_idle();
        }
        is_idle
    }

    /// Reports the commands that have exited, and says whether no child is left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some(exited)) => exited,
                other => return matches!(other, Err(Errno::CHILD)),
            };
            let exit = match status.terminating_signal() {
                Some(signal) => Exit::Signal(signal),
                None => Exit::Code(status.exit_status().unwrap_or(1)),
            };
            for (command, running) in self.running.extract_if(|_, running| running.pid == pid) {
                self.lineage.reaped(command);
                // The host may have dropped its `Process`.
                let _ = protocol::send(&running.status, &exit, &[]);
            }
        }
    }
}
