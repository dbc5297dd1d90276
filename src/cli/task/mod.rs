//! `autohand TASK`: one task, with nobody to ask.

mod args;

use std::io::Write;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Context as _;
use tokio::runtime::Runtime;

use self::args::SystemPrompt;
pub use self::args::TaskArgs;
use super::BAD_USAGE;
use crate::agent::{self, Agent, Event, Observer};
use crate::broker::{Broker, NoJail, Setup, Workspace};
use crate::config::{Config, Secrets};
use crate::host::Host;
use crate::permissions::{Anchors, Mode, Permissions};
use crate::provider::{self, Client, LOCAL_SERVER, Message};
use crate::shell::Excluded;
use crate::stop::{Stop, Stopped};
use crate::tools::{Context, Toolbox};
use crate::trust;
use crate::ui::{JsonLines, Output, Plain};

const RUN_FAILED: u8 = 1;

/// Returns the exit code.
pub fn run(args: &TaskArgs, host: &Host) -> u8 {
    let mut output: Box<dyn Output> =
        if args.json { Box::<JsonLines>::default() } else { Box::<Plain>::default() };
    let (result, failure_code, secrets) = match Session::prepare(args, host, output.as_mut()) {
        Ok((session, work)) => {
            (session.run(work, output.as_mut()), RUN_FAILED, session.close(output.as_mut()))
        }
        Err(error) if error.is::<NoJail>() => (Err(error), RUN_FAILED, Secrets::default()),
        Err(error) => (Err(error), BAD_USAGE, Secrets::default()),
    };

    let exit_code = match result.as_ref().map_err(anyhow::Error::downcast_ref) {
        Ok(_) => 0,
        Err(Some(Stopped::Signal(number))) => 128 + *number as u8,
        Err(Some(Stopped::OutOfTime(_))) => RUN_FAILED,
        Err(None) => failure_code,
    };
    let error = result.as_ref().err().map(|error| secrets.redact(&format!("{error:#}")));
    output.observe(&Event::Finish { exit_code, answer: result.as_deref().ok(), error: error.as_deref() });
    match output.failure() {
        Some(error) => {
            _ = writeln!(std::io::stderr(), "autohand: cannot write to stdout: {error}");
            exit_code.max(RUN_FAILED)
        }
        None => exit_code,
    }
}

/// What lasts for the whole run.
struct Session<'a> {
    args: &'a TaskArgs,
    host: &'a Host,
    config: Config,
    workspace: Workspace,
    mode: Mode,
    secrets: Secrets,
    stop: Stop,
    runtime: Runtime,
    broker: Broker,
}

/// What the agent consumes.
struct Work {
    task: String,
    prompt: SystemPrompt,
    client: Client,
    permissions: Permissions,
    excluded: Excluded,
}

