//! Keeps the jail and its protection in step: around each request, and whenever the user changes
//! something that is guarded.

use std::ffi::{OsStr, OsString};
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::watch::Watch;
use autohand_sandbox::{
    Backend, GuardFiles, Jail, Network, Overrun, PortForwards, Process, Program, ProxyPort, Questions, Reads,
    Sites, TEMP_FOLDERS,
};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::Request;
use super::commit_notices::CommitNotices;
use super::explain::{Attempt, Audience, ExplainContext, Ruling};
use super::guard::SharedGuard;
use super::host_services::HostServices;
use super::launcher::{HelperCommand, Launcher};
use super::masks::Phase;
use super::network::{Askers, HostReports, NetworkAccess};
use super::plan::Plan;
use super::protection::Protection;
use super::request_log::Refusals;
use super::session_jails::{self, ChangeLog, SessionJails, Tracked};
use super::settings::keys::PUBLISH_PORTS_KEY;
use super::settings::{NetworkMode, ResourceLimits};
use super::spec::JailSpec;
use super::survey::Survey;
use crate::base::programs::TrustedPrograms;

/// Delays the file watch, so that a short command avoids the 10 ms that closing inotify takes.
const WATCH_AFTER: Duration = Duration::from_millis(20);
/// How often to check whether a job has ended, or a readable file with a secret name was edited.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often a jail's use is compared with its resource limits.
const METER_INTERVAL: Duration = Duration::from_millis(25);
/// A server on a port that the kernel chose is not meant for a browser.
const FIRST_AUTOMATIC_PORT: u16 = 32768;
const PREPARE_TIMEOUT: Duration = Duration::from_secs(600);

pub struct GuardedJail {
    shared: Arc<Shared>,
    backend: Backend,
    pub programs: TrustedPrograms,
    /// The workspace and the added folders, unless the jail is read-only.
    writable: Vec<PathBuf>,
    pub services: HostServices,
    /// Dropping it ends the watching thread.
    _stop: PipeWriter,
}

struct Shared {
    state: Mutex<JailState>,
    limits: ResourceLimits,
}

struct JailState {
    launcher: Launcher,
    explaining: Arc<ExplainContext>,
    /// The ports on which the user has been told that a server listens in vain.
    told_ports: Vec<u16>,
    /// `None` once they have been told.
    commit_notices: Option<CommitNotices>,
    protection: Protection,
    proxy_port: Option<ProxyPort>,
    jail: Option<Jail>,
    /// The file that `jail` writes its ledger to.
    ledger: PathBuf,
    session: SessionJails,
    ports: Option<PortForwards>,
    /// Wakes the watching thread when a decision of the guard has made the restrictions out of date.
    wake: Arc<PipeWriter>,
    /// The commands that had not exited at the last update.
    running: Vec<Arc<Process>>,
    /// Whether the jail has had a process since it was last seen empty.
    was_active: bool,
    has_run: bool,
    /// Since the watching thread last looked.
    has_spawned: bool,
    /// It waits with no timeout, since the jail has no process.
    is_watcher_asleep: bool,
    is_closed: bool,
    reports: HostReports,
    notices: Vec<String>,
}

