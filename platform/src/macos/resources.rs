//! macOS has nothing like a cgroup, so a budget is kept by measuring.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use super::sys;
use crate::{Overrun, ResourceBudget, posix};

pub enum Cgroup {}

impl Cgroup {
    pub fn create(_budget: &ResourceBudget) -> Option<Self> {
        None
    }

    pub fn entrance(&self) -> io::Result<File> {
        match *self {}
    }

    pub fn overruns(&self) -> [(Overrun, u64); 2] {
        match *self {}
    }
}

/// What each command takes on after the fork.
#[derive(Default)]
pub struct Confinement {
    #[expect(dead_code, reason = "the host never has one to pass")]
    pub cgroup: Option<OwnedFd>,
    pub processes: Option<u64>,
}

impl Confinement {
    pub fn enter(&self) -> io::Result<()> {
        self.processes.map_or(Ok(()), posix::limit_processes)
    }
}

/// No account has more than this many processes. The rlimit does not count threads here.
pub fn tasks_on_this_machine() -> Option<u64> {
    sys::all_processes().map(|all| all.len() as u64)
}
