//! Builds the policy, keeps the jail, and sends each request to where it may run.

mod added_remotes;
mod commit_notices;
mod environment;
pub mod explain;
mod git;
pub mod guard;
mod guarded_jail;
pub mod host_git;
mod host_services;
mod launcher;
pub mod ledgers;
pub mod log;
mod masks;
mod network;
mod path_rules;
mod plan;
pub mod profiles;
mod protection;
mod remedy;
mod remembered;
mod request;
mod request_log;
mod roots;
pub mod routes;
mod run_record;
mod session_jails;
pub mod settings;
mod spec;
pub mod store;
mod survey;
mod tree;
mod workspace;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};
use autohand_sandbox::{Access, Backend, Jail, Network, Source};
pub use autohand_sandbox::{Exit, Process, Program, Reads, Stream, Streams};

use self::environment::Variables;
pub use self::environment::{Withheld, withheld};
use self::explain::{Audience, Ruling};
pub use self::git::CONVERSIONS;
use self::guarded_jail::GuardedJail;
pub use self::launcher::NoJail;
pub use self::network::{Askers, destination_of};
use self::network::{Loopback, NetworkAccess};
pub use self::plan::Plan;
pub use self::protection::EXCEPTIONS as GUARD_EXCEPTIONS;
pub use self::request::{Place, Purpose, Request, RequestId, Spawned};
pub use self::request_log::JailReport;
use self::request_log::RequestLog;
pub use self::roots::refuse_if_dangerous;
pub use self::run_record::{Pushed, Recorded, RunRecord};
pub use self::session_jails::{ChangeLog, SessionJails};
pub use self::settings::keys::SOCKETS_KEY;
pub use self::settings::path_from_setting;
use self::settings::{DomainEntry, GitSettings, ListedDomain, NetworkMode};
pub use self::spec::{
    Enforcement, JailSpec, MANAGED_FILE, ManagedPolicy, Narrowing, OWN_SETTINGS, Owner, PathRule, Relocation,
    SSH_AGENT, Widening, managed_source,
};
use self::store::RunFolder;
pub use self::survey::Survey;
pub use self::workspace::Workspace;
use crate::base::programs::TrustedPrograms;

/// Names the folder of [`Broker::skill_copies`].
pub const SKILLS_VARIABLE: &str = "AUTOHAND_SKILLS";

pub struct Broker {
    spec: JailSpec,
    askers: Askers,
    /// `None` if there is no sandbox.
    jail: Option<GuardedJail>,
    /// Started when the first request needs it.
    outside: Arc<Mutex<Option<Jail>>>,
    session: SessionJails,
    outside_env: Variables,
    programs: TrustedPrograms,
    shell: OnceLock<PathBuf>,
    summary: String,
    skill_copies: PathBuf,
    /// Holds `skill_copies` where there is no jail.
    _own_folder: Option<RunFolder>,
    requests: RequestLog,
}

/// What a front end shows of the jail.
#[derive(Clone, Debug)]
pub struct JailStatus {
    /// `None` if there is no sandbox.
    pub backend: Option<String>,
    pub network: Network,
    pub summary: String,
}

impl Broker {
    /// For a jail that nobody is asked about.
    pub fn start(spec: JailSpec) -> Result<Self> {
        Self::start_asking(spec, Askers::default())
    }

    pub fn start_asking(spec: JailSpec, askers: Askers) -> Result<Self> {
        Self::start_in(SessionJails::default(), spec, askers)
    }

    /// Another jail of the same session, whose changes count as the running task's.
    pub fn start_beside(&self, spec: JailSpec) -> Result<Self> {
        Self::start_in(self.session.clone(), spec, Askers::default())
    }

    /// Starts this jail, narrowed, when it is called. The same person is asked about it.
    pub fn narrower(&self, steps: Vec<Narrowing>) -> Result<impl FnOnce() -> Result<Self> + Send + use<>> {
        let enforced = self.backend().map(|_| Narrowing::Enforced);
        let spec =
            self.spec.narrow(steps.into_iter().chain(enforced).chain([Narrowing::NoPublishedPorts]))?;
        let (session, askers) = (self.session.clone(), self.askers.clone());
        Ok(move || Self::start_in(session, spec, askers))
    }

