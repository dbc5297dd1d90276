//! The loop: ask the model, run what it calls, tell it the results.

mod compaction;
mod conversation;
mod delegation;
mod entry;
mod includes;
mod instructions;
mod non_answer;
mod output_budget;
mod prompt;
mod repeats;
mod session_file;
mod shared_restrictions;

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

pub use self::conversation::Conversation;
pub use self::delegation::Assignment;
pub use self::entry::{GivenGrant, SessionEntry, Task};
pub use self::includes::includes_in;
pub use self::instructions::gather_instructions;
use self::non_answer::NonAnswer;
use self::output_budget::OutputBudget;
pub use self::prompt::{Situation, system_prompt};
use self::repeats::Repeats;
pub use self::session_file::{SessionFile, SessionHeader};
use crate::base::stop::{Stop, Stopped};
use crate::broker::explain::Ruling;
use crate::config::Secrets;
use crate::protocol::{Event, Observer, Outcome, Status, ToolCall, ToolError, ToolSpec};
use crate::provider::{self, Client, Ending, Progress, Prompt, Reply, ToolResult};
use crate::toolbox::{CallContext, Toolbox};
use crate::tools::SessionJail;

const CUT_OFF: &str = "your reply hit the token limit, so none of its calls were run. Send less at a time.";
const OVERTAKEN: &str = "not run, because the user has written something meanwhile. Read that first.";
const MODE_CHANGES: &str = "not run, because the mode is changing. Call it again.";
const MAX_REMINDERS: u32 = 2;

pub struct Agent {
    pub client: Client,
    pub conversation: Conversation,
    pub system: String,
    /// The part of `system` that a subagent gets too.
    pub project_notes: String,
    pub secrets: Secrets,
    pub max_iterations: u32,
    pub debug: bool,
}

/// What one task's replies have in common.
#[derive(Default)]
pub struct TaskState {
    repeats: Repeats,
    /// In a row.
    reminders: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum CutShort {
    #[error("the provider's content filter stopped the reply")]
    ByFilter,
    #[error("the model's token limit cut its answer short")]
    ByTokenLimit,
}

pub enum Step {
    Answered(String),
    /// The model is to be asked again. With what the sandbox has denied its calls.
    Unfinished(Vec<Ruling>),
}

impl Agent {
    /// Asks the model once, and runs what it calls. No tool runs before `get_ready` has succeeded.
    pub fn step(
        &mut self,
        state: &mut TaskState,
        toolbox: &mut Toolbox,
        jail: &mut SessionJail,
        get_ready: &mut dyn FnMut(&mut dyn Observer) -> Result<()>,
        observer: &mut dyn Observer,
    ) -> Result<Step> {
        let tools = toolbox.specs();
        let (reply, reasoning) = self.next_reply(&tools, &jail.stop, observer)?;
        let is_last = reply.calls.is_empty() && reply.ending == Ending::Finished;
        if let Some(fault) = is_last.then(|| NonAnswer::of(&reply.text, &reasoning, &tools)).flatten() {
            state.reminders += 1;
            ensure!(state.reminders <= MAX_REMINDERS, "{fault}, also after {MAX_REMINDERS} reminders");
            observer.observe(Event::Retry { cause: fault.to_string(), delay_ms: 0 });
            self.conversation.record(SessionEntry::Reply(reply))?;
            self.conversation.record(SessionEntry::Note { text: fault.reminder().into() })?;
            return Ok(Step::Unfinished(Vec::new()));
        }
        state.reminders = 0;
        observer.observe(Event::Reply {
            text: reply.text.clone(),
            tool_calls: reply.calls.len(),
            usage: reply.usage,
        });
        if reply.ending == Ending::Filtered {
            bail!(CutShort::ByFilter);
        }
        if !reply.calls.is_empty() {
            get_ready(observer)?;
        }
        // Saved before any call runs, so that a resumed session knows of whatever may have happened.
        self.conversation.record(SessionEntry::Reply(reply.clone()))?;
        match (reply.ending, reply.calls.is_empty()) {
            (Ending::OutOfTokens, true) => bail!(CutShort::ByTokenLimit),
            (_, true) => Ok(Step::Answered(reply.text)),
            (_, false) => {
                self.answer_calls(&reply, toolbox, jail, &mut state.repeats, observer).map(Step::Unfinished)
            }
        }
    }

    /// An estimate of the next prompt's size.
    pub fn tokens(&self, tools: &[ToolSpec]) -> u64 {
        provider::estimate_tokens(Prompt {
            system: &self.system,
            tools,
            messages: self.conversation.messages(),
        })
    }

    /// Returns the reply, and the reasoning that was shown.
    fn ask(
        &mut self,
        tools: &[ToolSpec],
        stop: &Stop,
        observer: &mut dyn Observer,
    ) -> Result<(Reply, String)> {
        let (mut so_far, mut reasoning) = (String::new(), String::new());
        let mut progress = |progress: Progress<'_>| match progress {
            Progress::Text(text) => {
                so_far.push_str(text);
                observer.observe(Event::Text { text: text.into() });
            }
            Progress::Reasoning(text) => {
                reasoning.push_str(text);
                observer.observe(Event::Reasoning { text: text.into() });
            }
            Progress::Retry { cause, delay } => {
                (so_far, reasoning) = Default::default();
                observer
                    .observe(Event::Retry { cause: self.secrets.redact(cause), delay_ms: delay.as_millis() });
            }
        };
        let prompt = Prompt { system: &self.system, tools, messages: self.conversation.messages() };
        let reply = self.client.reply(prompt, stop, &mut progress);
        if reply.as_ref().is_err_and(|error| error.is::<Stopped>()) && !so_far.trim().is_empty() {
            self.conversation.record(SessionEntry::Reply(Reply {
                text: so_far,
                ending: Ending::Interrupted,
                ..Reply::default()
            }))?;
        }
        Ok((reply?, reasoning))
    }

