//! Builds the policy, keeps the jail, and sends each request to where it may run.

mod environment;
pub mod explain;
mod git;
pub mod guard;
mod guarded_jail;
mod launcher;
pub mod ledgers;
pub mod log;
mod masks;
mod network;
mod path_rules;
mod plan;
pub mod profiles;
mod protection;
mod remembered;
mod request_log;
mod roots;
pub mod settings;
pub mod store;
mod tree;
mod workspace;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::Result;
use autohand_sandbox::proxy::Ask;
use autohand_sandbox::{Backend, Command, Jail, Network};
pub use autohand_sandbox::{Exit, Process, Program, Stream, Streams};

use self::environment::Variables;
pub use self::environment::{Withheld, withheld};
use self::explain::Audience;
use self::guarded_jail::GuardedJail;
pub use self::launcher::NoJail;
use self::log::LogFile;
use self::network::{Loopback, NetworkAccess};
pub use self::path_rules::{as_setting, path_from_setting};
pub use self::plan::{Plan, SOCKETS_KEY, SSH_AGENT};
pub use self::protection::EXCEPTIONS as GUARD_EXCEPTIONS;
pub use self::request_log::JailReport;
use self::request_log::RequestLog;
pub use self::roots::refuse_if_dangerous;
use self::settings::{DomainEntry, SandboxFlags, SandboxSettings};
pub use self::workspace::Workspace;
use crate::base::host::Host;
use crate::base::programs::TrustedPrograms;

#[derive(Clone)]
pub struct Setup {
    pub host: Host,
    pub workspace: Workspace,
    pub flags: SandboxFlags,
    pub settings: SandboxSettings,
    /// It holds keys, so it is hidden wherever it is.
    pub config_file: Option<PathBuf>,
    /// The jail cannot write the workspace or the added folders.
    pub read_only: bool,
    /// There is no jail at all.
    pub unconfined: bool,
    /// Values that no command's environment may hold.
    pub secrets: Vec<String>,
    /// Who is asked about a host that the allowlist lacks.
    pub ask: Option<Ask>,
    pub tenant: Option<Owner>,
    pub origin: Option<Origin>,
}

/// Whose jail it is, if not the session's. Its caches are its own, since what is in a cache gets run.
#[derive(Clone)]
pub enum Owner {
    /// By its folder.
    Skill(PathBuf),
    Server(String),
}

/// The user's own workspace, while a task works in a copy or a worktree of it.
#[derive(Clone)]
pub struct Origin {
    pub root: PathBuf,
    /// Earlier jails could write these, so nothing in them is trusted.
    pub writable: Vec<PathBuf>,
    pub is_copied: bool,
}

impl Setup {
    /// The workspace whose log and sessions this run belongs to. A copy does not last.
    pub fn lasting_root(&self) -> &Path {
        self.origin
            .as_ref()
            .filter(|origin| origin.is_copied)
            .map_or(&self.workspace.root, |origin| &origin.root)
    }

