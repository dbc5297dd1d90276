//! What the host and the jail say to each other: postcard messages with a length in front, and descriptors.
//!
//! The host treats what it reads here as untrusted input.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{AbsPath, Policy, Rule};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_DESCRIPTORS: usize = 4;

#[cfg(target_os = "linux")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::NOSIGNAL, RecvFlags::CMSG_CLOEXEC);
/// macOS has neither flag. Rust ignores `SIGPIPE`, and [`receive`] sets `FD_CLOEXEC` itself.
#[cfg(target_os = "macos")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::empty(), RecvFlags::empty());

/// The first message to a new executor.
#[derive(Debug, Serialize, Deserialize)]
pub enum ExecutorSetup {
    Unconfined,
    Bubblewrap(Policy),
    Landlock(Policy),
    Seatbelt { policy: Policy, marks: u64, temp: Vec<AbsPath> },
}

/// The answer to [`ExecutorSetup`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Ready {
    /// What `TMPDIR` should be, if not the host's.
    pub temp: Option<AbsPath>,
}

/// What an executor has once it is confined. It sends `ready` and `handles` to the host.
pub(crate) struct Entered {
    pub ready: Ready,
    pub handles: Vec<OwnedFd>,
    /// Stays with the executor.
    pub sandbox: crate::os::CommandSandbox,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    /// A program, looked up on the command's `PATH`, and its arguments.
    Exec(Vec<OsString>),
    /// A function of this binary, by the name given to [`crate::serve_if_inside`].
    Builtin(String, Vec<OsString>),
}

/// A pseudo-terminal of the jail's own. A command's streams share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamKind {
    Null,
    Terminal(Terminal),
    /// The next descriptor of the message.
    Passed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub program: Program,
    pub directory: OsString,
    pub env: Vec<(OsString, OsString)>,
    pub streams: [StreamKind; 3],
    pub reads: Reads,
}

/// Who decides what a command may read. It makes no difference on a backend without a supervisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reads {
    /// The supervisor opens each file, so [`Policy::secrets`] and [`Policy::patterns`] hold.
    Supervised,
    /// Mounts decide, which is faster. A backend without mounts supervises the reads.
    Native,
    /// Only for a builtin that changes nothing, and opens each file that it shows through the
    /// [`crate::secrets::CheckedReader`] in its last argument. No other process can trace it.
    Checked,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ExecutorRequest {
    /// The first descriptor is the socket on which the [`Exit`] is reported.
    Spawn(Spawn),
    /// Signals the command's first process.
    Signal {
        command: u32,
        signal: i32,
    },
    /// Signals the command's process group, as a terminal would.
    SignalGroup {
        command: u32,
        signal: i32,
    },
    KillTree {
        command: u32,
    },
    KillAll,
    IsIdle,
    /// A listener in the jail's network namespace.
    Listen(SocketAddr),
    /// A TCP socket in the jail's network namespace, to be connected to this address.
    SocketFor(SocketAddr),
    /// Which command has the TCP socket with this local port.
    CommandAtPort(u16),
    /// Later commands join the cgroup whose `cgroup.procs` is passed, if any, and get this rlimit.
    LimitResources {
        processes: Option<u64>,
    },
    /// Later commands get these restrictions. Only for Seatbelt, which confines each command separately.
    Restrict(Vec<Rule>),
    /// A quick measure counts shared memory once for each process that has it.
    Measure {
        is_quick: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ExecutorReply {
    /// Carries the terminal's master, if one was asked for.
    Started {
        command: u32,
    },
    Failed(String),
    Usage {
        processes: u64,
        memory_bytes: u64,
    },
    /// A running command lacks the restriction on this path.
    TooLate(AbsPath),
    Idle(bool),
    Command(Option<u32>),
    Done,
}

/// Something that a command tried, and a supervisor refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Denial {
    Read(AbsPath),
    Write(AbsPath),
    Socket(AbsPath),
    Connect(SocketAddr),
    /// Namespaces or Landlock rules of its own.
    Sandbox,
}

/// Something that a command has caused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributed<T> {
    /// As [`crate::Process::id`]. `None` if the process cannot be traced to a command.
    pub command: Option<u32>,
    pub what: T,
}

impl<T> Attributed<T> {
    pub fn try_map<U>(self, map: impl FnOnce(T) -> Option<U>) -> Option<Attributed<U>> {
        Some(Attributed { command: self.command, what: map(self.what)? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// The status as a shell reports it.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let mut frame = checked_length(body.len())?.to_le_bytes().to_vec();
    frame.extend(body);

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !rights.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::Error::other("too many descriptors"));
    }
    let sent = rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(socket, &[IoSlice::new(&frame)], &mut rights, FLAGS.0)
    })?;
    socket.write_all(&frame[sent..])
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut header = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut header)], &mut rights, FLAGS.1)
    })?;
    let mut fds = Vec::new();
    for message in rights.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = message {
            fds.extend(passed);
        }
    }
    // A child that another thread starts before this is an executor, which closes what it inherits.
    #[cfg(target_os = "macos")]
    for fd in &fds {
        rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::CLOEXEC)?;
    }
    socket.read_exact(&mut header[received.bytes..])?;

    let mut body = vec![0; checked_length(u32::from_le_bytes(header) as usize)? as usize];
    socket.read_exact(&mut body)?;
    Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, fds))
}

fn checked_length(bytes: usize) -> io::Result<u32> {
    if bytes > MAX_MESSAGE_BYTES {
        let reason = format!("a message of {bytes} bytes is past the limit of {MAX_MESSAGE_BYTES}");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
    }
    Ok(bytes as u32)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    #[test]
    fn carries_descriptors_and_arguments_that_are_not_text() {
        let (near, far) = UnixStream::pair().unwrap();
        let (mut reader, writer) = io::pipe().unwrap();
        let odd = OsString::from_vec(vec![0xff, b'\n']);
        send(&near, &Program::Exec(vec![odd.clone()]), &[writer.as_fd()]).unwrap();
        drop(writer);

        let (Program::Exec(argv), mut fds) = receive(&far).unwrap() else { panic!("another message") };
        assert_eq!(argv, [odd]);
        std::fs::File::from(fds.remove(0)).write_all(b"through").unwrap();
        assert_eq!(io::read_to_string(&mut reader).unwrap(), "through");
    }

    #[test]
    fn refuses_an_oversized_message_without_waiting_for_it() {
        let (mut near, far) = UnixStream::pair().unwrap();
        near.write_all(&u32::MAX.to_le_bytes()).unwrap();
        assert!(receive::<ExecutorReply>(&far).unwrap_err().to_string().contains("past the limit"));
    }
}
