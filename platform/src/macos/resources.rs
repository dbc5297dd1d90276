//! macOS has nothing like a cgroup, so a budget is kept by measuring.

use std::fs::File;
use std::io;

use super::sys;
use crate::meter::Amounts;
use crate::{Overrun, ResourceBudget};

pub enum Cgroup {}

impl Cgroup {
    pub fn create(_budget: &ResourceBudget) -> Option<Self> {
        None
    }

    pub fn procs_file(&self) -> io::Result<File> {
        match *self {}
    }

    pub fn overruns(&self) -> [(Overrun, u64); 2] {
        match *self {}
    }
}

/// No account has more than this many processes. The rlimit does not count threads here.
pub fn tasks_on_this_machine() -> Option<u64> {
    sys::all_processes().map(|all| all.len() as u64)
}

/// The system's own limit is on processes, and says nothing of how many threads are too many.
pub fn capacity() -> Amounts {
    Amounts { memory_bytes: sys::physical_memory(), processes: None }
}

pub fn memory_in_use() -> Option<u64> {
    None
}
