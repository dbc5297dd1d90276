//! Keeps the jail and its guard in step: before and after each request, and whenever a guarded
//! folder changes.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{PipeReader, PipeWriter};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::{Backend, Change, Jail, Process, Program, Watch};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::Request;
use super::guard::{Circumstances, Guard, Phase, Save};
use super::launcher::{Job, Launcher};
use super::plan::Plan;

/// Closing a file watch takes the kernel 10 ms, so a command that is over by now does without.
const WATCH_AFTER: Duration = Duration::from_millis(20);
/// How often the folders that are not watched are looked at, unless that takes long.
const ROUND: Duration = Duration::from_millis(250);
const SEED_PATIENCE: Duration = Duration::from_secs(600);

pub struct Sentry {
    shared: Arc<Shared>,
    backend: Backend,
    /// Dropping it ends the watching thread.
    _stop: PipeWriter,
}

struct Shared {
    state: Mutex<State>,
    watch: OnceLock<Option<Watch>>,
}

struct State {
    launcher: Launcher,
    guard: Guard,
    backend: Backend,
    jail: Option<Jail>,
    is_closed: bool,
    /// Whether the jail has had a process since the last sweep began.
    was_active: bool,
    /// What the request that is under way mentions.
    request: Option<String>,
    /// Taken from the watch during a sweep, and not yet acted on.
    backlog: Vec<Change>,
    contested: Contested,
    notices: Vec<String>,
}

/// Files that were written again before the mount that the host's save had removed was back.
#[derive(Default)]
struct Contested {
    files: BTreeSet<PathBuf>,
    maybe_all: bool,
}

