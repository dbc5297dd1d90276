//! A cgroup for a jail's commands, where this account has been delegated a place for one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Overrun, ResourceBudget, posix};

const PREFIX: &str = "autohand-jail-";

pub struct Cgroup {
    folder: PathBuf,
    /// An idle jail's cgroup is empty too, so only this lock tells it from a cgroup whose host was killed.
    _lock: File,
}

impl Cgroup {
    /// A cgroup that has processes cannot delegate controllers to a child, so the new one is usually a
    /// sibling of this process's cgroup. A sibling escapes that cgroup's resource limits, so it is created
    /// only in a tree that belongs to this account.
    pub fn create(budget: &ResourceBudget) -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own =
            Path::new("/sys/fs/cgroup").join(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
        let is_delegated = |folder: &&Path| {
            let is_marked = |name| rustix::fs::getxattr(*folder, name, &mut [0u8; 8]).is_ok();
            let user = rustix::process::geteuid();
            !user.is_root() && folder.metadata().is_ok_and(|it| it.uid() == user.as_raw())
                || ["trusted.delegate", "user.delegate"].into_iter().any(is_marked)
        };
        let mut parents = [own.as_path()].into_iter().chain(own.parent().filter(is_delegated));
        parents.find_map(|parent| Self::create_in(parent, budget).ok())
    }

    fn create_in(parent: &Path, budget: &ResourceBudget) -> io::Result<Self> {
        let controllers = fs::read_to_string(parent.join("cgroup.subtree_control"))?;
        if !["memory", "pids"].iter().all(|wanted| controllers.split_whitespace().any(|it| it == *wanted)) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let cgroup = Self::claim_in(parent)?;
        if let Some(bytes) = budget.memory_bytes {
            fs::write(cgroup.folder.join("memory.max"), bytes.to_string())?;
            // A kernel without swap accounting lacks this file.
            let _ = fs::write(cgroup.folder.join("memory.swap.max"), "0");
        }
        budget
            .processes
            .iter()
            .try_for_each(|count| fs::write(cgroup.folder.join("pids.max"), count.to_string()))?;
        Ok(cgroup)
    }

    /// Creates and locks a cgroup in `parent`, and removes the abandoned ones there.
    fn claim_in(parent: &Path) -> io::Result<Self> {
        let others = parent.read_dir()?.flatten();
        let ours = others.filter(|other| other.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
        ours.filter_map(|other| Self::claim(other.path())).for_each(drop);
        // Another host can mistake a new cgroup for an abandoned one, and remove it before it is locked.
        for _ in 0..10 {
            let folder = parent.join(format!("{PREFIX}{:08x}", posix::random() as u32));
            fs::create_dir(&folder)?;
            if let Some(cgroup) = Self::claim(folder) {
                return Ok(cgroup);
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    fn claim(folder: PathBuf) -> Option<Self> {
        let lock = File::open(&folder).ok()?;
        (lock.try_lock().is_ok() && folder.exists()).then(|| Self { folder, _lock: lock })
    }

    /// The file through which a process joins.
    pub fn procs_file(&self) -> io::Result<File> {
        File::options().write(true).open(self.folder.join("cgroup.procs"))
    }

    /// How often each resource limit has been hit.
    pub fn overruns(&self) -> [(Overrun, u64); 2] {
        let count = |file, event: &str| {
            let events = fs::read_to_string(self.folder.join(file)).unwrap_or_default();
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
        let _ = fs::remove_dir(&self.folder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_cgroup_clears_away_the_abandoned_ones_and_no_others() {
        let parent = tempfile::tempdir().unwrap();
        let [abandoned, foreign] = [&format!("{PREFIX}0"), "app.scope"].map(|name| parent.path().join(name));
        let live = Cgroup::claim_in(parent.path()).unwrap();
        [&abandoned, &foreign].iter().for_each(|folder| fs::create_dir(folder).unwrap());

        let _next = Cgroup::claim_in(parent.path()).unwrap();
        assert_eq!([&abandoned, &foreign, &live.folder].map(|folder| folder.exists()), [false, true, true]);
    }
}
