//! The host's handle on a running jail.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::channel::Channel;
use crate::guard::{GuardFiles, Questions, Sites};
use crate::launch::{self, Executor, Launch};
use crate::meter::Meter;
use crate::protocol::{
    self, Attributed, Denial, ExecutorReply, ExecutorRequest, ExecutorSetup, Exit, Program, Reads, Spawn,
    StreamKind, Terminal,
};
use crate::saving::SaveRequests;
use crate::secrets::{Authorship, FileVersion, SecretFiles};
use crate::{AbsPath, Backend, Error, Overrun, Policy, PortForwards, ProxyPort, Rule, os, posix};

pub struct Command {
    pub program: Program,
    pub directory: PathBuf,
    /// The whole environment. `TMPDIR` is added unless it is set here.
    pub env: BTreeMap<OsString, OsString>,
    pub streams: Streams,
    pub reads: Reads,
}

#[derive(Default)]
pub struct Streams {
    pub stdin: Stream,
    pub stdout: Stream,
    pub stderr: Stream,
}

#[derive(Default)]
pub enum Stream {
    #[default]
    Null,
    /// See [`Process::terminal`].
    Terminal(Terminal),
    /// One end of an anonymous pipe. A descriptor of anything else would reach past the policy.
    Pipe(OwnedFd),
}

impl From<io::PipeReader> for Stream {
    fn from(end: io::PipeReader) -> Self {
        Self::Pipe(end.into())
    }
}

impl From<io::PipeWriter> for Stream {
    fn from(end: io::PipeWriter) -> Self {
        Self::Pipe(end.into())
    }
}

impl Stream {
    /// Whether `fd` may be given to a command as it is.
    pub fn accepts(fd: BorrowedFd<'_>) -> bool {
        os::is_anonymous_pipe(fd)
    }
}

/// Dropping it ends every process in the jail, and waits until they are gone.
pub struct Jail {
    executor: Executor,
    enforcer: Option<os::Enforcer>,
    /// Declared, and so dropped, after the executor: only an empty cgroup can be removed.
    meter: Option<Meter>,
}

impl Jail {
    /// Begins the slow part of [`Self::start`] in the background, while the restrictions are still being worked
    /// out. `None` if that fails, which `start` will then explain.
    pub fn launch(
        backend: Backend,
        policy: &Policy,
        helper: &dyn Fn(&str) -> Option<PathBuf>,
    ) -> Option<Launch> {
        os::first_command(backend, policy, helper).ok().and_then(|command| Launch::of(command).ok())
    }

    /// Starting also tests the backend: the executor tries what must fail before it reports ready.
    /// `helper` finds a program, such as `bwrap`, in a folder that the jail cannot write. `early` is
    /// dropped if it does not fit `policy`.
    pub fn start(
        backend: Backend,
        policy: &Policy,
        helper: &dyn Fn(&str) -> Option<PathBuf>,
        early: Option<Launch>,
    ) -> Result<Self, Error> {
        let (executor, enforcer) = os::start(backend, policy, helper, early)
            .map_err(|cause| Error::Unavailable { backend, cause })?;
        let meter = Some(Meter::start(policy.budget, &executor.channel)?);
        let jail = Self { executor, enforcer: Some(enforcer), meter };
        jail.restrict(&policy.rules)?;
        Ok(jail)
    }

    /// An executor that enforces nothing. It still times out whole trees and leaves nothing running.
    pub fn unconfined() -> Result<Self, Error> {
        let program = os::own_program().map_err(Error::Executor)?;
        let (executor, _) = Executor::start(launch::own_command(&program), None, &ExecutorSetup::Unconfined)
            .map_err(Error::Executor)?;
        Ok(Self { executor, enforcer: None, meter: None })
    }

    /// Applies the restrictions among `rules` to the files that their paths name now. This is cheap if
    /// nothing has changed. After an error the jail is not safe to use.
    pub fn restrict(&self, rules: &[Rule]) -> Result<(), Error> {
        let restrictions: Vec<&Rule> = rules.iter().filter(|rule| !rule.access.is_grant()).collect();
        self.enforcer.as_ref().map_or(Ok(()), |enforcer| enforcer.apply(&restrictions))
    }

