//! What the model can do. Every call is parsed, approved, routed and run here, in that order.

mod call;
mod capture;
mod command;
mod files;
mod jobs;
mod name;
mod specs;
pub mod worker;

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use serde::Serialize;

use self::call::{Call, Operation, Run};
use self::command::Running;
pub use self::files::Files;
use self::jobs::Jobs;
pub use self::name::Tool;
use crate::broker::explain::Ruling;
use crate::broker::{Broker, Place, Settled, Workspace};
use crate::config::Secrets;
use crate::permissions::{Action, Decision, Permissions, Reach};
use crate::provider::ToolSpec;
use crate::shell::{Excluded, MAX_LINE_BYTES, Route};
use crate::stop::{Stop, Stopped};

const NO_WORKAROUNDS: &str = "do not try to work around a denial. Only the user can allow it: go on without it if you can, and name the grant in your answer";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// The call was malformed, or it ran and did not succeed.
    Failed,
    Denied,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Status,
    pub output: String,
    /// What the sandbox has to say of the call, to the user and to the model.
    pub notices: Vec<String>,
    /// Those of the notices that are denials.
    pub denials: Vec<Ruling>,
}

impl Outcome {
    pub fn new(status: Status, output: impl Into<String>) -> Self {
        Self { status, output: output.into(), notices: Vec::new(), denials: Vec::new() }
    }

    pub fn for_the_model(self) -> String {
        let warning = self.denials.first().map(|_| NO_WORKAROUNDS);
        let notices = self.notices.iter().map(String::as_str).chain(warning);
        notices.fold(self.output, |text, notice| format!("{text}\n[sandbox: {notice}]"))
    }
}

#[derive(Debug)]
pub enum Problem {
    /// The model is told, and the run goes on.
    Failed(String),
    Denied(String),
    /// The run cannot go on.
    Fatal(anyhow::Error),
}

impl From<Stopped> for Problem {
    fn from(stopped: Stopped) -> Self {
        Self::Fatal(stopped.into())
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(format!("cannot set the call up: {error}"))
    }
}

impl From<autohand_sandbox::Error> for Problem {
    fn from(error: autohand_sandbox::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<anyhow::Error> for Problem {
    /// A jail that has ended is replaced at the next request. If that fails too, nothing can run.
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(autohand_sandbox::Error::Spawn(_) | autohand_sandbox::Error::Ended(_)) => {
                Self::Failed(format!("{error:#}"))
            }
            _ => Self::Fatal(error),
        }
    }
}

/// What every tool needs to reach the jail.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub broker: &'a Broker,
    pub workspace: &'a Workspace,
    pub stop: &'a Stop,
    /// The longest that a call may take.
    pub time_limit: Duration,
}

pub struct Toolbox<'a> {
    context: Context<'a>,
    permissions: Permissions,
    excluded: Excluded,
    secrets: Secrets,
    jobs: Jobs,
}

impl<'a> Toolbox<'a> {
    pub fn new(context: Context<'a>, permissions: Permissions, excluded: Excluded, secrets: Secrets) -> Self {
        Self { context, permissions, excluded, secrets, jobs: Jobs::default() }
    }

    pub fn specs(&self) -> Vec<ToolSpec> {
        self.permissions.tools().iter().map(|tool| tool.spec()).collect()
    }

    /// An error ends the run. Whatever the model can act on is an outcome.
    pub fn call(&mut self, name: &str, arguments: &str) -> anyhow::Result<Outcome> {
        self.context.stop.check()?;
        let root = &self.context.workspace.root;
        if !root.is_dir() {
            return Err(anyhow!("the workspace {} is gone", root.display()));
        }
        let result =
            Call::parse(name, arguments).map_err(Problem::Failed).and_then(|call| self.perform(call));
        let mut outcome = match result {
            Ok(outcome) => outcome,
            Err(Problem::Failed(reason)) => Outcome::new(Status::Failed, format!("Error: {reason}")),
            Err(Problem::Denied(reason)) => Outcome::new(Status::Denied, format!("Denied: {reason}.")),
            Err(Problem::Fatal(error)) => return Err(error),
        };
        let Settled { notices, denials } = self.context.broker.settle(&outcome.output);
        outcome.notices.extend(notices.into_iter().chain(denials.iter().map(Ruling::to_string)));
        outcome.denials = denials;
        outcome.output = self.secrets.redact(&outcome.output);
        Ok(outcome)
    }

