//! `--verify`: autohand itself runs the check, where nothing of the model's runs and none of its caches is.

use anyhow::Result;

use super::Session;
use crate::agent::SessionEntry;
use crate::broker::{Narrowing, Owner, store};
use crate::config::HookEvent;
use crate::protocol::{CheckRun, Event, Observer, Outcome, Status, ToolError};
use crate::tools::{RunningCommand, ToolContext};
use crate::undo::work_area::remove_tree;

#[derive(Clone)]
pub struct Check {
    pub command: String,
    /// How often a failure goes back to the model.
    pub retries: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("the check has not passed (--verify; it was run {0} times)")]
pub struct Unverified(u32);

impl Session {
    pub(super) fn tell_of_check(&mut self) -> Result<()> {
        let Some(Check { command, .. }) = &self.settings.options.check else { return Ok(()) };
        let text = format!(
            "when you have answered, your background jobs end, and this check is run in a fresh sandbox. It must pass, by \
             honest means: {command}"
        );
        self.agent.conversation.record(SessionEntry::Note { text })
    }

    /// If it says no, the model has been told why. `attempt` counts from 1.
    pub(super) fn passes_check(&mut self, attempt: u32, observer: &mut dyn Observer) -> Result<bool> {
        let Some(Check { command, retries }) = self.settings.options.check.clone() else { return Ok(true) };
        self.work_area.await_checkpoint(&self.jail.stop, observer)?;
        let spec = self.jail.broker.spec().clone();
        self.end_jail(observer);
        let outcome = self.run_check(&command, observer);
        // For the model's next try, or for the hooks.
        self.restart_jail(&spec, observer)?;
        let outcome = outcome?;

        let (passed, output) =
            (outcome.status == Status::Ok, self.settings.secrets.redact(&outcome.for_the_model()));
        observer.observe(Event::Check(CheckRun {
            command: command.clone(),
            attempt,
            passed,
            exit_code: outcome.exit_code,
            output: output.clone(),
        }));
        if passed {
            return Ok(true);
        } else if attempt > retries {
            return Err(Unverified(attempt).into());
        }
        self.start_servers(observer)?;
        let seen = match spec.origin().is_some_and(|origin| origin.is_copied) {
            true => " It sees only what a patch holds of your work, and so nothing that git ignores.",
            false => "",
        };
        let text = format!(
            "the check has failed, so the task is not done. Mend the cause.{seen}\n$ {command}\n{output}"
        );
        self.agent.conversation.record(SessionEntry::Note { text }).map(|()| false)
    }

    /// A hook may run the model's scripts, which must not change what has passed.
    pub(super) fn keep_as_checked(&mut self, observer: &mut dyn Observer) -> Result<()> {
        let is_checked = self.settings.options.check.is_some() && self.jail.broker.backend().is_some();
        if is_checked && self.toolbox.hooks.has_jailed(HookEvent::OnComplete) {
            self.jail.restart(&self.jail.broker.spec().narrow([Narrowing::ReadOnly])?, observer)?;
        }
        Ok(())
    }

    fn run_check(&mut self, command: &str, observer: &mut dyn Observer) -> Result<Outcome> {
        let (jail, spec) = (&self.jail, self.jail.broker.spec().narrow([Narrowing::For(Owner::Check)])?);
        self.work_area.with_result(&spec, &jail.stop, observer, || {
            let broker = jail.broker.start_beside(spec.clone())?;
            let run = || {
                let (context, cwd) =
                    (ToolContext { broker: &broker, ..jail.context() }, spec.workspace().cwd.clone());
                let mut outcome = RunningCommand::run_and_settle(context, command, cwd, &mut |_| {})?;
                outcome.ending.take().map_or(Ok(outcome), |error| Err(ToolError::Fatal(error)))
            };
            let (outcome, notices) = (run(), broker.close());
            // Go makes its folders read-only.
            let _ = broker.run_folder().map(|folder| remove_tree(&store::check_cache(&folder)));
            let mut outcome = outcome.map_err(ToolError::into_error)?;
            outcome.notices.extend(notices);
            Ok(outcome)
        })
    }
}
