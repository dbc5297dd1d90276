//! The thread that follows the user's changes and enforces the resource limits while commands run.

use std::io::{PipeReader, Read};
use std::time::{Duration, Instant};

use autohand_sandbox::watch::Watch;
use autohand_sandbox::{Jail, Overrun};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::Shared;
use super::state::JailState;
use crate::broker::masks::Phase;

/// Delays the file watch, so that a short command avoids the 10 ms that closing inotify takes.
const WATCH_AFTER: Duration = Duration::from_millis(20);
/// How often to check whether a job has ended, or a readable file with a secret name was edited.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often a jail's use is compared with its resource limits.
const METER_INTERVAL: Duration = Duration::from_millis(25);

impl Shared {
    pub(super) fn watch_until_stopped(&self, stopped: &PipeReader, mut woken: &PipeReader) {
        // Says whether something has happened, or `None` if the thread is to end.
        let mut wait = |pause: Option<Duration>, watch: Option<&Watch>| {
            let mut sources = vec![PollFd::new(stopped, PollFlags::IN), PollFd::new(woken, PollFlags::IN)];
            sources.extend(watch.map(|watch| PollFd::new(watch, PollFlags::IN)));
            let _ =
                rustix::event::poll(&mut sources, pause.and_then(|it| Timespec::try_from(it).ok()).as_ref());
            let ready = Vec::from_iter(sources.iter().map(|source| !source.revents().is_empty()));
            let _ = ready[1].then(|| woken.read(&mut [0; 512]));
            (!ready[0]).then_some(ready.contains(&true))
        };
        std::thread::sleep(WATCH_AFTER);
        let (mut watch, mut has_news) = (None, true);
        let [mut next_try, mut next_update, mut next_meter] = [Instant::now(); 3];
        loop {
            let mut state = self.lock();
            if state.is_closed {
                return;
            }
            let started = Instant::now();
            if started >= next_meter {
                self.enforce_resource_limits(&mut state);
                next_meter = started + METER_INTERVAL;
            }
            if has_news || started >= next_update {
                // Without a file watch each try scans everything, so the tries get a tenth of the time at most.
                if started >= next_try && (watch.is_none() || state.was_active) {
                    watch = state.protection.guard.lock().start_watch();
                    next_try = started + POLL_INTERVAL.max(started.elapsed() * 10);
                }
                let is_due = started >= next_update;
                let is_idle = |jail: &Jail| matches!(jail.is_idle(), Ok(true));
                let may_sleep = is_due && (!state.was_active || state.jail.as_ref().is_none_or(is_idle));
                if state.protection.is_supervised() {
                    let _ = state.update(Phase::During);
                }
                // Waking for each of many short commands would cost more than one more round.
                state.is_watcher_asleep = may_sleep && !std::mem::take(&mut state.has_spawned);
                next_update = if is_due { started + POLL_INTERVAL } else { next_update };
            }
            let pause =
                (!state.is_watcher_asleep).then(|| next_meter.saturating_duration_since(Instant::now()));
            drop(state);
            // Lets a burst of changes gather.
            std::thread::sleep(Duration::from_micros(500));
            let Some(news) = wait(pause, watch.as_deref()) else { return };
            has_news = news;
        }
    }

    pub(super) fn enforce_resource_limits(&self, state: &mut JailState) {
        let limits = &self.limits;
        let Some(jail) = state.jail.as_mut().filter(|_| state.was_active) else { return };
        let overrun = match jail.overrun() {
            Ok(None) => return,
            Ok(Some(overrun)) => overrun,
            Err(error) => return state.end_jail(&error.into()),
        };
        let (key, limit) = match overrun {
            Overrun::Memory => ("memory", limits.memory.map(|size| size.to_string())),
            Overrun::Processes => {
                ("processes", limits.processes.map(|count| format!("{count} processes and threads")))
            }
            Overrun::Temp => ("temp", limits.temp.map(|size| format!("{size} of temp files"))),
        };
        let limit = limit.unwrap_or_default();
        state.notices.push(format!(
            "every command was killed: the jail went past its limit of {limit} (sandbox.limits.{key})"
        ));
        state.kill_commands();
        // Only the jail's end frees its temp files.
        state.jail.take_if(|_| overrun == Overrun::Temp);
    }
}
