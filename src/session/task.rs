//! Runs one task: its checkpoint, its skills and MCP servers, the agent loop, and its hooks.

use anyhow::Result;
use jiff::Timestamp;

use super::options::{ConversationChoice, Settings, SystemPrompt};
use super::{Session, store};
use crate::agent::{self, SessionEntry, Task};
use crate::base::stop::Stopped;
use crate::config::{HookEvent, Mode};
use crate::protocol::{Detail, Event, Observer, ToolError, Usage};
use crate::tools::ToolContext;

const RESUMED: &str = "\nThis session was resumed. Earlier changes may have been undone, or made to a copy: look before you rely on them.";

impl Session {
    /// Runs one task and its hooks. After an error the session can go on.
    pub fn run(&mut self, task: Task, observer: &mut dyn Observer) -> Result<String> {
        let answer = self.work_on(task, observer);
        self.after_task(&answer, observer);
        let recorded = self.work_area.end_task(observer);
        answer.and_then(|answer| recorded.map(|()| answer))
    }

    /// As [`Self::run`] and [`Self::close`], but the checkpoint also covers what background jobs write
    /// until the jail ends.
    pub fn run_and_close(mut self, task: Task, observer: &mut dyn Observer) -> (Result<String>, Usage) {
        let answer = self.work_on(task, observer);
        self.after_task(&answer, observer);
        let (used, closed) = (self.used, self.end(answer.is_ok(), observer));
        (answer.and_then(|answer| closed.map(|()| answer)), used)
    }

    fn work_on(&mut self, task: Task, observer: &mut dyn Observer) -> Result<String> {
        self.require_jail()?;
        if !self.mode().is_read_only() {
            let title = self.settings.secrets.redact(&task.text);
            self.work_area.begin_task(&title, &self.jail.broker, &self.jail.stop, observer)?;
        }
        let answer = self.converse(task, observer);
        // The hooks that follow may change files too.
        let checkpoint = self.work_area.await_checkpoint(&self.jail.stop, observer);
        answer.and_then(|answer| checkpoint.map(|()| answer))
    }

    fn converse(&mut self, mut task: Task, observer: &mut dyn Observer) -> Result<String> {
        self.prepare_tools(&mut task, observer)?;
        self.agent.conversation.record(SessionEntry::Task { at: Timestamp::now(), task })?;
        if self.prompt_is_stale {
            self.agent.system = self.settings.secrets.redact(&self.system_prompt(observer)?);
            self.prompt_is_stale = false;
            self.agent.trace(observer, || format!("the system prompt is:\n{}", self.agent.system));
        }
        let stop = self.jail.stop.clone();
        let get_ready = &mut |observer: &mut dyn Observer| self.work_area.await_checkpoint(&stop, observer);
        let answer = self.agent.run(&mut self.toolbox, &mut self.jail, get_ready, observer)?;
        if answer.trim().is_empty() {
            observer.notice("the model finished without an answer");
        } else if self.mode() == Mode::Plan {
            match store::save_plan(
                &self.settings.options.host,
                &self.id,
                &self.settings.secrets.redact(&answer),
            ) {
                Ok(path) => observer.observe(Event::Plan { path: path.to_string_lossy().into() }),
                Err(error) => observer.notice(&format!("the plan could not be saved: {error}")),
            }
        }
        Ok(answer)
    }

    /// Finds the skills, loads those that `task` names, and starts the MCP servers.
    fn prepare_tools(&mut self, task: &mut Task, observer: &mut dyn Observer) -> Result<()> {
        let (skills, context) = (&mut self.toolbox.skills, self.jail.context());
        let listed = skills.listing();
        skills.begin_task(context.broker).iter().for_each(|problem| observer.notice(problem));
        self.prompt_is_stale |= skills.listing() != listed;
        self.toolbox.authorizer.forget_tasks_approvals();
        let mut instructions = Vec::new();
        for skill in self.toolbox.skills.named_in(&task.text) {
            self.toolbox.admit(&skill, context).map_err(ToolError::into_error)?;
            self.toolbox.skills.note_use(&skill);
            instructions.push(self.toolbox.skills.instructions(&skill, context.broker));
        }
        task.skills = (!instructions.is_empty()).then(|| instructions.join("\n\n"));
        self.agent
            .apply_skill_restrictions(&mut self.toolbox, &mut self.jail, observer)?
            .iter()
            .for_each(|notice| observer.notice(notice));
        let notices = self.toolbox.servers.start(self.jail.context())?;
        notices.iter().for_each(|notice| observer.notice(notice));
        Ok(())
    }

    fn after_task(&mut self, answer: &Result<String>, observer: &mut dyn Observer) {
        self.count_usage();
        let servers = self.jail.broker.take_unreachable_servers(&mut |_| true);
        if !servers.is_empty() {
            servers.iter().for_each(|ruling| observer.notice(&ruling.to_string()));
            observer.observe(Event::Detail(Detail::CallEnded { denials: servers, jobs: self.jobs() }));
        }
        // A task that has timed out still runs its hook, which has its own timeout.
        let stop = &self.jail.stop.without_clock();
        let (hooks, context) = (&mut self.toolbox.hooks, ToolContext { stop, ..self.jail.context() });
        match answer {
            Ok(_) => hooks.notify(HookEvent::OnComplete, &[], context, observer),
            Err(error) if matches!(error.downcast_ref(), Some(Stopped::Signal(_))) => {}
            Err(error) => {
                let error = self.settings.secrets.redact(&format!("{error:#}")).replace('\0', " ");
                hooks.notify(
                    HookEvent::OnError,
                    &[("AUTOHAND_EXIT_CODE", "1"), ("AUTOHAND_ERROR", &error)],
                    context,
                    observer,
                );
            }
        }
    }

    fn system_prompt(&self, observer: &mut dyn Observer) -> Result<String> {
        let Settings { options, .. } = &self.settings;
        let appended = match &options.prompt {
            SystemPrompt::Replace(prompt) => return Ok(prompt.clone()),
            SystemPrompt::Default(appended) => {
                appended.as_ref().map(|text| format!("\n\n{text}")).unwrap_or_default()
            }
        };
        let broker = &self.jail.broker;
        let masked = broker.masks_notice().map(|notice| format!("\nSecret files are {notice}"));
        let (sandbox, excluded) =
            (broker.summary() + &masked.unwrap_or_default(), broker.spec().grants().excluded.patterns());
        let own = agent::system_prompt(&self.jail.workspace, self.mode(), &sandbox, excluded);
        let permissions = self.toolbox.authorizer.permissions();
        let instructions =
            agent::gather_instructions(&options.host, permissions, self.jail.context(), observer)?;
        let resumed = match options.history {
            ConversationChoice::Latest | ConversationChoice::Named(_) => RESUMED,
            ConversationChoice::New | ConversationChoice::Unsaved => "",
        };
        Ok([own, resumed.into(), instructions, self.toolbox.skills.listing(), appended].concat())
    }
}
