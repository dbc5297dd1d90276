//! Starts the executor's process from the host, and ends it.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::AbsPath;
use crate::channel::{Channel, REPLY_TIMEOUT};
use crate::protocol::{self, ExecutorSetup, Ready};

/// The first argument of a process that is to become the executor.
pub const MARKER: &str = "--internal-executor";

/// The host's child process: the executor itself, or its ancestor (bwrap or the supervisor).
pub struct Executor {
    child: Child,
    pub channel: Arc<Channel>,
    pub temp: Option<AbsPath>,
    /// Keeps the thread that spawned the child alive: a parent-death signal follows the thread.
    _parent_thread: mpsc::Sender<()>,
}

/// A jail's first process, which waits for its policy. Dropping it ends the process.
pub struct Launch {
    words: Vec<OsString>,
    socket: UnixStream,
    child: mpsc::Receiver<io::Result<Child>>,
    parent_thread: mpsc::Sender<()>,
}

impl Launch {
    /// Runs `command` with the control socket as its stdin, and does not wait for it.
    pub(crate) fn of(mut command: Command) -> io::Result<Self> {
        let (socket, their_socket) = UnixStream::pair()?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        command.env_clear().current_dir("/").stdin(OwnedFd::from(their_socket)).stderr(Stdio::piped());

        let words = words_of(&command);
        let (spawned, child) = mpsc::sync_channel(0);
        let (parent_thread, until_dropped) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let child = command.spawn();
            drop(command);
            match spawned.send(child) {
                Err(mpsc::SendError(Ok(mut unwanted))) => wait_or_kill(&mut unwanted, REPLY_TIMEOUT),
                _ => _ = until_dropped.recv(),
            }
        })?;
        Ok(Self { words, socket, child, parent_thread })
    }
}

fn words_of(command: &Command) -> Vec<OsString> {
    [command.get_program()].into_iter().chain(command.get_args()).map(OsString::from).collect()
}

/// Runs this program as the executor.
pub fn own_command(own_program: &Path) -> Command {
    let mut command = Command::new(own_program);
    // Under another name, so that it survives `pkill -9 autohand` and cleans up.
    command.arg0("jail").arg(MARKER).stdout(Stdio::null());
    command
}

impl Executor {
    /// `early` is used if it runs the same `command`. A failure carries what the process printed.
    pub fn start(
        command: Command,
        early: Option<Launch>,
        setup: &ExecutorSetup,
    ) -> io::Result<(Self, Vec<OwnedFd>)> {
        let launch =
            early.filter(|it| it.words == words_of(&command)).map_or_else(|| Launch::of(command), Ok);
        let Launch { socket, child, parent_thread: _parent_thread, .. } = launch?;
        let mut child = child.recv().map_err(io::Error::other)??;

        match protocol::send(&socket, setup, &[]).and_then(|()| protocol::receive(&socket)) {
            Ok((Ready { temp }, fds)) => {
                let channel = Arc::new(Channel::new(socket));
                Ok((Self { child, channel, temp, _parent_thread }, fds))
            }
            Err(error) => {
                drop(socket);
                wait_or_kill(&mut child, Duration::from_secs(2));
                let printed = child.stderr.take().map(io::read_to_string).and_then(Result::ok);
                Err(match printed.as_deref().map(str::trim) {
                    None | Some("") => io::Error::other(format!("the executor did not answer ({error})")),
                    Some(printed) => io::Error::other(printed.replace('\n', "; ")),
                })
            }
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // The executor ends when its socket closes, which also happens when the host is killed.
        self.channel.close();
        wait_or_kill(&mut self.child, REPLY_TIMEOUT);
    }
}

#[cfg(target_os = "linux")]
fn wait_or_kill(child: &mut Child, timeout: Duration) {
    use std::os::fd::AsFd;

    use rustix::process::{Pid, PidfdFlags, pidfd_open};

    let exited = pidfd_open(Pid::from_child(child), PidfdFlags::empty());
    if exited.is_ok_and(|exited| !crate::posix::is_readable(exited.as_fd(), timeout)) {
        let _ = child.kill();
    }
    let _ = child.wait();
}

#[cfg(target_os = "macos")]
fn wait_or_kill(child: &mut Child, timeout: Duration) {
    let deadline = std::time::Instant::now() + timeout;
    while matches!(child.try_wait(), Ok(None)) && std::time::Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    let _ = child.kill();
    let _ = child.wait();
}
