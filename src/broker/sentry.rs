//! Keeps the jail and its guard in step: before and after each request, and whenever a guarded
//! folder changes.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::io::{PipeReader, PipeWriter};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::{
    AbsPath, Backend, Budget, Doors, Evidence, Gateway, Jail, Overrun, Process, Program, Watch,
};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::Request;
use super::accounts::Refused;
use super::explain::Audience;
use super::guard::{Circumstances, Guard, Phase};
use super::launcher::{Job, Launcher};
use super::network::{PUBLISH_PORTS_KEY, Reach, Traffic};
use super::plan::{Plan, Scene};

/// Closing a file watch takes the kernel 10 ms, so a command that is over by now does without.
const WATCH_AFTER: Duration = Duration::from_millis(20);
/// How often the folders that are not watched are looked at, unless that takes long.
const ROUND: Duration = Duration::from_millis(250);
/// How often a jail is held against its limits.
const METERING: Duration = Duration::from_millis(25);
const TIME_TO_CLEAN_UP: Duration = Duration::from_millis(50);
const PREPARING: Duration = Duration::from_secs(600);

pub struct Sentry {
    shared: Arc<Shared>,
    backend: Backend,
    traffic: Traffic,
    /// Dropping it ends the watching thread.
    _stop: PipeWriter,
}

struct Shared {
    state: Mutex<State>,
    watch: OnceLock<Option<Watch>>,
    scene: Scene,
}

struct State {
    launcher: Launcher,
    guard: Guard,
    gateway: Option<Gateway>,
    jail: Option<Jail>,
    doors: Option<Doors>,
    is_closed: bool,
    /// Whether the jail has had a process since the last sweep began.
    was_active: bool,
    /// What the request that is under way mentions.
    request: Option<String>,
    /// The jail's pulse when the last sweep began.
    pulse: Option<u64>,
    notices: Vec<String>,
}

impl Sentry {
    pub fn start(plan: Plan) -> Result<Self> {
        let Plan { mut launcher, guard, seeds, mut notices, scene, gateway, traffic, .. } = plan;
        let (backend, jail) = launcher.start(&guard.policy())?;
        launcher.backends = backend.alone();
        let seeds =
            seeds.into_iter().map(|arguments| (Program::Builtin("seed".into(), arguments), Path::new("/")));
        let refreshes = guard.index_refreshes();
        for (program, directory) in
            seeds.chain(refreshes.iter().map(|(program, folder)| (program.clone(), folder.as_path())))
        {
            let job = Job { program, directory, env: launcher.env.clone(), input: &[], patience: PREPARING };
            if let Err(error) = job.run_in(&jail) {
                notices.push(format!("a step in preparing the jail failed: {error}"));
            }
        }

        let mut state = State {
            launcher,
            guard,
            gateway,
            jail: None,
            doors: None,
            is_closed: false,
            was_active: false,
            request: None,
            pulse: None,
            notices,
        };
        state.adopt(jail)?;
        let shared = Arc::new(Shared { state: Mutex::new(state), watch: OnceLock::new(), scene });
        let (stopped, _stop) = std::io::pipe()?;
        let watcher = Arc::clone(&shared);
        std::thread::Builder::new().spawn(move || watcher.keep_watch(&stopped))?;
        Ok(Self { shared, backend, traffic, _stop })
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    pub fn reach(&self) -> &Reach {
        &self.shared.scene.reach
    }

    pub fn variable(&self, name: &OsStr) -> Option<OsString> {
        self.shared.lock().launcher.env.get(name).cloned()
    }

    pub fn spawn(&self, request: Request) -> Result<Process> {
        // Git's attempt to change its config is over too soon for a watch that starts late.
        let mentions = request.about.mentions();
        if mentions.contains("git") {
            self.shared.start_watch();
        }
        let mut state = self.shared.lock();
        ensure!(!state.is_closed, "the jail has been closed");
        state.request = None;
        self.shared.sweep(&mut state, Phase::Between);
        if state.jail.is_none() {
            state.guard.ensure_whole()?;
            let (_, fresh) =
                state.launcher.start(&state.guard.policy()).context("cannot start a fresh jail")?;
            state.adopt(fresh)?;
            state
                .notices
                .push("a fresh jail was started: earlier temp files and background jobs are gone".into());
        }
        let jail = state.jail.as_ref().context("there is no jail")?;
        let process = jail.spawn(request.into_command(&state.launcher.env))?;
        (state.was_active, state.request, state.pulse) = (true, Some(mentions), None);
        Ok(process)
    }

    pub fn settle(&self, audience: Audience) -> (Vec<String>, Refused<'_>) {
        let mut state = self.shared.lock();
        self.shared.hold_to_limits(&mut state);
        self.shared.sweep(&mut state, Phase::Between);
        state.request = None;
        let refused = self.refused(&state, audience);
        if state.jail.as_ref().is_some_and(Jail::has_filled_temp) {
            self.shared.empty_jail(&mut state, Phase::Between);
            state.end_jail(&anyhow::anyhow!("its temp space is full"));
        }
        (std::mem::take(&mut state.notices), refused)
    }

    fn refused(&self, state: &State, audience: Audience) -> Refused<'_> {
        let explainer = self.shared.scene.explainer(&state.guard, audience);
        let by_proxy =
            self.traffic.take_refusals().iter().map(|refusal| explainer.refusal(refusal)).collect();
        let by_supervisor = state.jail.as_ref().and_then(Jail::take_denials).unwrap_or_default();
        let by_supervisor =
            by_supervisor.into_iter().filter_map(|denial| explainer.supervisors(denial)).collect();
        Refused { explainer, by_proxy, by_supervisor }
    }

