//! The call that runs a shell line, in the jail or outside it.

use std::time::Duration;

use super::permissions::{Action, Placement};
use super::{CallContext, Toolbox};
use crate::base::shell::{MAX_LINE_BYTES, NO_HOOKS, Route};
use crate::broker::Place;
use crate::protocol::{Outcome, ToolError};
use crate::tools::{Files, RunCommand, RunningCommand};

impl Toolbox {
    pub(super) fn run_command(
        &mut self,
        run: &RunCommand,
        call: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        let (line, context) = (run.command.as_str(), call.context);
        if line.trim().is_empty() || line.contains('\0') || line.len() > MAX_LINE_BYTES {
            return Err(ToolError::Failed("`command` must be a line of text, shorter than 128 KiB".into()));
        }
        let starts_in = context.workspace.cwd.join(run.directory.as_deref().unwrap_or(".".as_ref()));
        let resolved = self.skills.resolve_scripts(line, context.broker).map_err(ToolError::failed)?;
        let route = context
            .broker
            .spec()
            .grants()
            .excluded
            .route(line, &starts_in, |name| context.broker.trusted_program(name));
        let (placement, place, text, notice) = match &route {
            Route::Outside(rebuilt) => (
                Placement::Excluded,
                Place::Outside,
                rebuilt.as_str(),
                Some(match rebuilt.contains(NO_HOOKS) {
                    true => "outside, as excludedCommands says, and without git's hooks".into(),
                    false => "outside, as excludedCommands says".into(),
                }),
            ),
            _ if run.outside => {
                (Placement::AskedToLeave, Place::Outside, line, Some("outside, as the user allowed".into()))
            }
            Route::KeptInside(reason) => (
                Placement::Inside,
                Place::Jail,
                resolved.as_str(),
                Some(format!("inside despite excludedCommands, because {reason}")),
            ),
            Route::Jail => (Placement::Inside, Place::Jail, resolved.as_str(), None),
        };
        if run.terminal && place == Place::Outside {
            return Err(ToolError::Failed("a command outside the sandbox gets no terminal".into()));
        }
        self.approve(Action::Command { line, placement }, call).inspect_err(|problem| {
            if let (ToolError::Denied(reason), Place::Outside) = (problem, place) {
                context.broker.log_refusal(line, &context.workspace.cwd, reason);
            }
        })?;

        let directory = match &run.directory {
            Some(directory) => Files(context).resolve_folder(directory)?,
            None => context.workspace.cwd.clone(),
        };
        if place == Place::Outside && !directory.starts_with(&context.workspace.root) {
            return Err(ToolError::Denied(
                "a command outside the sandbox must start in the workspace".into(),
            ));
        }
        self.hooks.check_command(line, context, call.observer)?;

        let timeout = run.timeout.map(|seconds| Duration::from_secs(seconds.get()));
        let mut outcome = if run.terminal {
            self.jobs.add(|| RunningCommand::start_on_terminal(context.broker, text, directory), timeout)?
        } else if run.background {
            self.jobs.add(|| RunningCommand::start_job(context.broker, text, directory, place), timeout)?
        } else {
            RunningCommand::start(context.broker, text, directory, place)?.finish(
                context,
                timeout,
                &mut |lines| self.show(lines, call),
            )?
        };
        outcome.notices.extend(notice.map(|place| format!("this line ran {place}")));
        Ok(outcome)
    }
}
