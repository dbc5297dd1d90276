//! Commands that run in the background. They end with the jail at the latest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::command::{GRACE, RunningCommand, describe};
use crate::base::stop::{Stop, TICK};
use crate::broker::Exit;
use crate::protocol::{JobView, Outcome, Status, ToolError};

/// A job that has printed and then stays silent for this long is taken to be idle, like a server or a watcher.
const SILENCE: Duration = Duration::from_secs(3);
/// Each job holds a pipe, a thread and a buffer.
const MAX_JOBS: usize = 32;

#[derive(Default)]
pub struct Jobs {
    jobs: BTreeMap<u32, Job>,
    last_id: u32,
}

struct Job {
    running: RunningCommand,
    timer: Option<Timer>,
}

struct Timer {
    fired: Arc<AtomicBool>,
    /// Dropping this cancels the timeout.
    _armed: mpsc::Sender<()>,
}

impl Job {
    fn describe(&self, exit: Exit) -> String {
        let fired = self.timer.as_ref().is_some_and(|timer| timer.fired.load(Ordering::SeqCst));
        match exit {
            Exit::Signal(_) if fired => "timed out and was killed".into(),
            _ => describe(exit),
        }
    }
}

impl Jobs {
    pub fn add(
        &mut self,
        start: impl FnOnce() -> Result<RunningCommand, ToolError>,
        timeout: Option<Duration>,
    ) -> Result<Outcome, ToolError> {
        if self.jobs.len() == MAX_JOBS {
            return Err(ToolError::Failed(format!(
                "there are {MAX_JOBS} jobs already; release some with job_stop"
            )));
        }
        let running = start()?;
        let timer = timeout.map(|timeout| kill_after(&running, timeout)).transpose();
        let timer = timer.inspect_err(|_| running.process.kill_tree())?;
        let request = Some(running.request);
        self.last_id += 1;
        self.jobs.insert(self.last_id, Job { running, timer });
        Ok(Outcome { request, ..Outcome::new(Status::Ok, format!("Started job {}.", self.last_id)) })
    }

    /// Drops all jobs, after their jail has ended. Numbers are not used again.
    pub fn forget(&mut self) {
        self.jobs.clear();
    }

    pub fn views(&self) -> Vec<JobView> {
        let view = |(id, Job { running, .. }): (&u32, &Job)| JobView {
            id: *id,
            line: running.line.clone(),
            process: Arc::clone(&running.process),
        };
        self.jobs.iter().map(view).collect()
    }

    pub fn type_in(&self, id: u32, text: &str, stop: &Stop) -> Result<Outcome, ToolError> {
        self.jobs.get(&id).ok_or_else(|| unknown(id))?.running.type_in(text, stop)?;
        self.output(id, Duration::ZERO, stop)
    }

    /// First gives the job `patience` to end, or to print something and fall silent.
    pub fn output(&self, id: u32, patience: Duration, stop: &Stop) -> Result<Outcome, ToolError> {
        let (job, start) = (self.jobs.get(&id).ok_or_else(|| unknown(id))?, Instant::now());
        let (mut length, mut printed_at) = (0, start);
        while start.elapsed() < patience && job.running.process.wait(TICK)?.is_none() {
            stop.check()?;
            if std::mem::replace(&mut length, job.running.unread_bytes()) != length {
                printed_at = Instant::now();
            } else if length > 0 && printed_at.elapsed() > SILENCE {
                break;
            }
        }
        let exit = job.running.process.wait(Duration::ZERO)?;
        let state = exit.map_or_else(|| "still running".into(), |exit| job.describe(exit));
        Ok(job.running.outcome(Status::Ok, &state))
    }

    pub fn stop(&mut self, id: u32) -> Result<Outcome, ToolError> {
        let job = self.jobs.remove(&id).ok_or_else(|| unknown(id))?;
        let running = &job.running;
        // SIGTERM comes first, so that a server can remove its lock files.
        if running.process.wait(Duration::ZERO)?.is_none() {
            running.process.signal_group(nix::sys::signal::SIGTERM as i32);
            running.process.wait(GRACE)?;
        }
        running.process.kill_tree();
        let state = running.process.wait(GRACE)?.map_or_else(|| "killed".into(), |exit| job.describe(exit));
        Ok(running.outcome(Status::Ok, &format!("stopped: {state}")))
    }
}

fn kill_after(running: &RunningCommand, timeout: Duration) -> std::io::Result<Timer> {
    let (armed, cancelled) = mpsc::channel();
    let timer = Timer { fired: Arc::default(), _armed: armed };
    let (process, fired) = (Arc::clone(&running.process), Arc::clone(&timer.fired));
    std::thread::Builder::new().spawn(move || {
        if cancelled.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            // A job that has ended in time may still have left processes behind.
            fired.store(matches!(process.wait(Duration::ZERO), Ok(None)), Ordering::SeqCst);
            process.kill_tree();
        }
    })?;
    Ok(timer)
}

fn unknown(id: u32) -> ToolError {
    ToolError::Failed(format!("there is no job {id}"))
}
