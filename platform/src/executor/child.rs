//! From the executor's fork to the command.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::io::{Errno, FdFlags};
use rustix::termios::{InputModes, OptionalActions, Winsize};

use crate::error::Step;
use crate::protocol::{Program, Reads, Spawn, StreamKind, Terminal};
use crate::single_threaded::{SingleThreaded, exit_with};
use crate::{os, posix};

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// A function that the jail can run in place of a program. It returns the exit status.
pub type Builtin = fn(&[OsString]) -> u8;

/// The resource limits that each command enters after the fork. The executor stays outside, so an overrun
/// does not kill it.
#[derive(Default)]
pub struct CommandLimits {
    pub cgroup: Option<OwnedFd>,
    pub processes: Option<u64>,
}

impl CommandLimits {
    pub fn enter(&self) -> io::Result<()> {
        if let Some(procs_file) = &self.cgroup {
            rustix::io::write(procs_file, b"0")?;
        }
        self.processes.map_or(Ok(()), posix::limit_processes)
    }
}

pub struct ChildStreams {
    standard: Vec<OwnedFd>,
    terminal: Option<OwnedFd>,
    pub master: Option<OwnedFd>,
}

impl ChildStreams {
    pub fn open(
        kinds: [StreamKind; 3],
        mut passed: impl Iterator<Item = OwnedFd>,
        null: &OwnedFd,
    ) -> io::Result<Self> {
        let wanted = kinds.iter().find_map(|kind| match kind {
            StreamKind::Terminal(terminal) => Some(terminal),
            StreamKind::Null | StreamKind::Passed => None,
        });
        let (master, terminal) = wanted.map(open_terminal).transpose().step("open a terminal")?.unzip();
        let standard = kinds.iter().map(|kind| match (kind, &terminal) {
            (StreamKind::Passed, _) => passed.next().ok_or(Errno::BADF.into()),
            (StreamKind::Terminal(_), Some(terminal)) => terminal.try_clone(),
            _ => null.try_clone(),
        });
        Ok(Self { standard: standard.collect::<io::Result<_>>()?, terminal, master })
    }
}

/// The master, and the terminal.
fn open_terminal(wanted: &Terminal) -> io::Result<(OwnedFd, OwnedFd)> {
    let nix::pty::OpenptyResult { master, slave: terminal } = nix::pty::openpty(None, None)?;
    rustix::io::fcntl_setfd(&master, FdFlags::CLOEXEC)?;
    rustix::io::fcntl_setfd(&terminal, FdFlags::CLOEXEC)?;
    let size = Winsize { ws_row: wanted.rows, ws_col: wanted.columns, ws_xpixel: 0, ws_ypixel: 0 };
    rustix::termios::tcsetwinsize(&terminal, size)?;
    let mut modes = rustix::termios::tcgetattr(&terminal)?;
    modes.input_modes.insert(InputModes::IUTF8);
    rustix::termios::tcsetattr(&terminal, OptionalActions::Now, &modes)?;
    Ok((master, terminal))
}

/// Failures go to the command's own stderr, with a shell's exit status.
pub fn become_command(
    single: &SingleThreaded,
    spawn: &Spawn,
    streams: &ChildStreams,
    builtins: &[(&str, Builtin)],
    confine: impl FnOnce() -> io::Result<()>,
) -> ! {
    exit_with(|| {
        // SAFETY: `exit_with` never returns to the executor's frames, and `run` is the last step in this one.
        let run = |()| unsafe { run(single, spawn, builtins) };
        let status = prepare(streams).and_then(|()| confine()).and_then(run).unwrap_or_else(|error| {
            let _ = writeln!(io::stderr(), "autohand: {error}");
            if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }
        });
        status.into()
    })
}

fn prepare(streams: &ChildStreams) -> io::Result<()> {
    rustix::stdio::dup2_stdin(&streams.standard[0])?;
    rustix::stdio::dup2_stdout(&streams.standard[1])?;
    rustix::stdio::dup2_stderr(&streams.standard[2])?;
    rustix::process::setsid()?;
    if let Some(terminal) = &streams.terminal {
        rustix::process::ioctl_tiocsctty(terminal)?;
    }
    posix::reset_signals()
}

/// # Safety
///
/// It may close every descriptor but the standard streams, so the callers must not use or drop one afterwards.
unsafe fn run(single: &SingleThreaded, spawn: &Spawn, builtins: &[(&str, Builtin)]) -> io::Result<u8> {
    std::env::set_current_dir(&spawn.directory).step(&format!("enter {:?}", spawn.directory))?;
    match &spawn.program {
        Program::Exec(argv) => {
            let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::NotFound)?;
            let env = spawn.env.iter().map(|(name, value)| (name, value));
            let error = std::process::Command::new(program).args(arguments).env_clear().envs(env).exec();
            let name = Path::new(program).display();
            Err(match error.kind() {
                io::ErrorKind::NotFound => io::Error::new(error.kind(), format!("{name}: command not found")),
                kind => io::Error::new(kind, format!("{name}: {error}")),
            })
        }
        Program::Builtin(name, arguments) => {
            let (_, builtin) =
                builtins.iter().find(|(known, _)| known == name).ok_or(io::ErrorKind::NotFound)?;
            // A builtin is as exposed as any command, and has no exec to close the executor's descriptors.
            // SAFETY: there is no other thread, this frame owns no descriptor, and the caller answers for the rest.
            unsafe { os::close_other_descriptors() }?;
            single.set_environment(&spawn.env);
            if spawn.reads != Reads::Checked {
                os::become_traceable()?;
            }
            Ok(builtin(arguments))
        }
    }
}
