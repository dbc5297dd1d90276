//! The flags that any session takes, whoever gives it its tasks.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::Path;

use anyhow::Context;

use crate::base::host::Host;
use crate::broker::settings::SandboxFlags;
use crate::config::{Mode, Thinking};
use crate::provider::ModelChoice;
use crate::session::{Options, SystemPrompt};
use crate::tools::worker;

#[derive(Debug, clap::Args)]
pub struct SessionFlags {
    /// Describe each step on stderr
    #[arg(short, long)]
    debug: bool,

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

    /// Run the tools with no jail, able to do all that you can
    #[arg(long, help_heading = "Sandbox")]
    no_sandbox: bool,
}

impl SessionFlags {
    pub fn options(&self, host: &Host, sandbox: &SandboxFlags) -> anyhow::Result<Options> {
        let default = Options::new(host.clone());
        let (provider, model) = (self.provider.clone(), self.model.clone());
        Ok(Options {
            sandbox: sandbox.clone(),
            no_sandbox: self.no_sandbox,
            mode: self.mode(),
            model: ModelChoice { provider, model, temperature: self.temperature, thinking: self.thinking },
            prompt: self.read_system_prompt(host)?,
            max_iterations: self.max_iterations,
            tool_timeout: self.tool_timeout,
            run_timeout: self.timeout,
            token_budget: self.token_budget,
            debug: self.debug || default.debug,
            ..default
        })
    }

    fn mode(&self) -> Option<Mode> {
        let shorthands = [
            (self.bypass_permissions, Mode::Unrestricted),
            (self.restricted, Mode::Restricted),
            // Last, since scripts pass it beside the others.
            (self.yes, Mode::AcceptEdits),
        ];
        self.permission_mode.or(shorthands.into_iter().find_map(|(given, mode)| given.then_some(mode)))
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
