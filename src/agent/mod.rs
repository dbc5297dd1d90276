//! The loop: ask the model, run what it calls, tell it the results.

mod event;
mod includes;
mod instructions;
mod prompt;

use anyhow::bail;
use serde_json::Value;
use tokio::runtime::Runtime;

pub use self::event::{Event, Observer};
pub use self::instructions::gather_instructions;
pub use self::prompt::system_prompt;
use crate::config::Secrets;
use crate::provider::{Client, Ending, Message, Progress, Reply, ToolCall, ToolSpec};
use crate::stop::Stop;
use crate::tools::{Outcome, Status, Toolbox};

const CUT_OFF: &str =
    "Error: your reply hit the token limit, so none of its calls were run. Send less at a time.";

pub struct Agent<'a> {
    pub runtime: &'a Runtime,
    pub client: Client,
    pub toolbox: Toolbox<'a>,
    pub stop: &'a Stop,
    pub secrets: &'a Secrets,
    pub max_iterations: u32,
    /// Every call in it is followed by its result.
    pub conversation: Vec<Message>,
}

impl Agent<'_> {
    /// Works on `task` until the model answers without calling a tool.
    pub fn run(&mut self, task: String, observer: &mut dyn Observer) -> anyhow::Result<String> {
        let tools = self.toolbox.specs();
        self.conversation.push(Message::User(task));
        for _ in 0..self.max_iterations {
            let reply = self.ask(&tools, observer)?;
            observer.observe(&Event::Reply {
                text: &reply.text,
                tool_calls: reply.calls.len(),
                usage: reply.usage,
            });
            match reply.ending {
                Ending::Filtered => bail!("the provider's content filter stopped the reply"),
                Ending::OutOfTokens if reply.calls.is_empty() => {
                    bail!("the model's token limit cut its answer short")
                }
                _ => {}
            }
            self.conversation.push(Message::Assistant(reply.clone()));
            if reply.calls.is_empty() {
                return Ok(reply.text);
            }
            self.answer_calls(&reply, observer)?;
        }
        bail!(
            "the model was not done after {} replies, which is the limit (--max-iterations, agent.maxIterations)",
            self.max_iterations
        )
    }

    fn ask(&mut self, tools: &[ToolSpec], observer: &mut dyn Observer) -> anyhow::Result<Reply> {
        let mut progress = |progress: Progress<'_>| match progress {
            Progress::Text(text) => observer.observe(&Event::Text { text }),
            Progress::Reasoning(text) => observer.observe(&Event::Reasoning { text }),
            Progress::Retry { cause, delay } => {
                observer.observe(&Event::Retry {
                    cause: &self.secrets.redact(cause),
                    delay_ms: delay.as_millis(),
                });
            }
        };
        self.runtime.block_on(self.stop.guard(self.client.reply(&self.conversation, tools, &mut progress)))?
    }

    /// Gives every call a result, also once the run must end: providers refuse a conversation in
    /// which one is missing.
    fn answer_calls(&mut self, reply: &Reply, observer: &mut dyn Observer) -> anyhow::Result<()> {
        let mut ending: anyhow::Result<()> = Ok(());
        for ToolCall { id, name, arguments, .. } in &reply.calls {
            let parsed = serde_json::from_str(arguments).unwrap_or_else(|_| Value::from(arguments.as_str()));
            observer.observe(&Event::ToolCall { id, name, arguments: &parsed });
            let outcome = if ending.is_err() {
                Outcome::new(Status::Failed, "Error: not run, because the run is ending")
            } else if reply.ending == Ending::OutOfTokens {
                Outcome::new(Status::Failed, CUT_OFF)
            } else {
                self.toolbox.call(name, arguments).unwrap_or_else(|error| {
                    let outcome = Outcome::new(Status::Failed, format!("Error: {error:#}"));
                    ending = Err(error);
                    outcome
                })
            };
            observer.observe(&Event::ToolResult {
                id,
                name,
                status: outcome.status,
                output: &outcome.output,
            });
            outcome.notices.iter().for_each(|notice| observer.notice(notice));
            self.conversation
                .push(Message::ToolResult { call_id: id.clone(), output: outcome.for_the_model() });
        }
        ending
    }
}
