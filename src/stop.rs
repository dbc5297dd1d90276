//! What ends a run from outside: a signal, or the clock.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

/// How long any wait may go without looking at the `Stop`.
pub const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    #[error("interrupted")]
    Signal(i32),
    #[error("the run reached its limit of {} s (--timeout, agent.runTimeout)", .0.as_secs())]
    OutOfTime(Duration),
}

pub struct Stop {
    signal: Arc<AtomicUsize>,
    start: Instant,
    limit: Duration,
}

impl Stop {
    /// Starts the clock. From here on the first signal asks for an orderly end, and a second one
    /// ends the process at once, which takes the jail along.
    pub fn install(limit: Duration) -> io::Result<Self> {
        let (signal, signalled) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        // A handler would undo `nohup`, which is known by its leaving no stream on the terminal.
        let on_terminal =
            io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
        for number in [SIGINT, SIGTERM].into_iter().chain(on_terminal.then_some(SIGHUP)) {
            flag::register_conditional_default(number, Arc::clone(&signalled))?;
            flag::register(number, Arc::clone(&signalled))?;
            flag::register_usize(number, Arc::clone(&signal), number as usize)?;
        }
        Ok(Self { signal, start: Instant::now(), limit })
    }

    pub fn check(&self) -> Result<(), Stopped> {
        match self.signal.load(Ordering::SeqCst) {
            0 if self.start.elapsed() < self.limit => Ok(()),
            0 => Err(Stopped::OutOfTime(self.limit)),
            number => Err(Stopped::Signal(number as i32)),
        }
    }

    /// Runs `work` until it is done or the run must stop.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, Stopped> {
        let mut work = std::pin::pin!(work);
        loop {
            self.check()?;
            if let Ok(result) = tokio::time::timeout(TICK, &mut work).await {
                return Ok(result);
            }
        }
    }
}
