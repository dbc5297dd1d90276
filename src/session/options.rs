//! What a session is opened with, and the settings that follow from it.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::check::Check;
use crate::base::host::Host;
use crate::base::stop::Stop;
use crate::broker::settings::SandboxFlags;
use crate::broker::{Askers, JailSpec, ManagedPolicy, Narrowing, Widening, Workspace, managed_source};
use crate::config::{self, Anchors, Config, Mode, Secrets, Thinking, trust};
use crate::protocol::Observer;
use crate::provider::{Endpoint, ModelChoice};
use crate::toolbox::permissions::{Classifier, Permissions};
use crate::toolbox::{AnswerSchema, Reporting};
use crate::undo::work_area::WorkAreaChoice;

/// What is set here wins over the environment, which wins over the files.
pub struct Options {
    pub host: Host,
    pub sandbox: SandboxFlags,
    pub no_sandbox: bool,
    pub work_area: WorkAreaChoice,
    pub askers: Askers,
    pub mode: Option<Mode>,
    pub model: ModelChoice,
    pub prompt: SystemPrompt,
    pub max_iterations: Option<NonZeroU32>,
    /// In seconds.
    pub tool_timeout: Option<NonZeroU32>,
    /// In seconds.
    pub run_timeout: Option<NonZeroU32>,
    pub token_budget: Option<NonZeroU64>,
    pub check: Option<Check>,
    pub answer_schema: Option<AnswerSchema>,
    /// Files that autohand will write about the run. No jail may write them.
    pub results: Vec<PathBuf>,
    pub history: ConversationChoice,
    pub name: Option<String>,
    pub debug: bool,
    pub reporting: Reporting,
}

impl Options {
    pub fn new(host: Host) -> Self {
        Self {
            debug: host.is_on("AUTOHAND_DEBUG"),
            reporting: if host.is_on("AUTOHAND_STREAM_TOOL_OUTPUT") {
                Reporting::LiveOutput
            } else {
                Reporting::ResultsOnly
            },
            host,
            sandbox: SandboxFlags::default(),
            no_sandbox: false,
            work_area: WorkAreaChoice::Workspace,
            askers: Askers::default(),
            mode: None,
            model: ModelChoice::default(),
            prompt: SystemPrompt::Default(None),
            max_iterations: None,
            tool_timeout: None,
            run_timeout: None,
            token_budget: None,
            check: None,
            answer_schema: None,
            results: Vec::new(),
            history: ConversationChoice::New,
            name: None,
        }
    }
}

pub enum SystemPrompt {
    Replace(String),
    /// The built-in prompt, with this text appended.
    Default(Option<String>),
}

/// Which conversation the session has.
pub enum ConversationChoice {
    New,
    /// A new one that no file keeps.
    Unsaved,
    /// The workspace's latest.
    Latest,
    /// By its id or name.
    Named(String),
}

/// The options, with the settings files read.
pub struct Settings {
    pub options: Options,
    pub workspace: Workspace,
    pub config: Config,
    pub secrets: Secrets,
}

impl Settings {
    pub fn load(mut options: Options, observer: &mut dyn Observer) -> Result<Self> {
        let workspace = workspace_for(&options.host, &options.sandbox)?;
        let (mut config, notices) = trust::settings(&options.host, &workspace, &options.sandbox)?;
        config.notices.iter().chain(&notices).for_each(|notice| observer.notice(notice));
        options.model = with_environment(options.model, &options.host)?;

        let is_copy = matches!(options.work_area, WorkAreaChoice::Copy(_));
        let mode = &mut config.permissions.mode;
        match *mode {
            // AUTOHAND_YES and a run on a copy replace only the default mode.
            Mode::Interactive if options.host.is_on("AUTOHAND_YES") || is_copy => *mode = Mode::AcceptEdits,
            // If the project disables auto mode, the run fails later instead: falling back to `interactive`
            // would bring back the broad allow rules that auto mode ignores.
            Mode::Auto if config.disable_auto_mode.is_some() && options.mode.is_none() => {
                observer.notice("auto mode is switched off by disableAutoMode, so the mode is interactive");
                *mode = Mode::Interactive;
            }
            _ => {}
        }
        // Tells scripts that an agent runs them.
        options.host.env.insert("AUTOHAND_CODE".into(), "1".into());
        config.sandbox.env.entry("AUTOHAND_CODE".into()).or_insert("1".into());
        Ok(Self { secrets: config.secrets(&options.host), options, workspace, config })
    }

    /// The mode to start in.
    pub fn mode(&self) -> Mode {
        self.options.mode.unwrap_or(self.config.permissions.mode)
    }

