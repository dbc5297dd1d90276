//! What a person does to a session between its tasks.

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::{ConversationChoice, Session, Settings, Widening, store};
use crate::agent::SessionEntry;
use crate::broker::explain::Ruling;
use crate::broker::{Broker, JailReport, Place, Setup};
use crate::config::PermissionRule;
use crate::protocol::{Event, JobView, Observer, Outcome, ToolError};
use crate::tools::RunningCommand;
use crate::undo::checkpoint;

impl Session {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn broker(&self) -> &Broker {
        &self.site.broker
    }

    /// The user's own words, oldest first.
    pub fn requests(&self) -> &[String] {
        self.agent.conversation.requests()
    }

    /// Someone else's skill that has narrowed the session.
    pub fn wary_of(&self) -> Option<&str> {
        self.agent.toolbox.gate.wary_of()
    }

    /// With those that were approved for always.
    pub fn rules(&self) -> &[PermissionRule] {
        self.agent.toolbox.gate.permissions().rules()
    }

    pub fn jobs(&self) -> Vec<JobView> {
        self.agent.toolbox.jobs.views()
    }

    /// The observer also gets running commands' output, and what a write would replace.
    pub fn show_details(&mut self) {
        (self.agent.toolbox.streams_output, self.agent.toolbox.previews_writes) = (true, true);
    }

    /// Starts a wider jail, which ends background jobs. If that fails, the jail is as narrow as before.
    pub fn widen(&mut self, widening: &Widening, observer: &mut dyn Observer) -> Result<()> {
        ensure!(self.site.broker.backend().is_some(), "there is no sandbox to widen");
        let narrow = Setup { read_only: self.mode().is_read_only(), ..self.site.broker.setup().clone() };
        let mut wide = narrow.clone();
        widening.apply(&mut wide)?;
        let widened = self.replace_jail(wide, observer).and_then(|()| match widening {
            Widening::WriteFolder(path) | Widening::WriteFile(path) => {
                self.work_area.cover(path, self.site.broker.setup())
            }
            _ => Ok(()),
        });
        widened.or_else(|error| self.replace_jail(narrow, observer).and(Err(error)))
    }

    fn replace_jail(&mut self, setup: Setup, observer: &mut dyn Observer) -> Result<()> {
        self.end_jail(observer);
        self.site.restart(setup, observer)?;
        (self.jail_is_read_only, self.prompt_is_stale) = (Some(self.mode().is_read_only()), true);
        self.announce(observer);
        Ok(())
    }

    /// Runs the user's own command line in the jail. No rule is asked, and the model hears nothing.
    pub fn run_line(&mut self, line: &str, observer: &mut dyn Observer) -> Result<Outcome> {
        self.require_jail()?;
        let (context, secrets) = (self.site.context(), &self.settings.secrets);
        let mut show = |lines: &str| {
            if !lines.is_empty() {
                observer.observe(&Event::ToolOutput { id: "", text: &secrets.redact(lines) });
            }
        };
        let running = RunningCommand::start(context.broker, line, context.workspace.cwd.clone(), Place::Jail);
        let mut outcome = running
            .and_then(|running| running.finish(context, None, &mut show))
            .map_err(ToolError::into_error)?;
        let JailReport { notices, denials } = context.broker.settle(&outcome.output);
        outcome.notices.extend(notices.into_iter().chain(denials.iter().map(Ruling::to_string)));
        observer.settled(&denials, self.jobs());
        Ok(Outcome { output: secrets.redact(&outcome.output), denials, ..outcome })
    }

    /// Returns what the job had printed.
    pub fn stop_job(&mut self, id: u32) -> Result<String> {
        let outcome = self.agent.toolbox.jobs.stop(id).map_err(ToolError::into_error)?;
        Ok(self.settings.secrets.redact(&outcome.output))
    }

    /// Does `work`, in which this one call needs neither the classifier nor a question.
    pub fn pardoning<T>(&mut self, tool: String, arguments: Value, work: impl FnOnce(&mut Self) -> T) -> T {
        self.agent.toolbox.gate.pardon = Some((tool, arguments));
        let result = work(self);
        self.agent.toolbox.gate.pardon = None;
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
        self.agent.toolbox.hooks.session.clone_from(&self.id);
        self.agent.toolbox.gate.forget_approvals();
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