impl GuardedJail {
    pub fn start(spec: &JailSpec, askers: Askers, session: &SessionJails) -> Result<Self> {
        let proxy_port = (spec.network().mode == NetworkMode::Allowlist).then(ProxyPort::reserve).transpose();
        let mut proxy_port = proxy_port.context("cannot open a port for the allowlist's proxy")?;
        let mut survey = Survey::for_proxy_at(proxy_port.as_ref().map_or(0, ProxyPort::port), spec)?;
        let services = HostServices::start(spec, &mut survey, askers, session.record.clone())?;
        let Survey { plan, protection, explaining, .. } = survey;
        proxy_port.iter_mut().try_for_each(|port| services.configure(port, spec, &plan.network))?;
        let Plan { mut launcher, seeds, notices, guarded_area, commit_notices, .. } = plan;
        let programs = launcher.programs.clone();
        let writable = if spec.is_read_only() { Vec::new() } else { guarded_area.folders };
        let (backend, jail) = launcher.start(&protection.policy_for_new_jail())?;
        launcher.backends = backend.alone();
        let ((woken, wake), (stopped, _stop)) = (std::io::pipe()?, std::io::pipe()?);
        rustix::io::ioctl_fionbio(&wake, true)?;
        let mut state = JailState {
            launcher,
            explaining,
            told_ports: Vec::new(),
            commit_notices,
            protection,
            proxy_port,
            jail: None,
            ledger: PathBuf::new(),
            session: session.clone(),
            ports: None,
            wake: Arc::new(wake),
            running: Vec::new(),
            was_active: false,
            has_run: false,
            has_spawned: false,
            is_watcher_asleep: false,
            is_closed: false,
            reports: services.reports.clone(),
            notices,
        };
        state.adopt(jail)?;
        state.seed(seeds);
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            limits: spec.restrictions().resources.with_defaults(),
        });
        session.add(&shared);
        let watcher = Arc::clone(&shared);
        std::thread::Builder::new().spawn(move || watcher.watch_until_stopped(&stopped, &woken))?;
        Ok(Self { shared, backend, programs, writable, services, _stop })
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    pub fn summary(&self) -> String {
        let writable = Vec::from_iter(self.writable.iter().map(|folder| folder.display().to_string()));
        let writable = if writable.is_empty() { "temp files only".into() } else { writable.join(", ") };
        format!("{} jail, network {}, writable: {writable}", self.backend, self.network())
    }

    pub fn masks_notice(&self) -> Option<String> {
        self.shared.lock().protection.masks.notice()
    }

    pub fn network(&self) -> NetworkAccess {
        self.shared.lock().explaining.network.clone()
    }

    pub fn run_folder(&self) -> PathBuf {
        self.shared.lock().protection.store.folders.run.clone()
    }

    /// Takes on the domains and the published ports of `spec`. After an error the jail reaches no host.
    pub fn adjust_to(&self, spec: &JailSpec) -> Result<()> {
        let state = &mut *self.shared.lock();
        state.ports = None;
        self.services.forget_answers();
        state.proxy_port.iter_mut().for_each(|port| port.configure(Default::default()));
        let network = &mut Arc::make_mut(&mut state.explaining).network;
        let adjusted = NetworkAccess::resolve(spec, network.presets.clone(), network.mirrors.clone())?;
        *network = NetworkAccess { mode: network.mode, ..adjusted };
        state.proxy_port.iter_mut().try_for_each(|port| self.services.configure(port, spec, network))?;
        state.launcher.policy.published_ports.clone_from(&network.published_ports);
        let jail = state.jail.take();
        let opened = jail.iter().try_for_each(|jail| state.open_ports(jail));
        state.jail = jail;
        opened
    }

    /// The rulings on the jail's servers that the host cannot reach, and that nobody has been told of.
    pub fn take_unreachable_servers(&self, is_due: &mut dyn FnMut(u16) -> bool) -> Vec<Ruling> {
        let state = &mut *self.shared.lock();
        let network = &state.explaining.network;
        let is_closed = network.mode != Network::On && state.was_active;
        let mut ports =
            state.jail.as_ref().filter(|_| is_closed).map(Jail::listening_ports).unwrap_or_default();
        let known = [&state.told_ports, &network.published_ports, &state.launcher.policy.host_ports];
        ports.retain(|port| {
            *port < FIRST_AUTOMATIC_PORT && !known.iter().any(|it| it.contains(port)) && is_due(*port)
        });
        state.told_ports.extend(&ports);
        let explainer = |_: &u16| state.explaining.explainer(&state.protection, Audience::User);
        ports.iter().map(|port| explainer(port).rule_on(Attempt::Serve(*port))).collect()
    }

    pub fn variable(&self, name: &OsStr) -> Option<OsString> {
        self.shared.lock().launcher.env.get(name).cloned()
    }

    pub fn spawn(&self, mut request: Request) -> Result<Arc<Process>> {
        let mut state = self.shared.lock();
        ensure!(!state.is_closed, "the jail has been closed");
        // The first command follows the survey at once, so it needs no file watch yet.
        if std::mem::replace(&mut state.has_run, true) {
            state.protection.guard.lock().start_watch();
        }
        let updated = state.update(Phase::BetweenRequests);
        if state.jail.is_none() {
            updated.context("no jail is started while the workspace cannot be guarded")?;
            let (_, fresh) = state
                .launcher
                .start(&state.protection.policy_for_new_jail())
                .context("cannot start a fresh jail")?;
            state.adopt(fresh)?;
            state
                .notices
                .push("a fresh jail was started: earlier temp files and background jobs are gone".into());
        }
        state.refresh_index();
        request.reads = state.protection.reads_for(request.reads, self.backend);
        let jail = state.jail.as_ref().context("there is no jail")?;
        let process = Arc::new(jail.spawn(request.into_command(&state.launcher.env))?);
        (state.was_active, state.has_spawned) = (true, true);
        if std::mem::take(&mut state.is_watcher_asleep) {
            let _ = (&*state.wake).write(b"!");
        }
        state.running.push(Arc::clone(&process));
        Ok(process)
    }

    pub fn settle(&self, audience: Audience) -> (Vec<String>, Refusals) {
        let mut state = self.shared.lock();
        self.shared.enforce_resource_limits(&mut state);
        let refused = self.refused(&state, audience);
        if state.jail.as_ref().is_some_and(Jail::has_filled_temp) {
            state.end_jail(&anyhow::anyhow!("its temp space is full"));
        }
        let _ = state.update(Phase::BetweenRequests);
        (state.take_notices(), refused)
    }

    fn refused(&self, state: &JailState, audience: Audience) -> Refusals {
        // This comes first, since it has the supervisor hand over the files that were just closed.
        let denials = state.jail.as_ref().and_then(Jail::take_denials).unwrap_or_default();
        let explainer = state.explaining.explainer(&state.protection, audience);
        let by_guard = state.protection.guard.lock().take_refusals();
        let by_guard = by_guard
            .into_iter()
            .filter_map(|refusal| refusal.try_map(|it| explainer.rule_on_guard_refusal(&it)));
        let by_proxy = self.services.proxy_log.take_refusals().into_iter();
        let by_proxy = by_proxy.filter_map(|refusal| refusal.try_map(|it| Some(explainer.refusal(&it))));
        let always_told = by_proxy.chain(state.reports.take_refusals()).chain(by_guard).collect();
        let by_supervisor = denials
            .into_iter()
            .filter_map(|denial| denial.try_map(|it| explainer.rule_on_denial(it)))
            .collect();
        Refusals { explainer, always_told, by_supervisor }
    }

    /// Call it before a command runs outside, where git would run what a jailed command has just left.
    pub fn update_now(&self) {
        let _ = self.shared.lock().update(Phase::BetweenRequests);
    }

    pub fn take_notices(&self) -> Vec<String> {
        self.shared.lock().take_notices()
    }

    /// `None` if it has been closed before.
    pub fn close(&self, audience: Audience) -> Option<(Vec<String>, Refusals)> {
        let mut state = Some(self.shared.lock()).filter(|state| !state.is_closed)?;
        self.shared.enforce_resource_limits(&mut state);
        state.kill_commands();
        let refused = self.refused(&state, audience);
        let _ = state.update(Phase::AfterTheLast);
        (state.ports, state.jail, state.is_closed) = (None, None, true);
        state.protection.close();
        state.notices.extend(self.services.closing_notice());
        Some((state.take_notices(), refused))
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, JailState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch_until_stopped(&self, stopped: &PipeReader, mut woken: &PipeReader) {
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
        let (mut next_try, mut next_update) = (Instant::now(), Instant::now());
        loop {
            let mut state = self.lock();
            if state.is_closed {
                return;
            }
            self.enforce_resource_limits(&mut state);
            let started = Instant::now();
            if has_news || started >= next_update {
                // Without a file watch each try scans everything, so the tries get a tenth of the time at most.
                if started >= next_try && (watch.is_none() || state.was_active) {
                    watch = state.protection.guard.lock().start_watch();
                    next_try = started + POLL_INTERVAL.max(started.elapsed() * 10);
                }
                let is_idle = !state.was_active
                    || state.jail.as_ref().is_none_or(|jail| matches!(jail.is_idle(), Ok(true)));
                if state.protection.is_supervised() {
                    let _ = state.update(Phase::During);
                }
                // Waking for each of many short commands would cost more than one more round.
                state.is_watcher_asleep =
                    is_idle && started >= next_update && !std::mem::take(&mut state.has_spawned);
                next_update = if started >= next_update { started + POLL_INTERVAL } else { next_update };
            }
            let pause = (!state.is_watcher_asleep).then_some(METER_INTERVAL);
            drop(state);
            // Lets a burst of changes gather.
            std::thread::sleep(Duration::from_micros(500));
            let Some(news) = wait(pause, watch.as_deref()) else { return };
            has_news = news;
        }
    }

    fn enforce_resource_limits(&self, state: &mut JailState) {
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

impl Tracked for Shared {
    fn start_tracking(&self, log: &Arc<dyn ChangeLog>) {
        let state = self.lock();
        state.jail.iter().for_each(|jail| session_jails::track(jail, &state.ledger, log));
    }

    fn stop_tracking(&self) {
        // A jail that does not answer has ended.
        let _ = self.lock().jail.as_ref().map(Jail::stop_tracking);
    }
}

impl JailState {
    fn adopt(&mut self, jail: Jail) -> Result<()> {
        self.open_ports(&jail)?;
        let Protection { guard, store, .. } = &self.protection;
        let temp = TEMP_FOLDERS.iter().filter_map(|folder| Path::new(folder).canonicalize().ok());
        let shares_temp = self.launcher.backends != [Backend::Bubblewrap];
        guard.lock().start(temp.filter(|_| shares_temp).collect::<Vec<PathBuf>>())?;
        let ledger;
        (self.ledger, ledger) = store.new_ledger()?;
        if let Some(questions) = jail.connect_guard(&GuardFiles { ledger, lock: store.change_lock()? })? {
            let (guard, wake) = (guard.clone(), Arc::clone(&self.wake));
            std::thread::Builder::new().spawn(move || answer(&questions, &guard, &wake))?;
        }
        let sites = guard.lock().take_sites();
        jail.guard(sites)?;
        self.session.log().inspect(|log| session_jails::track(&jail, &self.ledger, log));
        (self.jail, self.running) = (Some(jail), Vec::new());
        Ok(())
    }

    fn open_ports(&mut self, jail: &Jail) -> Result<()> {
        // The ports that were published so far must be free again.
        self.ports = None;
        let ports = self.ports.insert(jail.forward_ports(&self.launcher.policy, self.proxy_port.as_ref())?);
        for (port, error) in &ports.unpublished {
            self.notices.push(format!("port {port} of {PUBLISH_PORTS_KEY} is not published: {error}"));
        }
        Ok(())
    }

    fn seed(&mut self, seeds: Vec<Vec<OsString>>) {
        for arguments in seeds {
            if let Err(error) =
                self.run_helper(Program::Builtin("seed".into(), arguments), Path::new("/"), Reads::Native)
            {
                self.notices.push(format!("a step in preparing the jail failed: {error}"));
            }
        }
    }

    /// After a failure, as when a job holds the index's lock, `git status` has the same effect.
    fn refresh_index(&mut self) {
        let has_stand_ins = self.launcher.backends.iter().all(|backend| backend.has_stand_ins());
        if std::mem::take(&mut self.protection.is_refresh_due) && has_stand_ins {
            for (program, directory) in self.protection.masks.index_refreshes(&self.launcher.policy) {
                let _ = self.run_helper(program, &directory, Reads::Supervised);
            }
            self.protection.masks.note_indexes();
        }
    }

    fn run_helper(&self, program: Program, directory: &Path, reads: Reads) -> Result<Vec<u8>> {
        let env = self.launcher.env.clone();
        let command = HelperCommand { program, directory, env, input: &[], timeout: PREPARE_TIMEOUT, reads };
        command.run_in(self.jail.as_ref().context("there is no jail")?)
    }

    /// Brings the guard and the restrictions up to date. After any error the jail is ended, so that it never
    /// runs unguarded.
    fn update(&mut self, phase: Phase) -> Result<()> {
        self.try_to_update(phase).inspect_err(|error| self.end_jail(error))
    }

    fn try_to_update(&mut self, phase: Phase) -> Result<()> {
        let was_active = self.was_active;
        if was_active && phase != Phase::During {
            let is_idle = self.jail.as_ref().map_or(Ok(true), Jail::is_idle).unwrap_or_else(|error| {
                self.end_jail(&error.into());
                true
            });
            self.was_active = !is_idle;
        }
        let has_jail = self.jail.is_some();
        self.running.retain(|process| has_jail && matches!(process.wait(Duration::ZERO), Ok(None)));
        let in_force = (was_active && !self.protection.is_supervised()).then(|| self.protection.policy());
        let sites = {
            let mut guard = self.protection.guard.lock();
            guard.pass(in_force.as_ref())?;
            guard.lock_shared().map(|_held| guard.catch_up())?;
            guard.settle(&|command| self.running.iter().any(|process| process.id() == command))?;
            let rewritten = std::mem::take(&mut guard.rewritten);
            self.session.log().inspect(|log| rewritten.into_iter().for_each(|it| log.add_rewrite(it)));
            if self.running.is_empty() {
                guard.forget_removed();
            }
            guard.take_sites()
        };
        // With no process, the masks can wait for the next request. By then the user's git has finished, and a
        // file that it has just checked out is seen to be committed.
        let can_wait = phase == Phase::During && !was_active;
        let must_restrict =
            !can_wait && self.protection.update(self.jail.as_ref(), phase, &mut self.notices)?;
        let Some(jail) = self.jail.as_ref().filter(|_| phase != Phase::AfterTheLast) else { return Ok(()) };
        if must_restrict {
            jail.restrict(self.protection.restrictions())?;
        }
        if sites != Sites::default() {
            jail.guard(sites)?;
        }
        Ok(())
    }

    fn take_notices(&mut self) -> Vec<String> {
        let due = self.commit_notices.take_if(|notices| notices.are_due());
        self.notices.extend(due.into_iter().flat_map(|due| due.notices(&self.launcher.policy)));
        self.notices.extend(self.reports.take_notices());
        self.notices.extend(self.protection.masks.take_notice());
        self.notices.extend(self.protection.guard.lock().take_notices());
        std::mem::take(&mut self.notices)
    }

    /// A process that has dropped its command's mark can only be killed by ending the jail.
    fn kill_commands(&mut self) {
        self.jail.take_if(|jail| !matches!(jail.kill_all().and_then(|()| jail.is_idle()), Ok(true)));
    }

    fn end_jail(&mut self, cause: &anyhow::Error) {
        let ended = if self.jail.take().is_some() { "the jail was ended: " } else { "" };
        let notice = format!("{ended}{cause:#}");
        if !self.notices.iter().any(|earlier| earlier.ends_with(&notice)) {
            self.notices.push(notice);
        }
    }
}

/// Ends with the jail. If it ends sooner, the supervisor fails every change that it would ask about.
fn answer(questions: &Questions, guard: &SharedGuard, mut wake: &PipeWriter) -> Result<()> {
    while let Some((question, staged)) = questions.next() {
        let mut guard = guard.lock();
        let _held = guard.lock_exclusive()?;
        let (decision, cases) = guard.decide(&question, staged.as_ref());
        questions.decide(decision)?;
        guard.changed(&question.change, cases);
        questions.resume(&guard.take_sites())?;
        let _ = guard.are_restrictions_stale.then(|| wake.write(b"!"));
    }
    Ok(())
}
