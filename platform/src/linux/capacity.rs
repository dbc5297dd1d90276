//! How much this machine, or this container, has and uses.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};

use crate::meter::Amounts;

/// The least of all that bounds this process.
pub fn capacity() -> Amounts {
    let number = |file: &Path| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok();
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    // Version 2 has one tree with no name, and version 1 a tree for each controller.
    let in_cgroups = |files: [(&str, &str); 2]| {
        let mut limits = Vec::new();
        for (tree, file) in files {
            let own = membership
                .lines()
                .find_map(|line| line.split_once(':')?.1.strip_prefix(tree)?.strip_prefix(":/"));
            let top = Path::new("/sys/fs/cgroup").join(tree);
            limits.extend(
                own.iter()
                    .flat_map(|own| Path::new(own).ancestors())
                    .filter_map(|it| number(&top.join(it).join(file))),
            );
        }
        limits
    };
    let mut memory = in_cgroups([("", "memory.max"), ("memory", "memory.limit_in_bytes")]);
    memory.extend(
        kibibytes(&fs::read_to_string("/proc/meminfo").unwrap_or_default(), "MemTotal:").map(|it| it << 10),
    );
    memory.extend(getrlimit(Resource::Rss).current);
    let mut processes = in_cgroups([("", "pids.max"), ("pids", "pids.max")]);
    processes.extend(
        ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"]
            .into_iter()
            .filter_map(|it| number(it.as_ref())),
    );
    processes.extend(getrlimit(Resource::Nproc).current);
    Amounts { memory_bytes: memory.into_iter().min(), processes: processes.into_iter().min() }
}

/// No account has more than this many processes and threads.
pub fn tasks_on_this_machine() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split([' ', '/']).nth(4)?.parse().ok()
}

/// No jail uses more than this.
pub fn memory_in_use() -> Option<u64> {
    let facts = fs::read_to_string("/proc/meminfo").ok()?;
    let [own, shared, swap, free_swap] =
        ["AnonPages:", "Shmem:", "SwapTotal:", "SwapFree:"].map(|name| kibibytes(&facts, name));
    Some((own? + shared? + swap?.saturating_sub(free_swap?)) << 10)
}

/// If the machine runs out of memory all the same, the kernel then kills the jail's largest process before any of the
/// user's.
pub fn volunteer_for_oom_kill() {
    let file = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
    let _ = file.and_then(|file| rustix::io::write(file, b"1000"));
}

/// For a program that will have a read-only `/proc` by the time that it runs autohand.
pub fn volunteer_before_exec(command: &mut Command) {
    let volunteer = || {
        volunteer_for_oom_kill();
        Ok(())
    };
    // SAFETY: it makes three system calls, and takes no lock and no memory.
    unsafe { command.pre_exec(volunteer) };
}

fn kibibytes(facts: &str, name: &str) -> Option<u64> {
    facts.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