impl<'a> Session<'a> {
    /// Checks all input before the jail starts, and starts the jail before the model hears anything.
    fn prepare(
        args: &'a TaskArgs,
        host: &'a Host,
        output: &mut dyn Observer,
    ) -> anyhow::Result<(Self, Work)> {
        let workspace = Workspace::resolve(&args.sandbox, host)?;
        let (config, notices) = trust::settings(host, &workspace, &args.sandbox)?;
        config.notices.iter().chain(&notices).for_each(|notice| output.notice(notice));
        let mode = args.mode().unwrap_or(config.permissions.mode);
        let anchors = Anchors {
            workspace: workspace.root.clone(),
            home: host.home.canonicalize().unwrap_or_else(|_| host.home.clone()),
        };
        let permissions = Permissions::new(&config.permissions, mode, anchors)?;
        let permissions =
            if config.sandbox.allow_unsandboxed_commands { permissions } else { permissions.never_leaving() };
        let excluded = Excluded::new(&config.sandbox.excluded_commands)?;
        let prompt = args.read_system_prompt(host)?;
        // Until here Ctrl-C simply ends the process, also while it waits for stdin.
        let task = args.read_task()?;

        let stop = Stop::install(seconds(args.timeout.unwrap_or(config.agent.run_timeout)))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.context("cannot start the network runtime")?;
        let choosing = provider::choose(host, &config, args.provider, args.model.as_deref(), LOCAL_SERVER);
        let choice = runtime.block_on(stop.guard(choosing))??;
        choice.notices.iter().for_each(|notice| output.notice(notice));
        let client = Client::new(choice.endpoint, &config.network, args.temperature)?;

        let secrets = config.secrets(host);
        let broker = Broker::start(Setup {
            host: host.clone(),
            workspace: workspace.clone(),
            flags: args.sandbox.clone(),
            settings: config.sandbox.clone(),
            config_file: config.file.clone(),
            read_only: mode == Mode::Restricted,
            unconfined: args.no_sandbox || !config.sandbox.enabled,
            secrets: secrets.values(),
            ask: None,
        });
        // Ctrl-C also reaches a jail that is still starting, and is then the real cause of its failure.
        stop.check()?;
        let broker = broker?;
        let permissions =
            if broker.backend().is_some() { permissions } else { permissions.without_jail()? };

        let session = Self { args, host, config, workspace, mode, secrets, stop, runtime, broker };
        Ok((session, Work { task, prompt, client, permissions, excluded }))
    }

    fn run(&self, work: Work, output: &mut dyn Observer) -> anyhow::Result<String> {
        let Self { args, config, .. } = self;
        let endpoint = work.client.endpoint();
        output.observe(&Event::Start {
            provider: endpoint.kind.name(),
            address: &endpoint.origin(),
            model: &endpoint.model,
            workspace: &self.workspace.root.to_string_lossy(),
            mode: &self.mode.to_string(),
            sandbox: &self.broker.summary(),
        });
        self.broker.take_notices().iter().for_each(|notice| output.notice(notice));

        let context = Context {
            broker: &self.broker,
            workspace: &self.workspace,
            stop: &self.stop,
            time_limit: seconds(args.tool_timeout.unwrap_or(config.agent.tool_timeout)),
        };
        let prompt = self.secrets.redact(&self.system_prompt(work.prompt, context, output)?);
        let mut agent = Agent {
            runtime: &self.runtime,
            client: work.client,
            toolbox: Toolbox::new(context, work.permissions, work.excluded, self.secrets.clone()),
            stop: &self.stop,
            secrets: &self.secrets,
            max_iterations: args.max_iterations.unwrap_or(config.agent.max_iterations).get(),
            conversation: vec![Message::System(prompt)],
        };
        let answer = agent.run(work.task, output)?;
        if answer.trim().is_empty() {
            output.notice("the model finished without an answer");
        }
        Ok(answer)
    }

    fn system_prompt(
        &self,
        choice: SystemPrompt,
        context: Context<'_>,
        output: &mut dyn Observer,
    ) -> anyhow::Result<String> {
        let appended = match choice {
            SystemPrompt::Replace(prompt) => return Ok(prompt),
            SystemPrompt::Default(appended) => appended.map(|text| format!("\n\n{text}")).unwrap_or_default(),
        };
        let excluded = &self.config.sandbox.excluded_commands;
        let own = agent::system_prompt(&self.workspace, self.mode, &self.broker.summary(), excluded);
        let instructions = agent::gather_instructions(self.host, context, output)?;
        Ok([own, instructions, appended].concat())
    }

    /// Ends the jail. The secrets outlive it, for the last words of the run.
    fn close(self, output: &mut dyn Observer) -> Secrets {
        self.broker.close().iter().for_each(|notice| output.notice(notice));
        // A name lookup that hangs must not keep the process alive.
        self.runtime.shutdown_background();
        self.secrets
    }
}

fn seconds(count: NonZeroU32) -> Duration {
    Duration::from_secs(count.get().into())
}