    fn formerly_writable(&self) -> &[PathBuf] {
        self.origin.as_ref().map_or(&[], |origin| &origin.writable)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Jail,
    Outside,
}

pub struct Request {
    pub program: Program,
    pub directory: PathBuf,
    pub place: Place,
    pub streams: Streams,
    pub about: Purpose,
}

/// What a request is for, as it is logged and explained.
#[derive(Clone, Debug)]
pub enum Purpose {
    Command(String),
    Read(PathBuf),
    Write(PathBuf),
}

pub struct Broker {
    setup: Setup,
    /// `None` if the user has switched the sandbox off.
    sentry: Option<GuardedJail>,
    /// Started when the first request needs it.
    outside: Mutex<Option<Jail>>,
    outside_env: Variables,
    programs: TrustedPrograms,
    shell: OnceLock<PathBuf>,
    summary: String,
    accounts: RequestLog,
}

impl Broker {
    pub fn start(setup: Setup) -> Result<Self> {
        let unconfined = |why: &str| {
            Ok(Self {
                sentry: None,
                outside: Mutex::default(),
                outside_env: environment::outside(&setup),
                programs: TrustedPrograms::new(&setup.host, vec![setup.workspace.root.clone()]),
                shell: OnceLock::new(),
                summary: format!("NO SANDBOX ({why}): commands run with all your rights, files and network"),
                accounts: RequestLog::new(LogFile::of(&setup)?, None),
                setup: setup.clone(),
            })
        };
        if setup.unconfined {
            return unconfined("switched off");
        }

        let plan = Plan::resolve(&setup)?;
        let programs = plan.launcher.programs.clone();
        let mut outside_env = environment::outside(&setup);
        outside_env.insert("PATH".into(), programs.search_path());
        let network = plan.scene.reach.to_string();
        let writable: Vec<String> = plan.writable.iter().map(|folder| folder.display().to_string()).collect();
        let writable = if writable.is_empty() { "temp files only".into() } else { writable.join(", ") };
        match GuardedJail::start(plan) {
            Ok(sentry) => Ok(Self {
                summary: format!("{} jail, network {network}, writable: {writable}", sentry.backend()),
                sentry: Some(sentry),
                outside: Mutex::default(),
                outside_env,
                programs,
                shell: OnceLock::new(),
                accounts: RequestLog::new(LogFile::of(&setup)?, setup.tenant.clone()),
                setup: setup.clone(),
            }),
            // A read-only mode is nothing without the kernel.
            Err(error) if error.is::<NoJail>() && !setup.settings.fail_if_unavailable && !setup.read_only => {
                unconfined("no backend works, and sandbox.failIfUnavailable is false")
            }
            Err(error) => Err(error),
        }
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Call [`Self::close`] first, for its notices. After an error nothing runs in a jail.
    pub fn restart(&mut self, mut setup: Setup) -> Result<()> {
        self.close();
        // What was approved so far was approved for a jail.
        (setup.settings.fail_if_unavailable, setup.unconfined) = (true, self.sentry.is_none());
        self.setup = setup.clone();
        *self = Self::start(setup)?;
        Ok(())
    }

    /// The part of `wanted` that commands can reach, and the entries of which no part is.
    pub fn reachable(&self, wanted: &[DomainEntry]) -> (Vec<DomainEntry>, Vec<DomainEntry>) {
        self.sentry.as_ref().map_or((wanted.into(), Vec::new()), |sentry| sentry.reach().split(wanted))
    }

    /// Whether commands can reach anything outside the jail.
    pub fn is_connected_outward(&self) -> bool {
        let has_doors = |reach: &NetworkAccess| {
            reach.mode != Network::Off || !reach.host_ports.is_empty() || reach.loopback == Loopback::Shared
        };
        self.sentry.as_ref().is_none_or(|it| has_doors(it.reach()))
            || !self.setup.settings.network.unix_sockets.is_empty()
    }

    /// As commands get it.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let name = OsStr::new(name);
        self.sentry
            .as_ref()
            .map_or_else(|| self.outside_env.get(name).cloned(), |sentry| sentry.variable(name))
    }

    /// `None` if there is no sandbox.
    pub fn backend(&self) -> Option<Backend> {
        self.sentry.as_ref().map(GuardedJail::backend)
    }

    pub fn summary(&self) -> String {
        self.summary.clone()
    }

    pub fn spawn(&self, request: Request) -> Result<Arc<Process>> {
        match self.sentry.as_ref().filter(|_| request.place == Place::Jail) {
            Some(sentry) => {
                self.accounts.open(request, sentry.backend().to_string(), |request| sentry.spawn(request))
            }
            None => self.accounts.open(request, "outside".into(), |request| self.spawn_outside(request)),
        }
    }

    fn spawn_outside(&self, request: Request) -> Result<Arc<Process>> {
        self.sentry.iter().for_each(GuardedJail::settle_now);
        let mut outside = self.outside.lock().unwrap_or_else(PoisonError::into_inner);
        // A command out there can kill its executor.
        let executor = match outside.take().filter(|executor| executor.is_idle().is_ok()) {
            Some(executor) => outside.insert(executor),
            None => outside.insert(Jail::unconfined()?),
        };
        Ok(Arc::new(executor.spawn(request.into_command(&self.outside_env))?))
    }

    /// Call it when a request has ended, with its output. Returns what the user and the model must hear.
    pub fn settle(&self, output: &str) -> JailReport {
        let (notices, refused) = self.sentry.as_ref().map(|sentry| sentry.settle(Audience::Model)).unzip();
        self.accounts.settle(notices.unwrap_or_default(), refused, output)
    }

    /// Whether every process that was started has ended, in the jail and outside.
    pub fn is_idle(&self) -> bool {
        let outside = self.outside.lock().unwrap_or_else(PoisonError::into_inner);
        outside.as_ref().is_none_or(|executor| matches!(executor.is_idle(), Ok(true)))
            && self.sentry.as_ref().is_none_or(GuardedJail::is_idle)
    }

    /// Logs a command that wanted to leave the jail, and was not allowed to.
    pub fn log_refusal(&self, line: &str, directory: &Path, reason: &str) {
        self.accounts.refuse(line, directory, reason);
    }

    /// What there is to tell so far.
    pub fn take_notices(&self) -> Vec<String> {
        self.sentry.as_ref().map(GuardedJail::take_notices).unwrap_or_default()
    }

    /// Ends every process. What it returns is for the user alone.
    pub fn close(&self) -> Vec<String> {
        self.outside.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (notices, refused) = self.sentry.as_ref().and_then(|sentry| sentry.close(Audience::User)).unzip();
        self.accounts.settle(notices.unwrap_or_default(), refused, "").lines()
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

impl Request {
    fn into_command(self, env: &Variables) -> Command {
        let mut env = env.clone();
        env.insert("PWD".into(), self.directory.clone().into());
        Command { program: self.program, directory: self.directory, env, streams: self.streams }
    }
}