    /// For before a command runs outside, where git would run what the jail has just planted.
    pub fn sweep_now(&self) {
        self.shared.sweep(&mut self.shared.lock(), Phase::Between);
    }

    /// Whether the jail has no process. After a sweep that found none, it need not be asked.
    pub fn is_idle(&self) -> bool {
        let state = self.shared.lock();
        !state.was_active || state.jail.as_ref().is_none_or(|jail| matches!(jail.is_idle(), Ok(true)))
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().notices)
    }

    pub fn close(&self, audience: Audience) -> (Vec<String>, Refused<'_>) {
        let mut state = self.shared.lock();
        self.shared.hold_to_limits(&mut state);
        self.shared.empty_jail(&mut state, Phase::Last);
        let refused = self.refused(&state, audience);
        (state.doors, state.jail, state.is_closed) = (None, None, true);
        let mut notices = std::mem::take(&mut state.notices);
        state.guard.close(&mut notices);
        (notices, refused)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Without a watch, as when the user's are used up, the rounds do its work.
    fn start_watch(&self) -> Option<&Watch> {
        let start = || {
            let State { guard, launcher, .. } = &mut *self.lock();
            if launcher.backends == [Backend::Bubblewrap] {
                guard.witness_saves();
            }
            Watch::new().ok().inspect(|watch| guard.watch_with(watch))
        };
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
        let (mut next_round, mut rested, mut took_before) = (Instant::now(), Instant::now(), Duration::ZERO);
        let longest_pause =
            if Budget::from(self.scene.limits) == Budget::default() { Duration::MAX } else { METERING };
        while !is_stopped_after(
            next_round.saturating_duration_since(Instant::now()).min(longest_pause),
            watch,
        ) {
            let mut state = self.lock();
            if state.is_closed {
                return;
            }
            self.hold_to_limits(&mut state);
            if state.take_news(watch) {
                state.put_limits_back();
                next_round = next_round.min(state.when_to_judge(rested));
            }
            let started = Instant::now();
            if started >= next_round {
                // With no process in the jail, the sweep before the next request is soon enough.
                let is_judged = !state.was_active || self.sweep(&mut state, Phase::During);
                // Sweeping takes about a tenth of a core at most. One sweep that was held up is no measure.
                let took = started.elapsed();
                rested = Instant::now() + took.min(std::mem::replace(&mut took_before, took)) * 9;
                next_round =
                    if is_judged { rested.max(Instant::now() + ROUND) } else { state.when_to_judge(rested) };
            }
            drop(state);
            // Lets a burst of changes gather.
            std::thread::sleep(Duration::from_micros(500));
        }
    }

    fn hold_to_limits(&self, state: &mut State) {
        let limits = &self.scene.limits;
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
        self.empty_jail(state, Phase::Between);
        // Only the jail's end frees its temp files.
        state.jail.take_if(|_| overrun == Overrun::Temp);
    }

    /// The jail itself stays for the sweep, since it knows what its commands changed.
    fn empty_jail(&self, state: &mut State, phase: Phase) {
        kill_commands(&mut state.jail);
        self.sweep(state, phase);
    }

    /// Says whether all is judged.
    fn sweep(&self, state: &mut State, phase: Phase) -> bool {
        let watch = self.watch.get().and_then(Option::as_ref);
        // The host may save a file in the middle of a sweep, which then cannot judge it.
        (0..5).any(|_| state.is_closed || state.sweep(phase, watch))
    }
}

