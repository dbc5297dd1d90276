//! Keeps a stopped thread and the supervisor's on one core while a descriptor passes between them.
//!
//! The caller takes the descriptor itself, so the kernel wakes it and then the supervisor again. It wakes each
//! on an idle core if there is one, which in a virtual machine takes longer than all the rest of the call.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Drop it before the caller is resumed, so that its own code never runs with the changed affinity.
pub struct SameCore([(Option<Pid>, CpuSet); 2]);

impl SameCore {
    /// `None` if the caller has no choice of cores, or may not use this one.
    pub fn with(caller: Pid) -> Option<Self> {
        let (core, theirs) = (sched_getcpu(), sched_getaffinity(Some(caller)).ok()?);
        if core >= CpuSet::MAX_CPU || theirs.count() == 1 || !theirs.is_set(core) {
            return None;
        }
        let held = Self([(Some(caller), theirs), (None, sched_getaffinity(None).ok()?)]);
        let mut only = CpuSet::new();
        only.set(core);
        held.0.iter().try_for_each(|(thread, _)| sched_setaffinity(*thread, &only)).ok().map(|()| held)
    }
}

impl Drop for SameCore {
    fn drop(&mut self) {
        self.0.iter().for_each(|(thread, cores)| _ = sched_setaffinity(*thread, cores));
    }
}
