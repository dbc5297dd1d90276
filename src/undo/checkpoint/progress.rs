//! Runs long work on files so that it shows its progress and can be stopped.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::base::stop::{Stop, TICK};
use crate::protocol::Observer;

const FIRST_NOTICE_AFTER: Duration = Duration::from_millis(500);
const NOTICE_INTERVAL: Duration = Duration::from_secs(3);

/// How long work reports its progress, and what stops it.
pub struct Waiting<'a> {
    /// `None` for work that must be done even after Ctrl-C.
    pub stop: Option<&'a Stop>,
    pub output: &'a mut dyn Observer,
}

#[derive(Default)]
pub struct WorkProgress {
    cancelled: AtomicBool,
    files: AtomicU64,
    bytes: AtomicU64,
}

impl WorkProgress {
    /// Counts one file that is about to be read. Fails if the work is to stop.
    pub fn count(&self, bytes: u64) -> Result<()> {
        self.files.fetch_add(1, Ordering::Relaxed);
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        self.check()
    }

    pub fn files(&self) -> u64 {
        self.files.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.cancelled.load(Ordering::Relaxed), "cancelled");
        Ok(())
    }
}

impl Waiting<'_> {
    pub fn check(&self) -> Result<()> {
        Ok(self.stop.map_or(Ok(()), Stop::check)?)
    }

    pub fn for_work<T: Send>(
        &mut self,
        what: &str,
        work: impl FnOnce(&WorkProgress) -> Result<T> + Send,
    ) -> Result<T> {
        let (progress, (done, result)) = (&WorkProgress::default(), mpsc::channel());
        std::thread::scope(|threads| {
            std::thread::Builder::new().spawn_scoped(threads, move || drop(done.send(work(progress))))?;
            self.for_result(what, progress, &result)
        })
    }

    /// For work that runs on a thread of its own. If this is stopped, it cancels the work.
    pub fn for_result<T>(
        &mut self,
        what: &str,
        progress: &WorkProgress,
        result: &Receiver<Result<T>>,
    ) -> Result<T> {
        let mut next_notice = Instant::now() + FIRST_NOTICE_AFTER;
        loop {
            match result.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => {}
                result => return result?,
            }
            self.check().inspect_err(|_| progress.cancelled.store(true, Ordering::Relaxed))?;
            let [files, bytes] = [&progress.files, &progress.bytes].map(|it| it.load(Ordering::Relaxed));
            if Instant::now() >= next_notice && files > 0 {
                self.output.notice(&format!("{what}: {files} files, {} MiB so far", bytes >> 20));
                next_notice = Instant::now() + NOTICE_INTERVAL;
            }
        }
    }
}
