//! What ends a task from outside: a signal, another thread, the clock, or the budget of tokens.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

/// How long any wait may go without checking the `Stop`.
pub const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    #[error("interrupted")]
    Signal(i32),
    #[error("the run reached its limit of {} s (--timeout, agent.runTimeout)", .0.as_secs())]
    OutOfTime(Duration),
    #[error("the run has used {used} tokens, and its budget is {budget} (--token-budget)")]
    OutOfTokens { used: u64, budget: u64 },
}

/// Clones share one state. The default has no time limit and catches no signal.
#[derive(Clone, Default)]
pub struct Stop {
    signal: Arc<AtomicUsize>,
    signalled: Arc<AtomicBool>,
    clock: Arc<Mutex<Option<Clock>>>,
    tokens_used: Arc<AtomicU64>,
    token_budget: Arc<OnceLock<u64>>,
}

#[derive(Clone, Copy)]
struct Clock {
    start: Instant,
    limit: Duration,
    /// How many threads wait for a person, and since when one does.
    paused: Option<(u32, Instant)>,
}

impl Stop {
    /// From here on the first signal asks for an orderly end, and a second one ends the process at
    /// once, which also ends the jail.
    pub fn catch_signals(&self) -> io::Result<()> {
        // A SIGHUP handler would undo `nohup`.
        let hang_up = (!autohand_sandbox::is_hang_up_ignored()).then_some(SIGHUP);
        for number in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
            flag::register_conditional_default(number, Arc::clone(&self.signalled))?;
            flag::register(number, Arc::clone(&self.signalled))?;
            flag::register_usize(number, Arc::clone(&self.signal), number as usize)?;
        }
        // So a write past `ulimit -f` is an error with a message, and no sudden end.
        flag::register(SIGXFSZ, Arc::default())?;
        Ok(())
    }

    pub fn start_clock(&self, limit: Duration) {
        *self.clock() = Some(Clock { start: Instant::now(), limit, paused: None });
    }

    pub fn set_token_budget(&self, budget: u64) {
        let _ = self.token_budget.set(budget);
    }

    pub fn count_tokens(&self, tokens: u64) {
        let _ = self
            .tokens_used
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |used| Some(used.saturating_add(tokens)));
    }

    /// With estimates for what no provider has counted.
    pub fn tokens_used(&self) -> u64 {
        self.tokens_used.load(Ordering::SeqCst)
    }

    /// Call it before each request to a model. What has been paid for may still be used.
    pub fn check_budget(&self) -> Result<(), Stopped> {
        let (used, budget) = (self.tokens_used(), self.token_budget.get());
        budget
            .filter(|budget| used >= **budget)
            .map_or(Ok(()), |&budget| Err(Stopped::OutOfTokens { used, budget }))
    }

    /// Does what Ctrl-C does.
    pub fn interrupt(&self) {
        self.signal.store(SIGINT as usize, Ordering::SeqCst);
    }

    /// Forgets an interruption and starts the clock over, for the next piece of work.
    pub fn reset(&self) {
        self.signal.store(0, Ordering::SeqCst);
        self.signalled.store(false, Ordering::SeqCst);
        self.clock().iter_mut().for_each(|clock| clock.start = Instant::now());
    }

    /// A `Stop` that shares this one's interruptions, and has no time limit.
    pub fn without_clock(&self) -> Self {
        Self { clock: Arc::default(), ..self.clone() }
    }

    /// Pauses the clock during `wait`, since waiting for a person does not count toward the time limit.
    pub fn off_the_clock<T>(&self, wait: impl FnOnce() -> T) -> T {
        for Clock { paused, .. } in self.clock().iter_mut() {
            paused.get_or_insert((0, Instant::now())).0 += 1;
        }
        let result = wait();
        for Clock { start, paused, .. } in self.clock().iter_mut() {
            match paused.take() {
                Some((1, since)) => *start += since.elapsed(),
                other => *paused = other.map(|(waiting, since)| (waiting - 1, since)),
            }
        }
        result
    }

    pub fn check(&self) -> Result<(), Stopped> {
        match (self.signal.load(Ordering::SeqCst), *self.clock()) {
            (0, Some(Clock { start, limit, paused: None })) if start.elapsed() >= limit => {
                Err(Stopped::OutOfTime(limit))
            }
            (0, _) => Ok(()),
            (number, _) => Err(Stopped::Signal(number as i32)),
        }
    }

    fn clock(&self) -> MutexGuard<'_, Option<Clock>> {
        self.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_stands_until_the_last_wait_has_ended() {
        let stop = Stop::default();
        stop.start_clock(Duration::ZERO);
        stop.off_the_clock(|| {
            stop.off_the_clock(|| ());
            assert_eq!(stop.check(), Ok(()));
        });
        assert_eq!(stop.check(), Err(Stopped::OutOfTime(Duration::ZERO)));
    }
}