impl Sentry {
    pub fn start(plan: Plan) -> Result<Self> {
        let Plan { mut launcher, guard, seeds, mut notices, .. } = plan;
        let (backend, jail) = launcher.start(&guard.policy())?;
        launcher.backends = backend.alone();
        for arguments in seeds {
            let program = Program::Builtin("seed".into(), arguments);
            let job = Job {
                program,
                directory: "/".as_ref(),
                env: launcher.env.clone(),
                input: &[],
                patience: SEED_PATIENCE,
            };
            if let Err(error) = job.run_in(&jail) {
                notices.push(format!("a private cache was not filled from yours: {error}"));
            }
        }

        let (jail, contested) = (Some(jail), Contested::default());
        let state = State {
            launcher,
            guard,
            backend,
            jail,
            is_closed: false,
            was_active: false,
            request: None,
            backlog: Vec::new(),
            contested,
            notices,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), watch: OnceLock::new() });
        let (stopped, _stop) = std::io::pipe()?;
        let watcher = Arc::clone(&shared);
        std::thread::Builder::new().spawn(move || watcher.keep_watch(&stopped))?;
        Ok(Self { shared, backend, _stop })
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    pub fn spawn(&self, request: Request) -> Result<Process> {
        // Git's attempt to change its config is over too soon for a watch that starts late.
        if request.mentions.contains("git") {
            self.shared.start_watch();
        }
        let mut state = self.shared.lock();
        ensure!(!state.is_closed, "the jail has been closed");
        state.request = None;
        self.shared.sweep(&mut state, Phase::Between);
        let State { launcher, guard, jail, notices, .. } = &mut *state;
        let jail = match jail {
            Some(jail) => jail,
            None => {
                guard.ensure_whole()?;
                let (_, fresh) = launcher.start(&guard.policy()).context("cannot start a fresh jail")?;
                notices
                    .push("a fresh jail was started: earlier temp files and background jobs are gone".into());
                jail.insert(fresh)
            }
        };
        let mentions = request.mentions.clone();
        let process = jail.spawn(request.into_command(&launcher.env))?;
        (state.was_active, state.request) = (true, Some(mentions));
        Ok(process)
    }

    pub fn settle(&self) -> Vec<String> {
        let mut state = self.shared.lock();
        self.shared.sweep(&mut state, Phase::Between);
        state.request = None;
        std::mem::take(&mut state.notices)
    }

    /// For before a command runs outside, where git would run what the jail has just planted.
    pub fn sweep_now(&self) {
        self.shared.sweep(&mut self.shared.lock(), Phase::Between);
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().notices)
    }

    pub fn close(&self) -> Vec<String> {
        let mut state = self.shared.lock();
        state.jail = None;
        self.shared.sweep(&mut state, Phase::Last);
        state.is_closed = true;
        state.guard.close();
        std::mem::take(&mut state.notices)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Without a watch, as when the user's are used up, the rounds do its work.
    fn start_watch(&self) -> Option<&Watch> {
        let start = || Watch::new().ok().inspect(|watch| self.lock().guard.watch_with(watch));
        self.watch.get_or_init(start).as_ref()
    }

    fn keep_watch(&self, stopped: &PipeReader) {
        let is_stopped_after = |pause: Duration, watch: Option<&Watch>| {
            let mut sources = vec![PollFd::new(stopped, PollFlags::IN)];
            sources.extend(watch.map(|watch| PollFd::new(watch, PollFlags::IN)));
            let _ = rustix::event::poll(&mut sources, Timespec::try_from(pause).ok().as_ref());
            !sources[0].revents().is_empty()
        };
        if is_stopped_after(WATCH_AFTER, None) || self.lock().is_closed {
            return;
        }
        let watch = self.start_watch();
        let (mut next_round, mut rested) = (Instant::now(), Instant::now());
        while !is_stopped_after(next_round.saturating_duration_since(Instant::now()), watch) {
            let mut state = self.lock();
            if state.is_closed {
                return;
            }
            if self.cover(&mut state, false) {
                next_round = next_round.min(rested);
            }
            let started = Instant::now();
            if started >= next_round {
                // With no process in the jail, the sweep before the next request is soon enough.
                if state.was_active {
                    self.sweep(&mut state, Phase::During);
                }
                // Sweeping takes at most a tenth of a core.
                rested = Instant::now() + started.elapsed() * 9;
                next_round = rested.max(Instant::now() + ROUND);
            }
            drop(state);
            // Lets a burst of changes gather.
            std::thread::sleep(Duration::from_micros(500));
        }
    }

    /// Takes the watch's changes, puts the limits back if any may have come off, and says whether
    /// something changed that a sweep cares about.
    fn cover(&self, state: &mut State, in_any_case: bool) -> bool {
        let watch = self.watch.get().and_then(Option::as_ref);
        let mut changes = std::mem::take(&mut state.backlog);
        changes.extend(watch.map(Watch::take).unwrap_or_default());
        let matters = changes.iter().any(|change| state.guard.cares_about(change));
        if !matters && !in_any_case {
            return false;
        }
        if let Some(Err(error)) = state.jail.as_ref().map(|jail| jail.restrict(&state.guard.limits())) {
            state.end_jail(&error.into());
        }
        changes.extend(watch.map(Watch::take).unwrap_or_default());

        let mut written = BTreeSet::new();
        for change in changes.into_iter().filter(|change| state.guard.cares_about(change)).collect::<Vec<_>>()
        {
            match change {
                Change::Written(path) if written.contains(&path) => drop(state.contested.files.insert(path)),
                Change::Written(path) => {
                    if state.was_active {
                        state.guard.saw_written(&path);
                    }
                    written.insert(path);
                }
                Change::Overflow => state.contested.maybe_all = true,
                Change::Other(_) => {}
            }
        }
        true
    }

    fn sweep(&self, state: &mut State, phase: Phase) {
        if state.is_closed {
            return;
        }
        // The host may save a file in the middle of a sweep, which then cannot judge it.
        for _ in 0..5 {
            self.sweep_once(state, phase);
            if !state.backlog.iter().any(|change| state.guard.cares_about(change)) {
                return;
            }
        }
    }

    /// Whatever goes wrong here, the jail ends rather than run on unguarded.
    fn sweep_once(&self, state: &mut State, phase: Phase) {
        let is_idle = state.jail.as_ref().map_or(Ok(true), Jail::is_idle).unwrap_or_else(|error| {
            state.end_jail(&error.into());
            true
        });
        let watch = self.watch.get().and_then(Option::as_ref);
        self.cover(state, true);

        let State { guard, jail, request, contested, notices, .. } = state;
        let backlog = RefCell::new(Vec::new());
        let save_of = |path: &Path| {
            let Some(watch) = watch else { return Save::Contested };
            let mut backlog = backlog.borrow_mut();
            backlog.extend(watch.take());
            let is_written = |change: &Change| matches!(change, Change::Written(written) if written == path);
            if contested.maybe_all || contested.files.contains(path) || backlog.contains(&Change::Overflow) {
                Save::Contested
            } else if backlog.iter().any(is_written) {
                Save::Uncovered
            } else {
                Save::Clean
            }
        };
        let circumstances = Circumstances {
            phase: if phase == Phase::During && is_idle { Phase::Between } else { phase },
            jail_was_active: state.was_active,
            backend: state.backend,
            request: request.as_deref(),
            save_of: &save_of,
        };
        let stop_commands = &mut || {
            // A process that has shed its command's mark ends only with the jail.
            let is_stopped = |jail: &Jail| matches!(jail.kill_all().and_then(|()| jail.is_idle()), Ok(true));
            jail.take_if(|jail| !is_stopped(jail));
        };
        let swept = guard.sweep(&circumstances, stop_commands, notices);

        (state.backlog, state.contested) = (backlog.into_inner(), Contested::default());
        state.was_active = !is_idle || state.was_active && !state.backlog.is_empty();
        match swept {
            Ok(true) => {
                watch.inspect(|watch| state.guard.watch_with(watch));
                self.cover(state, true);
            }
            Ok(false) => {}
            Err(error) => state.end_jail(&error),
        }
    }
}

impl State {
    fn end_jail(&mut self, cause: &anyhow::Error) {
        let ended = if self.jail.take().is_some() { "the jail was ended: " } else { "" };
        self.notices.push(format!("{ended}{cause:#}"));
    }
}