    pub fn run_timeout(&self) -> Duration {
        seconds(self.options.run_timeout.unwrap_or(self.config.agent.run_timeout))
    }

    pub fn tool_timeout(&self) -> Duration {
        seconds(self.options.tool_timeout.unwrap_or(self.config.agent.tool_timeout))
    }

    /// For the session's first jail. Each later one is derived from the one before it.
    pub fn jail(&self) -> Result<JailSpec> {
        let Self { options, config, workspace, secrets } = self;
        let read_only = self.mode().is_read_only().then_some(Narrowing::ReadOnly);
        let results =
            options.results.iter().map(|file| Narrowing::DenyWrite(file.clone(), "a result of the run"));
        let spec = config
            .jail(options.host.clone(), workspace.clone(), &options.sandbox)?
            .widen(options.no_sandbox.then_some(Widening::Unconfined))?
            .narrow(read_only.into_iter().chain(results).chain([Narrowing::Withhold(secrets.values())]))?;
        refuse_if_forbidden(self.mode(), &spec).map(|()| spec)
    }

    pub fn permissions(&self, jail: &JailSpec) -> Permissions {
        let Self { options: Options { host, .. }, config, .. } = self;
        let anchors = Anchors::new(&jail.workspace().root, &self.workspace.root, host);
        let mut permissions = Permissions::new(&config.permissions, self.mode(), anchors);
        if !jail.grants().may_ask_to_leave {
            permissions = permissions.never_leaving();
        }
        if config.auto_mode.classify_all_shell {
            permissions = permissions.classifying_all_shell();
        }
        permissions
    }

    /// `None` unless `mode` is auto. `agent` is the endpoint of the agent's own model.
    pub(super) fn classifier(&self, mode: Mode, agent: &Endpoint, stop: &Stop) -> Result<Option<Classifier>> {
        let Self { options, config, .. } = self;
        let agent = ModelChoice {
            provider: Some(agent.name.clone()),
            model: Some(agent.model.clone()),
            ..ModelChoice::default()
        };
        let start =
            || Classifier::new(&options.host, config, options.sandbox.config.as_deref(), &agent, stop);
        (mode == Mode::Auto).then(start).transpose()
    }
}

pub(super) fn refuse_if_forbidden(mode: Mode, spec: &JailSpec) -> Result<()> {
    let is_allowed = mode != Mode::Unrestricted || spec.is_permitted(ManagedPolicy::allows_bypass);
    ensure!(
        is_allowed,
        "{} does not allow --bypass-permissions; --yes runs all that the sandbox confines",
        managed_source()
    );
    Ok(())
}

/// Uses `workspace.defaultRoot` if the current folder is neither in a repository nor below that root.
pub fn workspace_for(host: &Host, flags: &SandboxFlags) -> Result<Workspace> {
    let here = Workspace::resolve(flags, host);
    if flags.path.is_some() || here.as_ref().is_ok_and(|here| here.root.join(".git").exists()) {
        return here;
    }
    // `Settings::load` reports a broken config later, so that a refused workspace is reported first.
    let user = config::load(host, flags.config.as_deref()).ok();
    let Some(written) = user.and_then(|user| user.workspace.default_root) else { return here };
    let default = host.home.join(host.expand(&written)).canonicalize();
    let default = default.with_context(|| format!("cannot use workspace.defaultRoot {written}"));
    match (here, default) {
        (Ok(here), Ok(default)) if here.root.starts_with(&default) => Ok(here),
        (Ok(here), Err(_)) => Ok(here),
        (_, default) => Workspace::resolve(&SandboxFlags { path: Some(default?), ..flags.clone() }, host),
    }
}

pub fn with_environment(choice: ModelChoice, host: &Host) -> Result<ModelChoice> {
    let level =
        host.text("AUTOHAND_THINKING_LEVEL").map(|level| Thinking::from_str(&level, true)).transpose();
    Ok(ModelChoice {
        // AUTOHAND_MODEL is meant for AUTOHAND_PROVIDER, so it does not apply to a provider given by flag.
        model: choice.model.or(host.text("AUTOHAND_MODEL").filter(|_| choice.provider.is_none())),
        provider: choice.provider.or(host.text("AUTOHAND_PROVIDER")),
        thinking: choice
            .thinking
            .or(level.ok().context("AUTOHAND_THINKING_LEVEL must be none, normal or extended")?),
        ..choice
    })
}

fn seconds(count: NonZeroU32) -> Duration {
    Duration::from_secs(count.get().into())
}
