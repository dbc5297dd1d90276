//! What a person does to a session between its tasks.

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::{ConversationChoice, Session, SessionGrant, Settings, store};
use crate::agent::SessionEntry;
use crate::broker::{Broker, JailSpec, Place};
use crate::config::PermissionRule;
use crate::protocol::{Detail, Event, JobView, Observer, Outcome, ToolError};
use crate::tools::RunningCommand;
use crate::undo::checkpoint;

impl Session {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn broker(&self) -> &Broker {
        &self.jail.broker
    }

    /// The user's own words, oldest first.
    pub fn requests(&self) -> &[String] {
        self.agent.conversation.requests()
    }

    /// Someone else's skill that has narrowed the session.
    pub fn wary_of(&self) -> Option<&str> {
        self.toolbox.authorizer.wary_of()
    }

    /// With those that were approved for always.
    pub fn rules(&self) -> &[PermissionRule] {
        self.toolbox.authorizer.permissions().rules()
    }

    pub fn jobs(&self) -> Vec<JobView> {
        self.toolbox.jobs.views()
    }

    /// The observer also gets running commands' output, and what a write would replace.
    pub fn show_details(&mut self) {
        (self.toolbox.streams_output, self.toolbox.previews_writes) = (true, true);
    }

    /// Starts a wider jail, which ends background jobs. If that fails, the jail is as narrow as before.
    pub fn widen(&mut self, grant: &SessionGrant, observer: &mut dyn Observer) -> Result<()> {
        ensure!(self.jail.broker.backend().is_some(), "there is no sandbox to widen");
        let narrow = self.spec_in(self.mode())?;
        let wide = grant.added_to(&narrow)?;
        let widened = self.replace_jail(&wide, observer).and_then(|()| match grant {
            SessionGrant::WriteFolder(path) | SessionGrant::WriteFile(path) => {
                self.work_area.cover(path, self.jail.broker.spec())
            }
            _ => Ok(()),
        });
        widened.or_else(|error| self.replace_jail(&narrow, observer).and(Err(error)))
    }

    fn replace_jail(&mut self, spec: &JailSpec, observer: &mut dyn Observer) -> Result<()> {
        self.end_jail(observer);
        self.jail.restart(spec, observer)?;
        (self.jail_is_read_only, self.prompt_is_stale) = (Some(self.mode().is_read_only()), true);
        self.announce(observer);
        Ok(())
    }

    /// Runs the user's own command line in the jail. No rule is asked, and the model hears nothing.
    pub fn run_line(&mut self, line: &str, observer: &mut dyn Observer) -> Result<Outcome> {
        self.require_jail()?;
        let (context, secrets) = (self.jail.context(), &self.settings.secrets);
        let mut show = |lines: &str| {
            if !lines.is_empty() {
                observer.observe(Event::ToolOutput { id: String::new(), text: secrets.redact(lines) });
            }
        };
        let running = RunningCommand::start(context.broker, line, context.workspace.cwd.clone(), Place::Jail);
        let running = running.map_err(ToolError::into_error)?;
        let request = running.request;
        let mut outcome = running.finish(context, None, &mut show).map_err(ToolError::into_error)?;
        outcome.add_report(context.broker.settle(request, &outcome.output));
        observer
            .observe(Event::Detail(Detail::Settled { denials: outcome.denials.clone(), jobs: self.jobs() }));
        Ok(Outcome { output: secrets.redact(&outcome.output), ..outcome })
    }

    /// Returns what the job had printed.
    pub fn stop_job(&mut self, id: u32) -> Result<String> {
        let outcome = self.toolbox.jobs.stop(id).map_err(ToolError::into_error)?;
        Ok(self.settings.secrets.redact(&outcome.output))
    }

    /// Does `work`, in which this one call needs neither the classifier nor a question.
    pub fn pardoning<T>(&mut self, tool: String, arguments: Value, work: impl FnOnce(&mut Self) -> T) -> T {
        self.toolbox.authorizer.pardon = Some((tool, arguments));
        let result = work(self);
        self.toolbox.authorizer.pardon = None;
        result
    }

    /// A new conversation under a new id, in the same jail, mode and model.
    pub fn start_over(&mut self, observer: &mut dyn Observer) -> Result<()> {
        let Settings { options, workspace, secrets, .. } = &mut self.settings;
        if !matches!(options.history, ConversationChoice::Unsaved) {
            options.history = ConversationChoice::New;
        }
        options.name = None;
        (self.id, self.agent.conversation) = store::open(options, &workspace.root, secrets, observer)?;
        self.toolbox.hooks.session.clone_from(&self.id);
        self.toolbox.authorizer.forget_approvals();
        self.prompt_is_stale = true;
        Ok(())
    }

    pub fn with_history<T>(&self, work: impl FnOnce(&checkpoint::History) -> Result<T>) -> Result<T> {
        self.work_area.with_history(work).context("a run on a copy takes no checkpoints")?
    }

    /// Takes this one of the [`Self::requests`] and all after it out of the conversation, unless a
    /// summary has replaced it. Says whether it did.
    pub fn forget_from(&mut self, task: usize) -> Result<bool> {
        let can = self.agent.conversation.can_rewind_to(task);
        if can {
            self.agent.conversation.record(SessionEntry::Rewind { task })?;
        }
        Ok(can)
    }
}
