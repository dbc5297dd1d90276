//! The umask under which the supervisor creates a file for a command.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::Caller;

/// Far less than it takes for a thread's id to be used again.
const LIFETIME: Duration = Duration::from_millis(20);

/// Reading a thread's umask costs as much as creating a file, so the last one is cached, provided that
/// every `umask` call is supervised.
pub struct Umasks {
    is_every_change_seen: bool,
    latest: Option<(Pid, Instant)>,
}

impl Umasks {
    pub fn new(is_every_change_seen: bool) -> Self {
        Self { is_every_change_seen, latest: None }
    }

    /// Sets the umask of the whole supervisor, until the next `adopt`.
    pub fn adopt(&mut self, caller: &Caller) -> Result<(), Errno> {
        if !self.latest.is_some_and(|(thread, since)| thread == caller.thread && since.elapsed() < LIFETIME) {
            rustix::process::umask(caller.umask()?);
            self.latest = self.is_every_change_seen.then(|| (caller.thread, Instant::now()));
        }
        Ok(())
    }

    pub fn forget(&mut self) {
        self.latest = None;
    }
}
