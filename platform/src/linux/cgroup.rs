//! A cgroup for a jail's commands, where this account has been delegated a place for one.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Budget, Overrun, posix};

const PREFIX: &str = "autohand-jail-";

pub struct Cgroup(PathBuf);

impl Cgroup {
    /// A cgroup that has processes cannot give controllers to one below it, so the usual place is
    /// beside autohand's own. That leaves the limits of its own behind, and is done only in a tree
    /// that belongs to this account.
    pub fn create(budget: &Budget) -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own =
            Path::new("/sys/fs/cgroup").join(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
        let is_delegated = |folder: &&Path| {
            let is_marked = |name| rustix::fs::getxattr(*folder, name, &mut [0u8; 8]).is_ok();
            let user = rustix::process::geteuid();
            !user.is_root() && folder.metadata().is_ok_and(|it| it.uid() == user.as_raw())
                || ["trusted.delegate", "user.delegate"].into_iter().any(is_marked)
        };
        let mut places = [own.as_path()].into_iter().chain(own.parent().filter(is_delegated));
        places.find_map(|place| Self::create_in(place, budget).ok())
    }

    fn create_in(place: &Path, budget: &Budget) -> io::Result<Self> {
        let controllers = fs::read_to_string(place.join("cgroup.subtree_control"))?;
        if !["memory", "pids"].iter().all(|wanted| controllers.split_whitespace().any(|it| it == *wanted)) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let cgroup = Self(place.join(format!("{PREFIX}{:08x}", RandomState::new().hash_one(()) as u32)));
        fs::create_dir(&cgroup.0)?;
        if let Some(bytes) = budget.memory_bytes {
            fs::write(cgroup.0.join("memory.max"), bytes.to_string())?;
            // A kernel without swap accounting lacks this file.
            let _ = fs::write(cgroup.0.join("memory.swap.max"), "0");
        }
        budget
            .processes
            .iter()
            .try_for_each(|count| fs::write(cgroup.0.join("pids.max"), count.to_string()))?;
        Ok(cgroup)
    }

    /// The file through which a process joins.
    pub fn entrance(&self) -> io::Result<File> {
        File::options().write(true).open(self.0.join("cgroup.procs"))
    }

    /// How often each limit has been hit.
    pub fn overruns(&self) -> [(Overrun, u64); 2] {
        let count = |file, event: &str| {
            let events = fs::read_to_string(self.0.join(file)).unwrap_or_default();
            events.lines().find_map(|line| line.strip_prefix(event)?.parse().ok()).unwrap_or(0)
        };
        [
            (Overrun::Memory, count("memory.events", "oom_kill ")),
            (Overrun::Processes, count("pids.events", "max ")),
        ]
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// What each command takes on after the fork. The executor stays outside, and so survives them.
#[derive(Default)]
pub struct Confinement {
    pub cgroup: Option<OwnedFd>,
    pub processes: Option<u64>,
}

impl Confinement {
    pub fn enter(&self) -> io::Result<()> {
        if let Some(entrance) = &self.cgroup {
            rustix::io::write(entrance, b"0")?;
        }
        self.processes.map_or(Ok(()), posix::limit_processes)
    }
}

/// No account has more than this many processes and threads.
pub fn tasks_on_this_machine() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split([' ', '/']).nth(4)?.parse().ok()
}
