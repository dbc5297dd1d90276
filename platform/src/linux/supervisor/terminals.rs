//! Pseudo-terminals. `/dev/pts` is the host's, and holds the user's terminals too.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;

use super::caller::Caller;
use super::resolve::{FileFacts, OpenFile};
use crate::linux::files::path_handle;
use crate::linux::processes::Stat;

/// Handles on the terminals that commands created. Numbers are used again, but when a terminal
/// closes its handle shows as unlinked.
#[derive(Default)]
pub struct Terminals(Mutex<Vec<OwnedFd>>);

impl Terminals {
    /// `None` unless `found` is `/dev/ptmx`, `/dev/tty` or one of the jail's own terminals.
    pub fn open(&self, caller: &Caller, found: &OpenFile, flags: OFlags) -> Option<Result<OwnedFd, Errno>> {
        let open = |path: &str| rustix::fs::open(path, flags, Mode::empty());
        match found.path.to_str()? {
            "/dev/ptmx" | "/dev/pts/ptmx" => Some(open("/dev/ptmx").and_then(|master| self.remember(master))),
            "/dev/tty" => Some(controlling(caller).ok_or(Errno::NXIO).and_then(|path| open(&path))),
            _ if self.is_own(caller, found) => Some(open(&found.proc_path())),
            _ => None,
        }
    }

    pub fn is_own(&self, caller: &Caller, found: &OpenFile) -> bool {
        if found.path.parent() != Some(Path::new("/dev/pts")) {
            return false;
        }
        let mut own = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        own.retain(is_open);
        // The executor has no terminal, so a command's controlling one was made in the jail.
        own.iter().any(|fd| FileFacts::at(fd, c"").is_ok_and(|facts| facts.identity == found.facts.identity))
            || controlling(caller).is_some_and(|path| Path::new(&path) == found.path)
    }

    fn remember(&self, master: OwnedFd) -> Result<OwnedFd, Errno> {
        let terminal = path_handle(CWD, rustix::pty::ptsname(&master, Vec::new())?)?;
        let mut own = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        own.retain(is_open);
        own.push(terminal);
        Ok(master)
    }
}

fn is_open(terminal: &OwnedFd) -> bool {
    FileFacts::at(terminal, c"").is_ok_and(|facts| facts.links > 0)
}

fn controlling(caller: &Caller) -> Option<String> {
    const PTS_MAJOR: u32 = 136;
    let device = Stat::of(caller.thread)?.terminal;
    (rustix::fs::major(device) == PTS_MAJOR).then(|| format!("/dev/pts/{}", rustix::fs::minor(device)))
}
