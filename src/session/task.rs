//! Runs one task: its checkpoint, its skills and MCP servers, the agent loop, and its hooks.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use autohand_sandbox::Backend;
use jiff::Timestamp;

use super::{Session, store};
use crate::agent::{SessionEntry, Step, Task, TaskState};
use crate::base::stop::Stopped;
use crate::broker::{JailSpec, Recorded};
use crate::config::{HookEvent, Mode};
use crate::protocol::{Detail, Event, Observer, ToolError, Usage};
use crate::tools::ToolContext;
use crate::undo::checkpoint::ChangeList;

#[derive(Debug, thiserror::Error)]
#[error(
    "the model was not done after {0} replies, which is the limit (--max-iterations, agent.maxIterations)"
)]
pub struct OutOfIterations(u32);

/// How a session of one task has ended.
pub struct Ended {
    pub answer: Result<String>,
    pub usage: Usage,
    /// The last jail's.
    pub spec: JailSpec,
    pub backend: Option<Backend>,
    pub recorded: Recorded,
    /// `None` unless [`super::Options::results`] has a file, or if they could not be listed.
    pub changes: Option<ChangeList>,
}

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
    pub fn run_and_close(mut self, task: Task, observer: &mut dyn Observer) -> Ended {
        let answer = self.work_on(task, observer);
        let spec = self.jail.broker.spec().clone();
        let answer = answer.and_then(|answer| self.keep_as_checked(observer).map(|()| answer));
        self.after_task(&answer, observer);
        let (broker, usage) = (&self.jail.broker, self.used);
        let (backend, record) = (broker.backend(), broker.session().record.clone());
        let mut changes = None;
        let wanted = (!self.settings.options.results.is_empty()).then_some(&mut changes);
        let closed = self.end(answer.is_ok(), wanted, observer);
        Ended {
            answer: answer.and_then(|answer| closed.map(|()| answer)),
            usage,
            spec,
            backend,
            recorded: record.so_far(),
            changes,
        }
    }

    fn work_on(&mut self, task: Task, observer: &mut dyn Observer) -> Result<String> {
        self.require_jail()?;
        self.toolbox.authorizer.forget_tasks_approvals();
        // The first request waits for this, and the checkpoint would take the cores from it.
        self.state_at_start();
        self.begin_checkpoint(&task.text, observer)?;
        let answer = self.converse(task, observer);
        // The hooks that follow may change files too.
        let checkpoint = self.work_area.await_checkpoint(&self.jail.stop, observer);
        answer.and_then(|answer| checkpoint.map(|()| answer))
    }

    /// Ends the checkpoint that is running, if one is.
    pub(super) fn begin_checkpoint(&mut self, title: &str, observer: &mut dyn Observer) -> Result<()> {
        if self.mode().is_read_only() {
            return Ok(());
        }
        let title = self.settings.secrets.redact(title);
        self.work_area.begin_task(&title, &self.jail.broker, &self.jail.stop, observer)
    }

    /// Goes on until the model answers without calling a tool.
    fn converse(&mut self, task: Task, observer: &mut dyn Observer) -> Result<String> {
        let (title, stop, mut state) = (task.text.clone(), self.jail.stop.clone(), TaskState::default());
        self.add_request(task, observer)?;
        self.tell_of_check()?;
        let (mut checks, mut is_review_due) = (0, self.settings.config.agent.reflection);
        if is_review_due || self.settings.options.check.is_some() || self.toolbox.answer_schema.is_some() {
            observer.observe(Event::Detail(Detail::AnswersAreChecked));
        }
        for _ in 0..self.agent.max_iterations {
            for draft in self.toolbox.authorizer.consult(&stop, |person| person.take_messages()) {
                let task = self.task_from(draft, observer)?;
                self.add_request(task, observer)?;
            }
            self.refresh_prompt(observer)?;
            let get_ready =
                &mut |observer: &mut dyn Observer| self.work_area.await_checkpoint(&stop, observer);
            let step = self.agent.step(&mut state, &mut self.toolbox, &mut self.jail, get_ready, observer);
            let (wanted_mode, plan) = (self.toolbox.wanted_mode.take(), self.toolbox.approved_plan.take());
            plan.iter().for_each(|plan| self.save_plan(plan, observer));
            let text = match step? {
                Step::Answered(text) => Some(text),
                Step::Unfinished(denials) => {
                    self.adjust_jail(wanted_mode, &denials, &title, observer).map(|()| None)?
                }
            };
            let Some(answer) = self.final_answer(text)? else { continue };
            if std::mem::take(&mut is_review_due) && self.reflect(observer)? {
                continue;
            }
            checks += 1;
            if self.passes_check(checks, observer)? {
                if self.mode() == Mode::Plan && !self.toolbox.authorizer.has_person() {
                    self.save_plan(&answer, observer);
                }
                return Ok(answer);
            }
        }
        Err(OutOfIterations(self.agent.max_iterations).into())
    }

    /// `text` is that of a reply with no calls. With a schema, only what fits it is an answer.
    fn final_answer(&mut self, text: Option<String>) -> Result<Option<String>> {
        let Some(schema) = &mut self.toolbox.answer_schema else { return Ok(text) };
        if let Some(text) = text.map(|text| schema.submit_text(&text)).transpose()?.flatten() {
            self.agent.conversation.record(SessionEntry::Note { text })?;
        }
        Ok(schema.take_answer())
    }

    fn add_request(&mut self, mut task: Task, observer: &mut dyn Observer) -> Result<()> {
        self.prepare_tools(&mut task, observer)?;
        self.agent.conversation.record(SessionEntry::Task { at: Timestamp::now(), task })
    }

    fn save_plan(&self, plan: &str, observer: &mut dyn Observer) {
        match store::save_plan(&self.settings.options.host, &self.id, &self.settings.secrets.redact(plan)) {
            Ok(path) => observer.observe(Event::Plan {
                path: path.to_string_lossy().into(),
                is_approved: self.toolbox.authorizer.has_person(),
            }),
            Err(error) => observer.notice(&format!("the plan could not be saved: {error}")),
        }
    }

    /// Finds the subagents and the skills, loads those that `task` names, and starts the MCP servers.
    fn prepare_tools(&mut self, task: &mut Task, observer: &mut dyn Observer) -> Result<()> {
        let problems = self.toolbox.find_subagents(&self.subagent_folders(), self.jail.context());
        problems.iter().for_each(|problem| observer.notice(problem));
        let (skills, context) = (&mut self.toolbox.skills, self.jail.context());
        let listed = skills.listing();
        skills.begin_task(context.broker).iter().for_each(|problem| observer.notice(problem));
        self.prompt_is_for.take_if(|_| skills.listing() != listed);
        let mut instructions = Vec::new();
        for skill in self.toolbox.skills.named_in(&task.text) {
            self.toolbox.use_skill(&skill, context).map_err(ToolError::into_error)?;
            self.toolbox.skills.note_use(&skill);
            instructions.push(self.toolbox.skills.instructions(&skill, context.broker));
        }
        task.skills = (!instructions.is_empty()).then(|| instructions.join("\n\n"));
        self.agent
            .apply_skill_restrictions(&mut self.toolbox, &mut self.jail, observer)?
            .iter()
            .for_each(|notice| observer.notice(notice));
        self.start_servers(observer)
    }

    /// The user's come first, so that a repository cannot take one of their names.
    fn subagent_folders(&self) -> Vec<PathBuf> {
        let (host, external) = (&self.settings.options.host, &self.settings.config.external_agents);
        let named = external.paths.iter().filter(|_| external.enabled).map(|path| host.expand(path));
        let folders = [host.autohand_home.join("agents"), host.home.join(".claude/agents")]
            .into_iter()
            .chain(named)
            .chain([".autohand/agents".into(), ".claude/agents".into()]);
        let mut seen = BTreeSet::new();
        folders.map(|it| self.jail.workspace.root.join(it)).filter(|it| seen.insert(it.clone())).collect()
    }

    pub(super) fn start_servers(&mut self, observer: &mut dyn Observer) -> Result<()> {
        let permissions = self.toolbox.authorizer.permissions();
        let notices =
            self.toolbox.servers.start(self.jail.context(), &|name| permissions.is_available(name))?;
        notices.iter().for_each(|notice| observer.notice(notice));
        Ok(())
    }

    fn after_task(&mut self, answer: &Result<String>, observer: &mut dyn Observer) {
        self.count_usage();
        let servers = self.jail.broker.take_unreachable_servers(&mut |_| true);
        if !servers.is_empty() {
            servers.iter().for_each(|ruling| observer.notice(&ruling.to_string()));
            observer.observe(Event::Detail(Detail::DenialsAndJobs {
                denials: servers.clone(),
                jobs: self.jobs(),
            }));
            if answer.is_ok()
                && let Err(error) = self.offer_grants(&servers, observer)
            {
                observer.notice(&format!("{error:#}"));
            }
        }
        // A task that has timed out still runs its hook, which has its own timeout.
        let stop = &self.jail.stop.without_clock();
        let (hooks, context) = (&mut self.toolbox.hooks, ToolContext { stop, ..self.jail.context() });
        match answer {
            Ok(_) => hooks.notify(HookEvent::OnComplete, &[], context, observer),
            Err(error) if matches!(error.downcast_ref(), Some(Stopped::Signal(_))) => {}
            Err(error) => {
                let code = if error.is::<super::Unverified>() { "3" } else { "1" };
                let error = self.settings.secrets.redact(&format!("{error:#}")).replace('\0', " ");
                hooks.notify(
                    HookEvent::OnError,
                    &[("AUTOHAND_EXIT_CODE", code), ("AUTOHAND_ERROR", &error)],
                    context,
                    observer,
                );
            }
        }
    }
}