    /// Starts the ledger and the questions about what the policy [guards](crate::Guarded). Until
    /// then every such change fails. `None` on a backend that has no supervisor.
    pub fn connect_guard(&self, files: &GuardFiles) -> Result<Option<Questions>, Error> {
        self.enforcer.as_ref().map_or(Ok(None), |enforcer| enforcer.connect(files))
    }

    /// Adds paths to ask about. Like every call that reaches the supervisor, it waits while a question is
    /// open.
    pub fn guard(&self, sites: Sites) -> Result<(), Error> {
        self.enforcer.as_ref().map_or(Ok(()), |enforcer| enforcer.guard(sites))
    }

    /// From now on, the ledger says which versions of files the jail finds and leaves, and the host is asked to
    /// save each one that the jail has not made since this call. It is also asked to save a file that is renamed
    /// to a path with one of `names` in it. `None` on a backend that has no supervisor.
    pub fn track_versions(&self, names: Vec<String>) -> Result<Option<SaveRequests>, Error> {
        self.enforcer.as_ref().map_or(Ok(None), |enforcer| enforcer.track_versions(names))
    }

    /// The ledger has every version that the jail has made when this returns.
    pub fn stop_tracking(&self) -> Result<(), Error> {
        self.enforcer.as_ref().map_or(Ok(()), os::Enforcer::stop_tracking)
    }

    /// Opens the ports that `policy` names. They are ready when this returns.
    pub fn forward_ports(
        &self,
        policy: &Policy,
        proxy_port: Option<&ProxyPort>,
    ) -> Result<PortForwards, Error> {
        let has_namespaces = self.enforcer.as_ref().is_some_and(os::Enforcer::has_namespaces);
        PortForwards::open(policy, proxy_port, &self.executor.channel, has_namespaces).map_err(Error::Ports)
    }

    pub fn spawn(&self, command: Command) -> Result<Process, Error> {
        let Command { mut program, directory, mut env, streams, reads } = command;
        if reads == Reads::Checked {
            let Program::Builtin(_, arguments) = &mut program else {
                return Err(Error::Spawn("only a builtin can check its own reads".into()));
            };
            let reader = self.enforcer.as_ref().map(os::Enforcer::checked_reader).transpose()?.flatten();
            let text = reader.map(|reader| serde_json::to_string(&reader)).transpose();
            arguments.extend(text.map_err(|error| Error::Spawn(error.to_string()))?.map(OsString::from));
        }
        for (name, value) in self.executor.temp.iter().flat_map(os::temp_variables) {
            env.entry(name.into()).or_insert(value);
        }
        let (status, their_status) = UnixStream::pair().map_err(|error| Error::Spawn(error.to_string()))?;
        let mut fds = vec![OwnedFd::from(their_status)];
        let streams = [streams.stdin, streams.stdout, streams.stderr].map(|stream| match stream {
            Stream::Null => StreamKind::Null,
            Stream::Terminal(terminal) => StreamKind::Terminal(terminal),
            Stream::Pipe(fd) => {
                fds.push(fd);
                StreamKind::Passed
            }
        });
        let fds: Vec<BorrowedFd<'_>> = fds.iter().map(AsFd::as_fd).collect();
        if !fds[1..].iter().all(|fd| Stream::accepts(*fd)) {
            return Err(Error::Spawn("only pipes may be passed into the jail".into()));
        }

        let spawn =
            Spawn { program, directory: directory.into(), env: env.into_iter().collect(), streams, reads };
        let channel = Arc::clone(&self.executor.channel);
        match channel.call(&ExecutorRequest::Spawn(spawn), &fds)? {
            (ExecutorReply::Started { command }, mut fds) => {
                Ok(Process { command, channel, status, exit: OnceLock::new(), terminal: fds.pop() })
            }
            (ExecutorReply::Failed(reason), _) => Err(Error::Spawn(reason)),
            (other, _) => Err(Error::Ended(io::Error::other(format!("unexpected reply {other:?}")))),
        }
    }

    /// True if no process that a command started is still there.
    pub fn is_idle(&self) -> Result<bool, Error> {
        Ok(matches!(
            self.executor.channel.call(&ExecutorRequest::IsIdle, &[])?,
            (ExecutorReply::Idle(true), _)
        ))
    }

