//! The loop: ask the model, run what it calls, tell it the results.

mod compaction;
mod conversation;
mod entry;
mod includes;
mod instructions;
mod output_budget;
mod prompt;
mod repeats;
mod session_file;

use std::time::Instant;

use anyhow::{Result, bail};
use serde_json::Value;

pub use self::conversation::Conversation;
pub use self::entry::{SessionEntry, Task};
pub use self::includes::includes_in;
pub use self::instructions::gather_instructions;
use self::output_budget::OutputBudget;
pub use self::prompt::system_prompt;
use self::repeats::Repeats;
pub use self::session_file::{SessionFile, SessionHeader};
use crate::base::stop::{Stop, Stopped};
use crate::config::Secrets;
use crate::protocol::{Event, Observer, Outcome, Status, ToolError, ToolSpec};
use crate::provider::{self, Client, Ending, Progress, Prompt, Reply, ToolResult};
use crate::toolbox::{CallContext, Toolbox};
use crate::tools::SessionJail;

const CUT_OFF: &str = "your reply hit the token limit, so none of its calls were run. Send less at a time.";

pub struct Agent {
    pub client: Client,
    pub conversation: Conversation,
    pub system: String,
    pub secrets: Secrets,
    pub max_iterations: u32,
    pub debug: bool,
}

impl Agent {
    /// Works on the conversation's last task until the model answers without calling a tool. No tool runs
    /// before `get_ready` has succeeded.
    pub fn run(
        &mut self,
        toolbox: &mut Toolbox,
        jail: &mut SessionJail,
        get_ready: &mut dyn FnMut(&mut dyn Observer) -> Result<()>,
        observer: &mut dyn Observer,
    ) -> Result<String> {
        let mut repeats = Repeats::default();
        for _ in 0..self.max_iterations {
            let reply = self.next_reply(&toolbox.specs(), &jail.stop, observer)?;
            observer.observe(Event::Reply {
                text: reply.text.clone(),
                tool_calls: reply.calls.len(),
                usage: reply.usage,
            });
            if reply.ending == Ending::Filtered {
                bail!("the provider's content filter stopped the reply");
            }
            if !reply.calls.is_empty() {
                get_ready(observer)?;
            }
            // Saved before any call runs, so that a resumed session knows of whatever may have happened.
            self.conversation.record(SessionEntry::Reply(reply.clone()))?;
            match (reply.ending, reply.calls.is_empty()) {
                (Ending::OutOfTokens, true) => bail!("the model's token limit cut its answer short"),
                (_, true) => return Ok(reply.text),
                (_, false) => self.answer_calls(&reply, toolbox, jail, &mut repeats, observer)?,
            }
        }
        bail!(
            "the model was not done after {} replies, which is the limit (--max-iterations, agent.maxIterations)",
            self.max_iterations
        )
    }

    /// An estimate of the next prompt's size.
    pub fn tokens(&self, tools: &[ToolSpec]) -> u64 {
        provider::estimate_tokens(Prompt {
            system: &self.system,
            tools,
            messages: self.conversation.messages(),
        })
    }

    fn ask(&mut self, tools: &[ToolSpec], stop: &Stop, observer: &mut dyn Observer) -> Result<Reply> {
        let mut so_far = String::new();
        let mut progress = |progress: Progress<'_>| match progress {
            Progress::Text(text) => {
                so_far.push_str(text);
                observer.observe(Event::Text { text: text.into() });
            }
            Progress::Reasoning(text) => observer.observe(Event::Reasoning { text: text.into() }),
            Progress::Retry { cause, delay } => {
                so_far.clear();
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
        reply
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
    ) -> Result<()> {
        let (mut ending, mut budget) = (None, OutputBudget::default());
        let mut skip_reason = (reply.ending == Ending::OutOfTokens).then(|| CUT_OFF.to_owned());
        for call in &reply.calls {
            let (id, name, start) = (&call.id, &call.name, Instant::now());
            let arguments =
                &serde_json::from_str(&call.arguments).unwrap_or_else(|_| Value::from(&*call.arguments));
            observer.observe(Event::ToolCall {
                id: id.clone(),
                name: name.clone(),
                arguments: arguments.clone(),
            });
            skip_reason = skip_reason.or_else(|| leave_removed_folder(jail, observer));
            let mut outcome: Outcome = match &skip_reason {
                Some(skip_reason) => ToolError::Failed(skip_reason.clone()).into(),
                None => repeats.watch(name, arguments, || {
                    let (requests, context) = (self.conversation.requests(), jail.context());
                    toolbox.call(CallContext { written: call, arguments, requests, context, observer })
                }),
            };
            match self.apply_skill_restrictions(toolbox, jail, observer) {
                Ok(notices) => outcome.notices.extend(notices),
                Err(error) => outcome = ToolError::Fatal(error).into(),
            }
            budget.fit(&mut outcome.output, &mut self.client, &jail.stop);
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
        ending.map_or(Ok(()), Err)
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
