//! Starts the executor's process from the host, and ends it.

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

impl Executor {
    pub fn start_self(own_program: &Path, setup: &ExecutorSetup) -> io::Result<(Self, Vec<OwnedFd>)> {
        let mut command = Command::new(own_program);
        // Under another name, so that it survives `pkill -9 autohand` and cleans up.
        command.arg0("jail").arg(MARKER).stdout(Stdio::null());
        Self::start(command, setup)
    }

    /// Runs `command` with the control socket as its stdin. A failure carries what it printed.
    pub fn start(mut command: Command, setup: &ExecutorSetup) -> io::Result<(Self, Vec<OwnedFd>)> {
        let (socket, their_socket) = UnixStream::pair()?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        command.env_clear().current_dir("/").stdin(OwnedFd::from(their_socket)).stderr(Stdio::piped());

        let (spawned, child) = mpsc::channel();
        let (_parent_thread, until_dropped) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let child = command.spawn();
            drop(command);
            let _ = spawned.send(child);
            let _ = until_dropped.recv();
        })?;
        let mut child: Child = child.recv().map_err(io::Error::other)??;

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
