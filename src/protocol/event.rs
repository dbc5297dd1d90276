//! All that a run has to say. Every kind of output is made from these.

use serde::Serialize;

use super::job::JobView;
use super::outcome::Status;
use super::usage::Usage;
use crate::broker::Broker;
use crate::broker::explain::Ruling;

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event<'a> {
    Start {
        provider: &'a str,
        address: &'a str,
        model: &'a str,
        workspace: &'a str,
        mode: &'a str,
        sandbox: &'a str,
        session: &'a str,
    },
    Notice {
        message: &'a str,
    },
    /// A piece of the model's reasoning.
    Reasoning {
        text: &'a str,
    },
    /// A piece of the model's reply.
    Text {
        text: &'a str,
    },
    /// The pieces since the last `reply` are void.
    Retry {
        cause: &'a str,
        delay_ms: u128,
    },
    /// A whole reply. If it has no calls, it is the answer.
    Reply {
        text: &'a str,
        tool_calls: usize,
        usage: Option<Usage>,
    },
    /// `arguments` is the model's own text where that is not JSON.
    ToolCall {
        id: &'a str,
        name: &'a str,
        arguments: &'a serde_json::Value,
    },
    /// Lines from a command that is still running. Its result has them again.
    ToolOutput {
        id: &'a str,
        text: &'a str,
    },
    ToolResult {
        id: &'a str,
        name: &'a str,
        status: Status,
        output: &'a str,
    },
    /// Earlier turns have been replaced by a summary. The counts are estimates.
    Compacted {
        tokens_before: u64,
        tokens_after: u64,
    },
    /// The answer was a plan, and is saved here.
    Plan {
        path: &'a str,
    },
    /// Only with `--debug`.
    Debug {
        message: &'a str,
    },
    /// Always the last.
    Finish {
        exit_code: u8,
        answer: Option<&'a str>,
        error: Option<&'a str>,
        usage: Usage,
    },
}

pub trait Observer {
    fn observe(&mut self, event: &Event<'_>);

    fn notice(&mut self, message: &str) {
        self.observe(&Event::Notice { message });
    }

    /// With `Toolbox::previews_writes`: the text that the call at hand would replace, or why it cannot be shown.
    fn replacing(&mut self, _old: Result<String, String>) {}

    /// A call has ended. A person could lift these denials, and stop these jobs.
    fn settled(&mut self, _denials: &[Ruling], _jobs: Vec<JobView>) {}

    /// Someone else's skill has been used, and this is the jail from now on.
    fn narrowed(&mut self, _skill: &str, _broker: &Broker) {}
}