    fn perform(&mut self, call: Call) -> Result<Outcome, Problem> {
        match call {
            Call::Run(run) => self.run_command(&run),
            Call::JobOutput(job) => {
                self.approve(Action::Job(Tool::JobOutput))?;
                self.jobs.output(job.id)
            }
            Call::JobStop(job) => {
                self.approve(Action::Job(Tool::JobStop))?;
                self.jobs.stop(job.id)
            }
            Call::File { tool, path, operation } => self.use_file(tool, &path, operation),
        }
    }

    fn approve(&self, action: Action<'_>) -> Result<(), Problem> {
        match self.permissions.decide(action) {
            Decision::Allow => Ok(()),
            Decision::Ask(remedy) => Err(Problem::Denied(format!(
                "this needs a person's approval, and this run cannot ask: {remedy}"
            ))),
            Decision::Deny(reason) => Err(Problem::Denied(reason)),
        }
    }

    fn use_file(&self, tool: Tool, path: &Path, operation: Operation) -> Result<Outcome, Problem> {
        let files = Files(self.context);
        let named = without_dots(&self.context.workspace.cwd.join(path));
        let resolved =
            if self.permissions.has_path_rules(tool) { files.resolve(path)? } else { named.clone() };
        self.approve(Action::File { tool, named: &named, resolved: &resolved })?;
        let written = tool.edits().then_some(resolved.as_path());
        let answer = files.request(path, operation, self.permissions.withheld_from(tool), written)?;
        Ok(Outcome::new(Status::Ok, answer))
    }

    fn run_command(&mut self, run: &Run) -> Result<Outcome, Problem> {
        let line = run.command.as_str();
        if line.trim().is_empty() || line.contains('\0') || line.len() > MAX_LINE_BYTES {
            return Err(Problem::Failed("`command` must be a line of text, shorter than 128 KiB".into()));
        }
        let route = self.excluded.route(line, |name| self.context.broker.trusted_program(name));
        let reach = match route {
            Route::Outside(_) => Reach::Excluded,
            _ if run.outside => Reach::AskedToLeave,
            _ => Reach::Inside,
        };
        self.approve(Action::Command { line, reach })?;

        let directory = match &run.directory {
            Some(directory) => Files(self.context).resolve_folder(directory)?,
            None => self.context.workspace.cwd.clone(),
        };
        let (place, line, notice) = match &route {
            Route::Jail => (Place::Jail, line, None),
            Route::KeptInside(reason) => (
                Place::Jail,
                line,
                Some(format!("this line ran inside despite excludedCommands, because {reason}")),
            ),
            Route::Outside(_) if !directory.starts_with(&self.context.workspace.root) => {
                return Err(Problem::Denied("an excluded command must start in the workspace".into()));
            }
            Route::Outside(rebuilt) => (
                Place::Outside,
                rebuilt.as_str(),
                Some("this line ran outside, as excludedCommands says".into()),
            ),
        };

        let timeout = run.timeout.map(|seconds| Duration::from_secs(seconds.get()));
        let start = || Running::start(self.context.broker, line, directory, place);
        let mut outcome = if run.background {
            self.jobs.add(start, timeout)?
        } else {
            start()?.finish(self.context, timeout)?
        };
        outcome.notices.extend(notice);
        Ok(outcome)
    }
}

/// Removes `.` and `..` by the text alone.
pub fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
        plain
    })
}