    /// Gives every call a result, even when the task must end: providers refuse a conversation that has a
    /// call without one.
    fn answer_calls(
        &mut self,
        reply: &Reply,
        toolbox: &mut Toolbox,
        jail: &mut SessionJail,
        repeats: &mut Repeats,
        observer: &mut dyn Observer,
    ) -> Result<Vec<Ruling>> {
        let (mut ending, mut budget) = (None, OutputBudget::default());
        let (mut images, mut denials) = (Vec::new(), Vec::new());
        toolbox.forget_reads();
        // Of the subagents that ran together with an earlier call's.
        let mut reports = VecDeque::new();
        let mut skip_reason = (reply.ending == Ending::OutOfTokens).then(|| CUT_OFF.to_owned());
        for (index, call) in reply.calls.iter().enumerate() {
            let (id, name, start) = (&call.id, &call.name, Instant::now());
            let arguments = &call.parsed_arguments();
            if reports.is_empty() {
                announce(call, observer);
            }
            toolbox.wanted_mode = toolbox.authorizer.take_wanted_mode().or(toolbox.wanted_mode);
            skip_reason = skip_reason
                .or_else(|| toolbox.authorizer.has_messages().then(|| OVERTAKEN.into()))
                .or_else(|| toolbox.wanted_mode.map(|_| MODE_CHANGES.into()))
                .or_else(|| leave_removed_folder(jail, observer));
            if let together @ [_, others @ ..] = delegation::delegations(&reply.calls[index..])
                && reports.is_empty()
                && skip_reason.is_none()
                && !toolbox.has_parent()
            {
                others.iter().for_each(|other| announce(other, observer));
                reports.extend(self.answer_delegations(together, toolbox, jail, observer));
            }
            let mut outcome: Outcome = match (reports.pop_front(), &skip_reason) {
                (Some(report), _) => report,
                (None, Some(skip_reason)) => ToolError::Failed(skip_reason.clone()).into(),
                (None, None) => repeats.watch(name, arguments, || {
                    let (requests, context) = (self.conversation.requests(), jail.context());
                    toolbox.read_ahead(&reply.calls[index..], context);
                    toolbox.call(CallContext { written: call, arguments, requests, context, observer })
                }),
            };
            match self.apply_skill_restrictions(toolbox, jail, observer) {
                Ok(notices) => outcome.notices.extend(notices),
                Err(error) => outcome = ToolError::Fatal(error).into(),
            }
            budget.fit(&mut outcome, &mut self.client, &jail.stop);
            toolbox.keep_uncut(&mut outcome, jail.context());
            images.extend(outcome.image.take());
            denials.extend(outcome.denials.iter().cloned());
            let result = ToolResult {
                call_id: id.clone(),
                output: outcome.for_the_model(),
                failed: outcome.status != Status::Ok,
            };
            let unsaved = self.conversation.record(SessionEntry::Result(result)).err();
            observer.observe(Event::ToolResult {
                id: id.clone(),
                name: name.clone(),
                status: outcome.status,
                output: outcome.output,
            });
            outcome.notices.iter().for_each(|notice| observer.notice(notice));
            self.trace(observer, || format!("{name} took {} ms", start.elapsed().as_millis()));
            ending = ending.or(outcome.ending.take()).or(unsaved);
            if ending.is_some() {
                skip_reason = Some("not run, because the run is ending".into());
            }
        }
        ending.map_or(Ok(()), Err)?;
        images.into_iter().try_for_each(|image| self.conversation.record(SessionEntry::Image(image)))?;
        Ok(denials)
    }

    /// Narrows the session for the skills that have just been used. After an error, their text must not
    /// reach the model.
    pub fn apply_skill_restrictions(
        &mut self,
        toolbox: &mut Toolbox,
        jail: &mut SessionJail,
        observer: &mut dyn Observer,
    ) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        for restriction in toolbox.skills.take_restrictions() {
            if !self.conversation.restrictions().contains(&restriction) {
                self.conversation.record(SessionEntry::Skill(restriction.clone()))?;
            }
            notices.extend(toolbox.restrict(&restriction, jail, observer)?);
        }
        Ok(notices)
    }

    pub fn trace(&self, observer: &mut dyn Observer, message: impl FnOnce() -> String) {
        if self.debug {
            observer.observe(Event::Debug { message: self.secrets.redact(&message()) });
        }
    }
}

fn announce(call: &ToolCall, observer: &mut dyn Observer) {
    observer.observe(Event::ToolCall {
        id: call.id.clone(),
        name: call.name.clone(),
        arguments: call.parsed_arguments(),
    });
}

/// If the current folder is gone, moves to the workspace's root. Returns why the reply's remaining calls
/// must be skipped: they were written for the old folder.
fn leave_removed_folder(jail: &mut SessionJail, observer: &mut dyn Observer) -> Option<String> {
    let workspace = &mut jail.workspace;
    if workspace.cwd.is_dir() || !workspace.root.is_dir() {
        return None;
    }
    let gone = std::mem::replace(&mut workspace.cwd, workspace.root.clone());
    let notice =
        format!("the current folder {} is gone, so it is now {}", gone.display(), workspace.root.display());
    observer.notice(&notice);
    Some(format!("not run: {notice}. Check the paths, and call again."))
}