    fn start_in(session: SessionJails, spec: JailSpec, askers: Askers) -> Result<Self> {
        let start_jail = || GuardedJail::start(&spec, askers.clone(), &session);
        let jail = match spec.enforcement() {
            Enforcement::Off => Err("switched off"),
            Enforcement::Required => Ok(start_jail()?),
            Enforcement::IfAvailable => match start_jail() {
                Err(error) if error.downcast_ref().is_some_and(|it: &NoJail| it.lacks_backend) => {
                    Err("no backend works, and sandbox.failIfUnavailable is false")
                }
                started => Ok(started?),
            },
        };
        let mut outside_env = environment::outside(&spec);
        let (programs, summary) = match &jail {
            Ok(jail) => {
                outside_env.insert("PATH".into(), jail.programs.search_path());
                (jail.programs.clone(), jail.summary())
            }
            Err(why) => (
                TrustedPrograms::new(spec.host(), vec![spec.workspace().root.clone()]),
                format!("NO SANDBOX ({why}): commands run with all your rights, files and network"),
            ),
        };
        let own_folder = jail.is_err().then(|| RunFolder::create(spec.host())).transpose()?;
        let run = jail
            .as_ref()
            .map(GuardedJail::run_folder)
            .ok()
            .or(own_folder.as_ref().map(|it| it.path().into()));
        let skill_copies = store::skill_copies(&run.unwrap_or_default());
        outside_env
            .extend(own_folder.as_ref().map(|_| (SKILLS_VARIABLE.into(), skill_copies.clone().into())));
        let outside = Arc::new(Mutex::new(None));
        session.add(&outside);
        let network = spec.network();
        if jail.is_err()
            || network.mode == NetworkMode::On
            || !network.host_ports.is_empty()
            || network.shares_loopback
        {
            session.record.note_unseen_connections();
        }
        Ok(Self {
            requests: RequestLog::new(&spec, session.record.clone())?,
            jail: jail.ok(),
            outside,
            session,
            shell: OnceLock::new(),
            spec,
            askers,
            outside_env,
            programs,
            summary,
            skill_copies,
            _own_folder: own_folder,
        })
    }

    pub fn spec(&self) -> &JailSpec {
        &self.spec
    }

    pub fn session(&self) -> &SessionJails {
        &self.session
    }

    /// Call [`Self::close`] first, for its notices. After an error nothing runs in a jail.
    pub fn restart(&mut self, spec: &JailSpec) -> Result<()> {
        self.close();
        // The approvals so far were given for a jail, so the session must not fall back to none.
        self.spec = spec.narrow(self.backend().map(|_| Narrowing::Enforced))?;
        *self = Self::start_in(self.session.clone(), self.spec.clone(), self.askers.clone())?;
        Ok(())
    }

    /// Whether the running jail can take on `spec`, which differs from its own in the network alone.
    pub fn can_adjust_to(&self, spec: &JailSpec) -> bool {
        let has_proxy = self.jail.as_ref().is_some_and(|jail| jail.network().mode == Network::Allowlist);
        let is_same_network = spec.has_network_of(&self.spec);
        let publishes_the_same = spec.grants().published_ports == self.spec.grants().published_ports;
        // A connection to the host's ports and sockets does not always pass through autohand.
        let has_only_proxy = self.spec.network().host_ports.is_empty()
            && !self.spec.network().shares_loopback
            && self.spec.paths(Access::Socket).is_empty();
        // Git's settings and the session's certificate are put in place when a jail starts.
        let (now, wanted) = (self.spec.network(), spec.network());
        let is_prepared = now.git == wanted.git && (now.has_routes() || !wanted.has_routes());
        (is_same_network || has_proxy && has_only_proxy && is_prepared)
            && self.backend().is_some_and(|backend| publishes_the_same || backend.has_supervisor())
    }

    /// Keeps the jail and its jobs. Their open connections are closed, and the hosts that a person has allowed
    /// are forgotten.
    pub fn adjust_to(&mut self, spec: &JailSpec) -> Result<()> {
        let jail =
            self.jail.as_ref().filter(|_| self.can_adjust_to(spec)).context("that needs a fresh jail")?;
        jail.adjust_to(spec)?;
        (self.summary, self.spec) = (jail.summary(), spec.clone());
        Ok(())
    }

    /// Where to put copies of skills. Commands can read it, and cannot change it.
    pub fn skill_copies(&self) -> PathBuf {
        self.skill_copies.clone()
    }

    /// `None` if there is no sandbox.
    pub fn run_folder(&self) -> Option<PathBuf> {
        self.jail.as_ref().map(GuardedJail::run_folder)
    }

    /// Has the next report start with `report`, which is another jail's.
    pub fn pass_on(&self, report: JailReport) {
        self.requests.defer(report);
    }

    /// If so, the jail may reach hosts that its spec does not show.
    pub fn asks_about_hosts(&self) -> bool {
        self.askers.hosts.is_some() || self.jail.as_ref().is_some_and(|jail| jail.services.has_git_answers())
    }

    /// The domains that `entries` stand for. A preset that is not known stands for none.
    pub fn spelled_out(&self, entries: &[DomainEntry]) -> Vec<ListedDomain> {
        let presets = &self.jail.as_ref().map(|jail| jail.network().presets).unwrap_or_default();
        let source = Source::BuiltIn("what you approved".into());
        entries.iter().flat_map(|entry| entry.spelled_out(presets, &source).unwrap_or_default()).collect()
    }

    /// Whether commands can reach anything outside the jail.
    pub fn is_connected_outward(&self) -> bool {
        let is_open = |network: &NetworkAccess| {
            network.mode != Network::Off
                || !network.host_ports.is_empty()
                || network.loopback == Loopback::Shared
                || network.git != GitSettings::default()
        };
        self.jail.as_ref().is_none_or(|jail| is_open(&jail.network()) || jail.services.has_git_answers())
            || !self.spec.paths(Access::Socket).is_empty()
    }

