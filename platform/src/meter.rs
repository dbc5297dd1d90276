//! Holds a jail to its [`ResourceBudget`].
//!
//! With a cgroup, the kernel enforces the budget. Without one, the commands are measured whenever the host
//! asks. Rlimits alone would not do: they bind one process and not the jail, exempt root, and leave no
//! trace of which limit killed a command. `RLIMIT_NPROC` is still set, to stop a fork loop between two
//! measurements.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use crate::channel::Channel;
use crate::os::{self, Cgroup, Enforcer};
use crate::protocol::{ExecutorReply, ExecutorRequest};
use crate::{Error, Overrun, ResourceBudget};

/// Measuring temp files can take a directory walk. Pausing nine times as long keeps that to a tenth of the
/// time.
const TEMP_PAUSE_FACTOR: u32 = 9;
const MIN_TEMP_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Meter {
    budget: ResourceBudget,
    cgroup: Option<Cgroup>,
    reported: [u64; 2],
    temp_is_due: Instant,
}

impl Meter {
    pub fn start(budget: ResourceBudget, channel: &Channel) -> Result<Self, Error> {
        let is_wanted = budget.memory_bytes.or(budget.processes).is_some();
        let cgroup = is_wanted.then(|| Cgroup::create(&budget)).flatten();
        let (cgroup, procs_file) =
            cgroup.and_then(|cgroup| cgroup.procs_file().ok().map(|file| (cgroup, file))).unzip();
        if is_wanted {
            // The rlimit counts all of the account's processes, and must not be reached first.
            let others = os::tasks_on_this_machine().filter(|_| cgroup.is_none());
            let processes = budget
                .processes
                .zip(others)
                .map(|(own, others)| own.saturating_mul(2).saturating_add(others));
            channel.call(
                &ExecutorRequest::LimitResources { processes },
                procs_file.as_ref().map(AsFd::as_fd).as_slice(),
            )?;
        }
        Ok(Self { budget, cgroup, reported: [0; 2], temp_is_due: Instant::now() })
    }

    pub fn overrun(&mut self, channel: &Channel, enforcer: &Enforcer) -> Result<Option<Overrun>, Error> {
        let ResourceBudget { memory_bytes, processes, temp_bytes } = self.budget;
        let exceeds = |used, limit: Option<u64>| limit.is_some_and(|limit| used > limit);
        if let Some(cgroup) = &self.cgroup {
            let now = cgroup.overruns();
            let before = std::mem::replace(&mut self.reported, now.map(|(_, count)| count));
            if let Some(((overrun, _), _)) =
                now.into_iter().zip(before).find(|((_, now), before)| now > before)
            {
                return Ok(Some(overrun));
            }
        } else if memory_bytes.or(processes).is_some() {
            let measure = |is_quick| {
                Ok::<_, Error>(match channel.call(&ExecutorRequest::Measure { is_quick }, &[])?.0 {
                    ExecutorReply::Usage { processes: used, .. } if exceeds(used, processes) => {
                        Some(Overrun::Processes)
                    }
                    ExecutorReply::Usage { memory_bytes: used, .. } if exceeds(used, memory_bytes) => {
                        Some(Overrun::Memory)
                    }
                    _ => None,
                })
            };
            let overrun = match measure(true)? {
                // Processes come and go during a measurement, so two exact ones must confirm the overrun.
                Some(Overrun::Memory) => measure(false)?.map(|_| measure(false)).transpose()?.flatten(),
                other => other,
            };
            if overrun.is_some() {
                return Ok(overrun);
            }
        }
        let started = Instant::now();
        if temp_bytes.is_none() || started < self.temp_is_due {
            return Ok(None);
        }
        let used = enforcer.temp_bytes()?;
        self.temp_is_due = Instant::now() + (started.elapsed() * TEMP_PAUSE_FACTOR).max(MIN_TEMP_PAUSE);
        Ok(exceeds(used, temp_bytes).then_some(Overrun::Temp))
    }
}

/// Whether a budget would be enforced by a cgroup here.
pub fn has_cgroup() -> bool {
    Cgroup::create(&ResourceBudget::default()).is_some()
}