impl State {
    fn adopt(&mut self, jail: Jail) -> Result<()> {
        // The last jail's published ports must be free again.
        self.doors = None;
        let doors = jail.open_doors(&self.launcher.policy, self.gateway.as_ref())?;
        for (port, error) in &doors.unpublished {
            self.notices.push(format!("port {port} of {PUBLISH_PORTS_KEY} is not published: {error}"));
        }
        (self.jail, self.doors) = (Some(jail), Some(doors));
        Ok(())
    }

    /// Whether something that the guard cares about has changed, and so may have lost its limit.
    fn take_news(&mut self, watch: Option<&Watch>) -> bool {
        self.guard.saw_changes(&watch.map(Watch::take).unwrap_or_default(), self.was_active)
    }

    /// A change that was made while the jail slept can be told for the user's only until it wakes.
    fn when_to_judge(&self, rested: Instant) -> Instant {
        let has_slept = self.pulse.is_some() && self.jail.as_ref().and_then(Jail::pulse) == self.pulse;
        if has_slept { Instant::now() } else { rested }
    }

    fn put_limits_back(&mut self) {
        if let Some(Err(error)) = self.jail.as_ref().map(|jail| jail.restrict(self.guard.limits())) {
            self.end_jail(&error.into());
        }
    }

    /// Says whether all is judged. Whatever goes wrong, the jail ends rather than run on unguarded.
    fn sweep(&mut self, phase: Phase, watch: Option<&Watch>) -> bool {
        let is_idle = self.jail.as_ref().map_or(Ok(true), Jail::is_idle).unwrap_or_else(|error| {
            self.end_jail(&error.into());
            true
        });
        let pulse = self.jail.as_ref().filter(|_| !is_idle).and_then(Jail::pulse);
        let last_pulse = std::mem::replace(&mut self.pulse, pulse);
        self.take_news(watch);
        self.put_limits_back();

        let jail = RefCell::new(&mut self.jail);
        let evidence = |path: &Path| match (jail.borrow().as_ref(), AbsPath::new(path)) {
            (Some(jail), _) if last_pulse.is_some() && jail.pulse() == last_pulse => Evidence::NotJail,
            (Some(jail), Ok(path)) => jail.evidence(&path),
            _ => Evidence::None,
        };
        let circumstances = Circumstances {
            phase: if phase == Phase::During && is_idle { Phase::Between } else { phase },
            jail_was_active: self.was_active,
            request: self.request.as_deref(),
            evidence: &evidence,
            cover: &|path| {
                jail.borrow().as_ref().is_none_or(|jail| AbsPath::new(path).is_ok_and(|it| jail.cover(&it)))
            },
        };
        let stop = &mut || stop_commands(&mut jail.borrow_mut());
        let swept = self.guard.sweep(&circumstances, stop, &mut self.notices);

        let is_judged = !self.take_news(watch);
        self.was_active = !is_idle || self.was_active && !is_judged;
        if !is_judged {
            self.pulse = last_pulse.filter(|_| last_pulse == pulse);
        }
        match swept {
            Ok(false) if is_judged => {}
            Ok(are_limits_new) => {
                watch.filter(|_| are_limits_new).inspect(|watch| self.guard.watch_with(watch));
                self.put_limits_back();
            }
            Err(error) => self.end_jail(&error),
        }
        is_judged
    }

    fn end_jail(&mut self, cause: &anyhow::Error) {
        let ended = if self.jail.take().is_some() { "the jail was ended: " } else { "" };
        self.notices.push(format!("{ended}{cause:#}"));
    }
}

/// Asks first, so that git removes its locks.
fn stop_commands(jail: &mut Option<Jail>) {
    let deadline = Instant::now() + TIME_TO_CLEAN_UP;
    jail.iter().for_each(Jail::terminate_all);
    while Instant::now() < deadline && jail.as_ref().is_some_and(|jail| matches!(jail.is_idle(), Ok(false))) {
        std::thread::sleep(Duration::from_millis(2));
    }
    kill_commands(jail);
}

/// A process that has shed its command's mark ends only with the jail.
fn kill_commands(jail: &mut Option<Jail>) {
    jail.take_if(|jail| !matches!(jail.kill_all().and_then(|()| jail.is_idle()), Ok(true)));
}