    /// Which part of the budget the commands have gone past. Ask often while any are running.
    pub fn overrun(&mut self) -> Result<Option<Overrun>, Error> {
        let Some((meter, enforcer)) = self.meter.as_mut().zip(self.enforcer.as_ref()) else {
            return Ok(None);
        };
        meter.overrun(&self.executor.channel, enforcer)
    }

    /// Whether there is no room for more temp files, and the jail's end would make some.
    pub fn has_filled_temp(&self) -> bool {
        let both = self.enforcer.as_ref().zip(self.executor.temp.as_ref());
        both.is_some_and(|(enforcer, folder)| enforcer.has_filled_temp(folder))
    }

    /// Replaces [`Policy::secrets`].
    pub fn update_secrets(&self, secrets: SecretFiles) -> Result<(), Error> {
        self.enforcer.as_ref().map_or(Ok(()), |enforcer| enforcer.update_secrets(secrets))
    }

    /// Who wrote each of these files with a secret name, or `None` for one that has gone. The whole answer
    /// is `None` on a backend that cannot know.
    pub fn authorship(&self, files: Vec<AbsPath>) -> Result<Option<Vec<Option<Authorship>>>, Error> {
        self.enforcer.as_ref().map_or(Ok(None), |enforcer| enforcer.authorship(files))
    }

    /// The files with secret names that the jail has written, each as it left it.
    pub fn own_versions(&self) -> Result<Vec<FileVersion>, Error> {
        self.enforcer.as_ref().map_or(Ok(Vec::new()), os::Enforcer::own_versions)
    }

    /// What was refused since the last call, on a backend that knows. Every file that a command has
    /// closed is in place when this returns.
    pub fn take_denials(&self) -> Option<Vec<Attributed<Denial>>> {
        self.enforcer.as_ref()?.take_denials()
    }

    /// The TCP ports in use on the jail's own loopback, if it has one.
    pub fn listening_ports(&self) -> Vec<u16> {
        self.enforcer.as_ref().map(os::Enforcer::listening_ports).unwrap_or_default()
    }

    /// Ends every command. The jail and its temp files stay.
    pub fn kill_all(&self) -> Result<(), Error> {
        self.executor.channel.call(&ExecutorRequest::KillAll, &[]).map(drop)
    }
}

/// A command in a jail. Dropping this leaves it running.
pub struct Process {
    command: u32,
    channel: Arc<Channel>,
    status: UnixStream,
    exit: OnceLock<Result<Exit, io::ErrorKind>>,
    terminal: Option<OwnedFd>,
}

impl Process {
    /// The command's number in its jail.
    pub fn id(&self) -> u32 {
        self.command
    }

    /// Waits for the command's first process, but not for its descendants. `None` is a timeout.
    pub fn wait(&self, timeout: Duration) -> Result<Option<Exit>, Error> {
        if self.exit.get().is_none() && !posix::is_readable(self.status.as_fd(), timeout) {
            return Ok(None);
        }
        let read = || protocol::receive(&self.status).map(|(exit, _)| exit).map_err(|error| error.kind());
        self.exit.get_or_init(read).map(Some).map_err(|kind| Error::Ended(kind.into()))
    }

    /// The master side of the command's terminal.
    pub fn terminal(&self) -> Option<BorrowedFd<'_>> {
        self.terminal.as_ref().map(AsFd::as_fd)
    }

    pub fn signal(&self, signal: i32) {
        self.send(&ExecutorRequest::Signal { command: self.command, signal });
    }

    /// Signals the command's process group, as a terminal does for Ctrl-C.
    pub fn signal_group(&self, signal: i32) {
        self.send(&ExecutorRequest::SignalGroup { command: self.command, signal });
    }

    /// Kills the command and its descendants, even those that left its session.
    pub fn kill_tree(&self) {
        self.send(&ExecutorRequest::KillTree { command: self.command });
    }

    /// A failure means that the jail has ended, and the command with it; `wait` reports that.
    fn send(&self, request: &ExecutorRequest) {
        let _ = self.channel.call(request, &[]);
    }
}

/// Readable once the command has exited, for callers with a poll loop of their own.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.status.as_fd()
    }
}
