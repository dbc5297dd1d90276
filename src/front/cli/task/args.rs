//! The agent's flags, and the text that they stand for.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::work_area_flags::WorkAreaFlags;
use crate::base::host::Host;
use crate::broker::settings::SandboxFlags;
use crate::config::{Mode, Thinking};
use crate::front::cli::sessions;
use crate::provider::ModelChoice;
use crate::session::{Check, ConversationChoice, Options, SystemPrompt};
use crate::toolbox::AnswerSchema;
use crate::tools::worker;

#[derive(Debug, clap::Args)]
pub struct TaskArgs {
    /// What to do [default: what is piped to stdin; on a terminal, an interactive session]
    #[arg(conflicts_with = "prompt")]
    task: Option<String>,
    /// The task, given as a flag
    #[arg(short, long, value_name = "TASK", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Print one JSON event a line, instead of the answer and progress
    #[arg(long)]
    pub(super) json: bool,
    /// Wait for stdin however long it is silent, and add it to the task
    #[arg(long)]
    pub(super) stdin: bool,
    /// Describe each step on stderr
    #[arg(short, long)]
    debug: bool,

    /// Go on with this workspace's latest session
    #[arg(short, long, group = "history", help_heading = "Session")]
    r#continue: bool,
    /// Go on with the session that has this id or name; with none, choose from a list
    #[arg(short, long, value_name = "ID", group = "history", help_heading = "Session")]
    resume: Option<Option<String>>,
    /// Name the session
    #[arg(long, conflicts_with = "no_session", help_heading = "Session")]
    name: Option<String>,
    /// Do not save the session
    #[arg(long, group = "history", help_heading = "Session")]
    no_session: bool,

    /// openrouter, openai, anthropic, gemini, ollama or another that --setup names, or a profile
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    provider: Option<String>,
    /// The model's name at that provider
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    model: Option<String>,
    /// From 0 to 2 [default: the provider's]
    #[arg(long, value_name = "NUMBER", value_parser = temperature, help_heading = "Model")]
    temperature: Option<f64>,
    /// How much the model reasons [default: normal]
    #[arg(long, value_name = "LEVEL", ignore_case = true, help_heading = "Model")]
    thinking: Option<Thinking>,
    /// Replace the system prompt, AGENTS.md and memory
    #[arg(long, value_name = "TEXT|FILE", help_heading = "Model")]
    sys_prompt: Option<String>,
    /// Add to the system prompt
    #[arg(long, value_name = "TEXT|FILE", help_heading = "Model")]
    append_sys_prompt: Option<String>,

    /// What may run [default: interactive]
    #[arg(long, value_name = "MODE", group = "mode", ignore_case = true, help_heading = "Permissions")]
    permission_mode: Option<Mode>,
    /// Run everything that the sandbox confines (accept-edits)
    #[arg(short, long, help_heading = "Permissions")]
    yes: bool,
    /// Also run excludedCommands (unrestricted); the sandbox stays on
    #[arg(long, visible_alias = "unrestricted", group = "mode", help_heading = "Permissions")]
    bypass_permissions: bool,
    /// Make the workspace read-only (restricted)
    #[arg(long, group = "mode", help_heading = "Permissions")]
    restricted: bool,

    /// The most replies to ask the model for [default: 100]
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    max_iterations: Option<NonZeroU32>,
    /// The longest that one tool call may take [default: 900]
    #[arg(long, value_name = "SECONDS", help_heading = "Limits")]
    tool_timeout: Option<NonZeroU32>,
    /// The longest that the run may take [default: 7200]
    #[arg(long, value_name = "SECONDS", help_heading = "Limits")]
    timeout: Option<NonZeroU32>,

    /// Stop when the run has used this many tokens, in and out
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    token_budget: Option<NonZeroU64>,

    /// The task has succeeded only if this passes in a fresh jail. Exits with 3 if it never does
    #[arg(long, value_name = "COMMAND", value_parser = command_line, help_heading = "The result")]
    verify: Option<String>,
    /// How often a failed check goes back to the model
    #[arg(long, value_name = "COUNT", default_value_t = 3, requires = "verify", help_heading = "The result")]
    verify_retries: u32,
    /// The answer is one JSON value that fits this schema
    #[arg(long, value_name = "FILE", help_heading = "The result")]
    output_schema: Option<PathBuf>,
    /// Write a JSON record of the run
    #[arg(long, value_name = "FILE", help_heading = "The result")]
    pub(super) receipt: Option<PathBuf>,
    /// Write that record as Markdown, for a CI job's page
    #[arg(long, value_name = "FILE", help_heading = "The result")]
    pub(super) summary: Option<PathBuf>,

