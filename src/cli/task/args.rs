//! The agent's flags, and the text that they stand for.

use std::io::{self, IsTerminal, Read};
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::broker::settings::SandboxFlags;
use crate::host::Host;
use crate::permissions::Mode;
use crate::provider::Kind;
use crate::tools::worker;

const MAX_TASK_BYTES: u64 = 1 << 20;

#[derive(Debug, clap::Args)]
pub struct TaskArgs {
    /// What to do [default: what is piped to stdin]
    #[arg(conflicts_with = "prompt")]
    task: Option<String>,
    /// The task, given as a flag
    #[arg(short, long, value_name = "TASK", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Print one JSON event a line, instead of the answer and progress
    #[arg(long)]
    pub(super) json: bool,

    /// openrouter, openai, llmgateway, llamacpp or mlx
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    pub(super) provider: Option<Kind>,
    /// The model's name at that provider
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    pub(super) model: Option<String>,
    /// From 0 to 2 [default: the provider's]
    #[arg(long, value_name = "NUMBER", value_parser = temperature, help_heading = "Model")]
    pub(super) temperature: Option<f64>,
    /// Replace the system prompt and AGENTS.md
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
    pub(super) max_iterations: Option<NonZeroU32>,
    /// The longest that one tool call may take [default: 900]
    #[arg(long, value_name = "SECONDS", help_heading = "Limits")]
    pub(super) tool_timeout: Option<NonZeroU32>,
    /// The longest that the run may take [default: 7200]
    #[arg(long, value_name = "SECONDS", help_heading = "Limits")]
    pub(super) timeout: Option<NonZeroU32>,

    /// Run the tools with no jail, able to do all that you can
    #[arg(long, help_heading = "Sandbox")]
    pub(super) no_sandbox: bool,
    #[command(flatten)]
    pub(super) sandbox: SandboxFlags,
}

pub enum SystemPrompt {
    Replace(String),
    /// With this at its end.
    Default(Option<String>),
}

impl TaskArgs {
    pub(super) fn mode(&self) -> Option<Mode> {
        let shorthands = [
            (self.bypass_permissions, Mode::Unrestricted),
            (self.restricted, Mode::Restricted),
            // Last, since scripts pass it beside the others.
            (self.yes, Mode::AcceptEdits),
        ];
        self.permission_mode.or(shorthands.into_iter().find_map(|(given, mode)| given.then_some(mode)))
    }

    pub(super) fn read_task(&self) -> anyhow::Result<String> {
        let task = match self.task.as_ref().or(self.prompt.as_ref()) {
            Some(task) => task.clone(),
            None if io::stdin().is_terminal() => String::new(),
            None => {
                let mut bytes = Vec::new();
                io::stdin().take(MAX_TASK_BYTES + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
                ensure!(bytes.len() as u64 <= MAX_TASK_BYTES, "the task on stdin is larger than 1 MiB");
                String::from_utf8(bytes).ok().context("the task on stdin is not UTF-8 text")?
            }
        };
        let task = task.trim_start_matches('\u{feff}').trim();
        ensure!(
            !task.is_empty(),
            "no task was given; try: autohand --yes \"run the tests\", or autohand --help"
        );
        Ok(task.into())
    }

    pub(super) fn read_system_prompt(&self, host: &Host) -> anyhow::Result<SystemPrompt> {
        let read =
            |value: &Option<String>| value.as_deref().map(|value| text_or_file(value, host)).transpose();
        Ok(match read(&self.sys_prompt)? {
            Some(prompt) => SystemPrompt::Replace(prompt),
            None => SystemPrompt::Default(read(&self.append_sys_prompt)?),
        })
    }
}

fn temperature(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| (0.0..=2.0).contains(value)).ok_or("it must be a number from 0 to 2")
}

fn text_or_file(value: &str, host: &Host) -> anyhow::Result<String> {
    let starts_like_path = ["./", "../", "/", "~/"].iter().any(|start| value.starts_with(start));
    let ends_like_path = [".txt", ".md", ".prompt"].iter().any(|end| value.ends_with(end));
    // "Follow STYLE.md" is a sentence, unless there is a file of that name.
    let is_name = !value.contains(char::is_whitespace) || Path::new(value).is_file();
    if !(starts_like_path || (is_name && (ends_like_path || value.contains('/')))) {
        return Ok(value.into());
    }
    let path = value.strip_prefix("~/").map_or_else(|| value.into(), |rest| host.home.join(rest));
    worker::read_whole(&path).with_context(|| format!("cannot read the system prompt in {}", path.display()))
}
