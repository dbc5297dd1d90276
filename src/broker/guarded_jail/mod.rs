//! Keeps the jail and its protection in step: around each request, and whenever the user changes
//! something that is guarded.

mod state;
mod watcher;

use std::ffi::{OsStr, OsString};
use std::io::{PipeWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::{Backend, Jail, Network, Policy, Process, ProxyPort};

use self::state::JailState;
use super::Request;
use super::explain::{Attempt, Audience, Ruling};
use super::host_services::HostServices;
use super::masks::Phase;
use super::network::{Askers, NetworkAccess};
use super::plan::Plan;
use super::request_log::Refusals;
use super::session_jails::{self, ChangeLog, SessionJails, Tracked};
use super::settings::{NetworkMode, ResourceLimits};
use super::spec::JailSpec;
use super::survey::Survey;
use crate::base::programs::TrustedPrograms;

/// A server on a port that the kernel chose is not meant for a browser.
const FIRST_AUTOMATIC_PORT: u16 = 32768;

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

impl GuardedJail {
    pub fn start(spec: &JailSpec, askers: Askers, session: &SessionJails) -> Result<Self> {
        let proxy_port = (spec.network().mode == NetworkMode::Allowlist).then(ProxyPort::reserve).transpose();
        let mut proxy_port = proxy_port.context("cannot open a port for the allowlist's proxy")?;
        // The jail's process starts as soon as its command line is known. Only bubblewrap's depends on the plan.
        let first = spec.backends().first().filter(|backend| **backend != Backend::Bubblewrap);
        let mut early = first.and_then(|backend| Jail::launch(*backend, &Policy::default(), &|_| None));
        let launch = |plan: &Plan| early = early.take().or_else(|| plan.launcher.launch());
        let mut survey = Survey::for_proxy_at(proxy_port.as_ref().map_or(0, ProxyPort::port), spec, launch)?;
        let services = HostServices::start(spec, &mut survey, askers, session.record.clone())?;
        let Survey { plan, protection, explaining, .. } = survey;
        proxy_port.iter_mut().try_for_each(|port| services.configure(port, spec, &plan.network))?;
        let Plan { mut launcher, seeds, notices, guarded_area, commit_notices, .. } = plan;
        let programs = launcher.programs.clone();
        let writable = if spec.is_read_only() { Vec::new() } else { guarded_area.folders };
        let limits = spec.restrictions().resources.with_defaults();
        let (backend, jail) = launcher.start_from(early, &protection.policy_for_new_jail())?;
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
        let shared = Arc::new(Shared { state: Mutex::new(state), limits });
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