    pub fn status(&self) -> JailStatus {
        JailStatus {
            backend: self.backend().map(|backend| backend.to_string()),
            network: self.spec.network().mode.into(),
            summary: self.summary(),
        }
    }

    /// As commands get it.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let name = OsStr::new(name);
        self.jail.as_ref().map_or_else(|| self.outside_env.get(name).cloned(), |jail| jail.variable(name))
    }

    /// `None` if there is no sandbox.
    pub fn backend(&self) -> Option<Backend> {
        self.jail.as_ref().map(GuardedJail::backend)
    }

    pub fn summary(&self) -> String {
        self.summary.clone()
    }

    /// One line that says which files are masked, if any are.
    pub fn masks_notice(&self) -> Option<String> {
        self.jail.as_ref()?.masks_notice()
    }

    pub fn spawn(&self, request: Request) -> Result<Spawned> {
        match self.jail.as_ref().filter(|_| request.place == Place::Jail) {
            Some(jail) => self.requests.open(request, Some(jail.backend()), |request| jail.spawn(request)),
            None => self.requests.open(request, None, |request| self.spawn_outside(request)),
        }
    }

    fn spawn_outside(&self, request: Request) -> Result<Arc<Process>> {
        self.jail.iter().for_each(GuardedJail::update_now);
        self.session.log().inspect(|log| log.note_unsupervised());
        let mut outside = self.outside.lock().unwrap_or_else(PoisonError::into_inner);
        // An unconfined command can kill its executor.
        let executor = match outside.take().filter(|executor| executor.is_idle().is_ok()) {
            Some(executor) => outside.insert(executor),
            None => outside.insert(Jail::unconfined()?),
        };
        Ok(Arc::new(executor.spawn(request.into_command(&self.outside_env))?))
    }

    /// What the user and the model must hear, now that `request` has ended or has printed `output`.
    pub fn settle(&self, request: RequestId, output: &str) -> JailReport {
        self.report(Some((request, output)))
    }

    /// The denials of `request` alone, for one that the model hears nothing of. The rest waits for the next
    /// report.
    pub fn settle_own(&self, request: RequestId, output: &str) -> Vec<String> {
        let JailReport { notices, denials } = self.settle(request, output);
        let (denials, own): (_, Vec<_>) = denials.into_iter().partition(|it| it.earlier_command.is_some());
        self.requests.defer(JailReport { notices, denials });
        own.iter().map(ToString::to_string).collect()
    }

    /// As [`Self::settle`], after work that made no request, or whose output says nothing about this jail.
    pub fn settle_others(&self) -> JailReport {
        self.report(None)
    }

    fn report(&self, subject: Option<(RequestId, &str)>) -> JailReport {
        let (notices, refusals) = self.jail.as_ref().map(|jail| jail.settle(Audience::Model)).unzip();
        let mut report = self.requests.settle(subject, notices.unwrap_or_default(), refusals);
        report.denials.extend(self.take_unreachable_servers(&mut |_| true));
        report
    }

    /// The rulings on the servers that the user cannot reach and has not been told of, where their port `is_due`.
    pub fn take_unreachable_servers(&self, is_due: &mut dyn FnMut(u16) -> bool) -> Vec<Ruling> {
        let is_sessions = |_: &&GuardedJail| self.spec.owner().is_users();
        self.jail.iter().filter(is_sessions).flat_map(|jail| jail.take_unreachable_servers(is_due)).collect()
    }

    /// Logs a command that wanted to leave the jail, and was not allowed to.
    pub fn log_refusal(&self, line: &str, directory: &Path, reason: &str) {
        self.requests.refuse(line, directory, reason);
    }

    /// What there is to tell so far.
    pub fn take_notices(&self) -> Vec<String> {
        self.jail.as_ref().map(GuardedJail::take_notices).unwrap_or_default()
    }

    /// Ends every process. What it returns is for the user alone.
    pub fn close(&self) -> Vec<String> {
        self.close_after(None)
    }

    /// As [`Self::close`], and explains why `request` has failed, if it has.
    pub fn close_after(&self, request: Option<RequestId>) -> Vec<String> {
        self.outside.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (notices, refusals) = self.jail.as_ref().and_then(|jail| jail.close(Audience::User)).unzip();
        self.requests.settle(request.map(|id| (id, "")), notices.unwrap_or_default(), refusals).lines()
    }

    /// A shell that reads no start-up files, up to the command line that it is to run.
    pub fn shell(&self) -> Vec<OsString> {
        let shell = self.shell.get_or_init(|| self.programs.find("bash").unwrap_or_else(|| "/bin/sh".into()));
        vec![shell.into(), "-c".into()]
    }

    /// Whether the jail could have written the file at `path`, or a link on the way to it.
    pub fn jail_can_change(&self, path: &Path) -> bool {
        self.programs.jail_can_change(path)
    }

    /// A program on `PATH`, outside the folders that a jail can write.
    pub fn trusted_program(&self, name: &str) -> Option<PathBuf> {
        self.programs.find(name)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.close();
    }
}
