//! Commands that run in the background. They end with the jail at the latest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::command::{GRACE, Running, describe};
use super::{Outcome, Problem, Status};

/// Each holds a pipe, a thread and a buffer.
const MAX_JOBS: usize = 32;

#[derive(Default)]
pub struct Jobs {
    jobs: BTreeMap<u32, Job>,
    last_id: u32,
}

struct Job {
    running: Running,
    /// Dropping this calls the timeout off.
    _timer: Option<mpsc::Sender<()>>,
}

impl Jobs {
    pub fn add(
        &mut self,
        start: impl FnOnce() -> Result<Running, Problem>,
        timeout: Option<Duration>,
    ) -> Result<Outcome, Problem> {
        if self.jobs.len() == MAX_JOBS {
            return Err(Problem::Failed(format!(
                "there are {MAX_JOBS} jobs already; release some with job_stop"
            )));
        }
        let running = start()?;
        let timer = timeout.map(|timeout| kill_after(&running, timeout)).transpose();
        let timer = timer.inspect_err(|_| running.process.kill_tree())?;
        self.last_id += 1;
        self.jobs.insert(self.last_id, Job { running, _timer: timer });
        Ok(Outcome::new(Status::Ok, format!("Started job {}.", self.last_id)))
    }

    pub fn output(&self, id: u32) -> Result<Outcome, Problem> {
        let running = &self.jobs.get(&id).ok_or_else(|| unknown(id))?.running;
        let state = running.process.wait(Duration::ZERO)?.map_or_else(|| "still running".into(), describe);
        Ok(Outcome::new(Status::Ok, running.report(&state)))
    }

    pub fn stop(&mut self, id: u32) -> Result<Outcome, Problem> {
        let running = self.jobs.remove(&id).ok_or_else(|| unknown(id))?.running;
        // Asked first, so that a server can remove its lock files.
        if running.process.wait(Duration::ZERO)?.is_none() {
            running.process.signal_group(nix::sys::signal::SIGTERM as i32);
            running.process.wait(GRACE)?;
        }
        running.process.kill_tree();
        let state = running.process.wait(GRACE)?.map_or_else(|| "killed".into(), describe);
        Ok(Outcome::new(Status::Ok, running.report(&format!("stopped: {state}"))))
    }
}

fn kill_after(running: &Running, timeout: Duration) -> std::io::Result<mpsc::Sender<()>> {
    let (timer, called_off) = mpsc::channel();
    let process = Arc::clone(&running.process);
    std::thread::Builder::new().spawn(move || {
        if called_off.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            process.kill_tree();
        }
    })?;
    Ok(timer)
}

fn unknown(id: u32) -> Problem {
    Problem::Failed(format!("there is no job {id}"))
}
