//! Bounded waits for a condition, in a test and in its shell scripts.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use super::World;

/// Says whether the condition came true in time.
pub fn poll(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(Duration::from_secs(60), condition), "gave up waiting until {what}");
}

/// A command for `sh` that waits until `condition` succeeds, and ends the shell after a minute or more.
/// It adds no quotes, so it can stand inside single quotes.
pub fn shell_wait(condition: &str) -> String {
    let give_up = "{ echo gave up waiting >&2; exit 99; }";
    format!(
        "{{ tries=0; until {condition}; do [ $((tries += 1)) -lt 3000 ] || {give_up}; sleep 0.02; done; }}"
    )
}

pub fn shell_wait_for(file: &str) -> String {
    shell_wait(&format!("[ -e {file} ]"))
}

/// A script that creates `started` and then outlasts every wait. It holds a FIFO open, which shows its
/// end also across PID namespaces.
pub const LONG_RUNNER: &str = "mkfifo held; exec 9<> held; echo > started; exec sleep 150";
/// The shell's form of [`World::has_long_runner_ended`].
pub const LONG_RUNNER_HAS_ENDED: &str = "[ -e started ] && dd if=held iflag=nonblock 2> /dev/null";

impl World {
    /// A read from a FIFO reaches the end only when no writer is left.
    #[track_caller]
    pub fn has_long_runner_ended(&self) -> bool {
        assert!(self.has("project/started"), "the long runner never started");
        let mut options = File::options();
        options.read(true).custom_flags(nix::fcntl::OFlag::O_NONBLOCK.bits());
        matches!(options.open(self.project.join("held")).unwrap().read(&mut [0]), Ok(0))
    }

    /// Another long runner can start afterwards.
    #[track_caller]
    pub fn wait_for_long_runner_to_end(&self) {
        wait_until("the long runner has ended", || self.has_long_runner_ended());
        for name in ["started", "held"] {
            fs::remove_file(self.project.join(name)).unwrap();
        }
    }

    /// Waits until a new ctime is more than `margin` later than every ctime so far.
    #[track_caller]
    pub fn let_file_times_advance(&self, margin: Duration) {
        let probe = tempfile::tempfile_in(self.folder.path()).unwrap();
        let now = || {
            probe.set_modified(std::time::SystemTime::now()).unwrap();
            let metadata = probe.metadata().unwrap();
            Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32)
        };
        let start = now();
        wait_until("the file system's clock has advanced", || now() > start + margin);
    }
}
