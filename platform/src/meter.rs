//! Holds a jail to its [`ResourceBudget`].
//!
//! With a cgroup, the kernel enforces the budget. Without one, the commands are measured whenever the host
//! asks. Rlimits alone would not do: they bind one process and not the jail, exempt root, and leave no
//! trace of which limit killed a command. `RLIMIT_NPROC` is still set, to stop a fork loop between two
//! measurements.
//!
//! What the budget leaves open gets a default from the machine's size. That is always measured, since joining a
//! cgroup would cost each command milliseconds.

use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::channel::Channel;
use crate::os::{self, Cgroup, Enforcer};
use crate::protocol::{ExecutorReply, ExecutorRequest};
use crate::{Error, Overrun, ResourceBudget};

/// Measuring temp files can take a directory walk. Pausing nine times as long keeps that to a tenth of the
/// time.
const TEMP_PAUSE_FACTOR: u32 = 9;
const MIN_TEMP_PAUSE: Duration = Duration::from_millis(20);

/// A build starts a few hundred threads for each core at most.
const DEFAULT_PROCESSES: u64 = 8192;
const DEFAULT_PROCESSES_A_CORE: u64 = 256;
const MIN_RESERVED_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Amounts {
    pub memory_bytes: Option<u64>,
    pub processes: Option<u64>,
}

impl ResourceBudget {
    /// With a default for memory and for processes, which leaves the machine enough to stay alive.
    pub fn with_defaults(self) -> Self {
        static DEFAULTS: LazyLock<Amounts> = LazyLock::new(|| {
            let Amounts { memory_bytes, processes } = os::capacity();
            let cores = std::thread::available_parallelism().map_or(1, |it| it.get() as u64);
            Amounts {
                memory_bytes: memory_bytes.map(|all| all - (all / 8).max(MIN_RESERVED_BYTES).min(all / 2)),
                processes: processes
                    .map(|all| (all / 2).min(DEFAULT_PROCESSES.max(DEFAULT_PROCESSES_A_CORE * cores))),
            }
        });
        Self {
            memory_bytes: self.memory_bytes.or(DEFAULTS.memory_bytes),
            processes: self.processes.or(DEFAULTS.processes),
            ..self
        }
    }
}

pub(crate) struct Meter {
    /// What no cgroup enforces.
    measured: ResourceBudget,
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
        let mut measured = budget.with_defaults();
        if cgroup.is_some() {
            measured.memory_bytes.take_if(|_| budget.memory_bytes.is_some());
            measured.processes.take_if(|_| budget.processes.is_some());
        }
        // The rlimit counts all of the account's processes, and must not be reached first.
        let processes = measured
            .processes
            .zip(os::tasks_on_this_machine())
            .map(|(own, others)| own.saturating_add(own / 2 + others));
        channel.call(
            &ExecutorRequest::LimitResources { processes },
            procs_file.as_ref().map(AsFd::as_fd).as_slice(),
        )?;
        Ok(Self { measured, cgroup, reported: [0; 2], temp_is_due: Instant::now() })
    }

    pub fn overrun(&mut self, channel: &Channel, enforcer: &Enforcer) -> Result<Option<Overrun>, Error> {
        let ResourceBudget { memory_bytes, processes, temp_bytes } = self.measured;
        let exceeds = |used, limit: Option<u64>| limit.is_some_and(|limit| used > limit);
        if let Some(cgroup) = &self.cgroup {
            let now = cgroup.overruns();
            let before = std::mem::replace(&mut self.reported, now.map(|(_, count)| count));
            if let Some(((overrun, _), _)) =
                now.into_iter().zip(before).find(|((_, now), before)| now > before)
            {
                return Ok(Some(overrun));
            }
        }
        // What the whole machine uses is far cheaper to learn, and mostly settles it. macOS counts no threads there.
        let may_exceed = |machine: Option<u64>, limit: Option<u64>| {
            limit.is_some_and(|limit| machine.is_none_or(|it| it > limit))
        };
        if may_exceed(os::memory_in_use(), memory_bytes)
            || may_exceed(os::tasks_on_this_machine().filter(|_| cfg!(target_os = "linux")), processes)
        {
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
