//! The flags of a task.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::work_area_flags::WorkAreaFlags;
use crate::base::host::Host;
use crate::broker::settings::SandboxFlags;
use crate::front::cli::session_flags::SessionFlags;
use crate::front::cli::sessions;
use crate::session::{Check, ConversationChoice, Options};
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

    #[command(flatten)]
    session: SessionFlags,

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

    #[command(flatten)]
    pub sandbox: SandboxFlags,
    #[command(flatten)]
    pub work_area: WorkAreaFlags,
}

impl TaskArgs {
    /// Whether nothing here asks for a single task.
    pub fn is_interactive(&self) -> bool {
        let wants_result = self.output_schema.is_some() || self.receipt.is_some() || self.summary.is_some();
        self.task().is_none() && !wants_result && !self.json && !self.stdin && !self.work_area.takes_stdout()
    }

    pub(super) fn task(&self) -> Option<&str> {
        self.task.as_deref().or(self.prompt.as_deref())
    }

    pub fn options(&self, host: &Host) -> anyhow::Result<Options> {
        Ok(Options {
            work_area: self.work_area.choice(host),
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
            ..self.session.options(host, &self.sandbox)?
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
}

/// An empty one, as from a variable that is not set, would pass.
pub fn command_line(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty()).then(|| text.into()).ok_or("expected a command")
}
