//! What a person does to a session between its tasks.

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::{ConversationChoice, Session, Settings, store};
use crate::agent::SessionEntry;
use crate::config;
use crate::protocol::{Detail, Event, Observer, Outcome, ToolError};
use crate::provider::{Client, ModelChoice};
use crate::tools::worker::Definition;
use crate::tools::{RunningCommand, memory};
use crate::undo::checkpoint;

impl Session {
    /// Runs the user's own command line in the jail. No permission rule applies, and the model is not told.
    pub fn run_line(&mut self, line: &str, observer: &mut dyn Observer) -> Result<Outcome> {
        self.require_jail()?;
        let (context, secrets) = (self.jail.context(), &self.settings.secrets);
        let mut show = |lines: &str| {
            if !lines.is_empty() {
                observer.observe(Event::ToolOutput { id: String::new(), text: secrets.redact(lines) });
            }
        };
        let outcome = RunningCommand::run_and_settle(context, line, context.workspace.cwd.clone(), &mut show)
            .map_err(ToolError::into_error)?;
        observer.observe(Event::Detail(Detail::DenialsAndJobs {
            denials: outcome.denials.clone(),
            jobs: self.jobs(),
        }));
        Ok(Outcome { output: secrets.redact(&outcome.output), ..outcome })
    }

    /// Returns what the job had printed.
    pub fn stop_job(&mut self, id: u32) -> Result<String> {
        let outcome = self.toolbox.jobs.stop(id).map_err(ToolError::into_error)?;
        Ok(self.settings.secrets.redact(&outcome.output))
    }

    /// Runs `work` with this one call approved in advance, so that it needs neither the classifier nor a
    /// question.
    pub fn with_preapproved_call<T>(
        &mut self,
        tool: String,
        arguments: Value,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.toolbox.authorizer.preapproved_call = Some((tool, arguments));
        let result = work(self);
        self.toolbox.authorizer.preapproved_call = None;
        result
    }

    /// A new conversation under a new id, in the same jail, mode and model.
    pub fn start_over(&mut self, observer: &mut dyn Observer) -> Result<()> {
        let Settings { options, secrets, .. } = &mut self.settings;
        if !matches!(options.history, ConversationChoice::Unsaved) {
            options.history = ConversationChoice::New;
        }
        options.name = None;
        let (id, mut conversation) =
            store::open(options, self.jail.broker.spec().lasting_root(), secrets, observer)?;
        conversation.inherit(&self.agent.conversation)?;
        (self.id, self.agent.conversation) = (id, conversation);
        self.toolbox.hooks.session.clone_from(&self.id);
        self.toolbox.authorizer.forget_approvals();
        (self.prompt_is_for, self.start) = Default::default();
        Ok(())
    }

    pub fn with_history<T>(&self, work: impl FnOnce(&checkpoint::History) -> Result<T>) -> Result<T> {
        self.work_area.with_history(work).context("a run on a copy takes no checkpoints")?
    }

    /// Removes the request at index `task` and all later messages from the conversation, unless a summary
    /// has replaced that request. Returns whether it did.
    pub fn rewind_to(&mut self, task: usize) -> Result<bool> {
        let can = self.agent.conversation.can_rewind_to(task);
        if can {
            self.agent.conversation.record(SessionEntry::Rewind { task })?;
        }
        Ok(can)
    }

    /// A field that `choice` leaves unset keeps its value, except that a new provider uses its own model.
    pub fn set_model(&mut self, choice: ModelChoice, observer: &mut dyn Observer) -> Result<()> {
        let (Settings { options, config, .. }, now) = (&self.settings, self.endpoint());
        let choice = ModelChoice {
            model: choice.model.or(choice.provider.is_none().then(|| now.model.clone())),
            provider: choice.provider.or(Some(now.name.clone())),
            temperature: choice.temperature.or(options.model.temperature),
            thinking: choice.thinking.or(options.model.thinking),
        };
        let (client, notices) = Client::connect(&options.host, config, &choice, &self.jail.stop)?;
        let classifier = self.settings.classifier(self.mode(), client.endpoint(), &self.jail.stop)?;
        notices.iter().for_each(|notice| observer.notice(notice));
        self.count_usage();
        self.toolbox.authorizer.set_mode(self.mode(), classifier);
        (self.agent.client, self.settings.options.model) = (client, choice);
        self.announce(observer);
        Ok(())
    }

    /// Replaces the conversation with a summary. Says whether there was anything to summarise.
    pub fn compact(&mut self, observer: &mut dyn Observer) -> Result<bool> {
        let compacted = self.agent.compact_all(&self.toolbox.specs(), &self.jail.stop, observer);
        self.count_usage();
        compacted
    }

    /// The files of the user's memory and the project's.
    pub fn memory_files(&self) -> Vec<Definition> {
        memory::files(&[], self.jail.context())
    }

    /// Replaces its words with `fact`, or removes it.
    pub fn change_note(&mut self, note: &memory::Note, fact: Option<&str>) -> Result<()> {
        self.prompt_is_for = None;
        note.change(fact, self.jail.context())
    }

    /// Reads the user's rules for auto mode again.
    pub fn reload_auto_mode(&mut self) -> Result<()> {
        let options = &self.settings.options;
        self.settings.config.auto_mode =
            config::load(&options.host, options.sandbox.config.as_deref())?.auto_mode;
        let classifier = self.settings.classifier(self.mode(), self.endpoint(), &self.jail.stop)?;
        self.count_usage();
        self.toolbox.authorizer.set_mode(self.mode(), classifier);
        Ok(())
    }

    pub fn rename(&mut self, name: &str) -> Result<()> {
        self.agent.conversation.record(store::name_entry(name)?)
    }
}