    /// Run the tools with no jail, able to do all that you can
    #[arg(long, help_heading = "Sandbox")]
    no_sandbox: bool,
    #[command(flatten)]
    pub sandbox: SandboxFlags,
    #[command(flatten)]
    pub work_area: WorkAreaFlags,
}

impl TaskArgs {
    fn mode(&self) -> Option<Mode> {
        let shorthands = [
            (self.bypass_permissions, Mode::Unrestricted),
            (self.restricted, Mode::Restricted),
            // Last, since scripts pass it beside the others.
            (self.yes, Mode::AcceptEdits),
        ];
        self.permission_mode.or(shorthands.into_iter().find_map(|(given, mode)| given.then_some(mode)))
    }

    /// Whether nothing here asks for a single task.
    pub fn is_interactive(&self) -> bool {
        let wants_result = self.output_schema.is_some() || self.receipt.is_some() || self.summary.is_some();
        self.task().is_none() && !wants_result && !self.json && !self.stdin && !self.work_area.takes_stdout()
    }

    /// Whether what the model answers may be sent back to it.
    pub(super) fn checks_answer(&self) -> bool {
        self.verify.is_some() || self.output_schema.is_some()
    }

    pub(super) fn task(&self) -> Option<&str> {
        self.task.as_deref().or(self.prompt.as_deref())
    }

    pub fn options(&self, host: &Host) -> anyhow::Result<Options> {
        let default = Options::new(host.clone());
        let (provider, model) = (self.provider.clone(), self.model.clone());
        Ok(Options {
            sandbox: self.sandbox.clone(),
            work_area: self.work_area.choice(host),
            no_sandbox: self.no_sandbox,
            mode: self.mode(),
            model: ModelChoice { provider, model, temperature: self.temperature, thinking: self.thinking },
            prompt: self.read_system_prompt(host)?,
            max_iterations: self.max_iterations,
            tool_timeout: self.tool_timeout,
            run_timeout: self.timeout,
            token_budget: self.token_budget,
            check: self.verify.clone().map(|command| Check { command, retries: self.verify_retries }),
            answer_schema: self.output_schema.as_deref().map(|file| self.read_schema(file)).transpose()?,
            history: match &self.resume {
                Some(Some(wanted)) => ConversationChoice::Named(wanted.clone()),
                Some(None) => ConversationChoice::Named(sessions::pick(host, &self.sandbox)?),
                None if self.r#continue => ConversationChoice::Latest,
                None if self.no_session => ConversationChoice::Unsaved,
                None => ConversationChoice::New,
            },
            name: self.name.clone(),
            debug: self.debug || default.debug,
            ..default
        })
    }

    fn read_schema(&self, file: &Path) -> anyhow::Result<AnswerSchema> {
        anyhow::ensure!(
            !self.work_area.takes_stdout(),
            "--output-schema needs stdout for the answer; with --patch, add --output FILE"
        );
        worker::read_whole(file)
            .and_then(|text| AnswerSchema::parse(&text))
            .with_context(|| format!("cannot use --output-schema {}", file.display()))
    }

    fn read_system_prompt(&self, host: &Host) -> anyhow::Result<SystemPrompt> {
        let read =
            |value: &Option<String>| value.as_deref().map(|value| text_or_file(value, host)).transpose();
        Ok(match read(&self.sys_prompt)? {
            Some(prompt) => SystemPrompt::Replace(prompt),
            None => SystemPrompt::Default(read(&self.append_sys_prompt)?),
        })
    }
}

/// An empty one, as from a variable that is not set, would pass.
fn command_line(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty()).then(|| text.into()).ok_or("expected a command")
}

fn temperature(text: &str) -> Result<f64, &'static str> {
    crate::config::temperature(text.parse().unwrap_or(f64::NAN))
}

fn text_or_file(value: &str, host: &Host) -> anyhow::Result<String> {
    let starts_like_path = ["./", "../", "/", "~/"].iter().any(|start| value.starts_with(start));
    let ends_like_path = [".txt", ".md", ".prompt"].iter().any(|end| value.ends_with(end));
    // "Follow STYLE.md" is a sentence, unless there is a file of that name.
    let is_name = !value.contains(char::is_whitespace) || Path::new(value).is_file();
    if !(starts_like_path || (is_name && (ends_like_path || value.contains('/')))) {
        return Ok(value.into());
    }
    let path = host.expand(value);
    worker::read_whole(&path).with_context(|| format!("cannot read the system prompt in {}", path.display()))
}
