//! All that a run has to say. Every kind of output is made from these.

use serde::Serialize;

use super::grant::SessionGrant;
use super::job::JobView;
use super::outcome::Status;
use super::usage::Usage;
use crate::broker::JailStatus;
use crate::broker::explain::Ruling;

#[derive(Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Start {
        provider: String,
        address: String,
        model: String,
        workspace: String,
        mode: String,
        sandbox: String,
        #[serde(skip)]
        is_jailed: bool,
        session: String,
    },
    Notice {
        message: String,
    },
    /// A piece of the model's reasoning.
    Reasoning {
        text: String,
    },
    /// A piece of the model's reply.
    Text {
        text: String,
    },
    /// The text and reasoning since the last `reply` must be discarded.
    Retry {
        cause: String,
        delay_ms: u128,
    },
    /// A whole reply. If it has no calls, it is the answer.
    Reply {
        text: String,
        tool_calls: usize,
        usage: Option<Usage>,
    },
    /// `arguments` is the model's own text where that is not JSON.
    ToolCall {
        id: String,
        name: String,
        arguments: serde_json::Value,
    },
    /// Lines from a command that is still running. Its result has them again.
    ToolOutput {
        id: String,
        text: String,
    },
    ToolResult {
        id: String,
        name: String,
        status: Status,
        output: String,
    },
    /// One of a subagent's own. `id` is that of the `delegate` call.
    Subagent {
        id: String,
        agent: String,
        event: Box<Event>,
    },
    /// Earlier turns have been replaced by a summary. The counts are estimates.
    Compacted {
        tokens_before: u64,
        tokens_after: u64,
    },
    /// A plan is saved here.
    Plan {
        path: String,
        #[serde(skip)]
        is_approved: bool,
    },
    Check(CheckRun),
    /// Only with `--debug`.
    Debug {
        message: String,
    },
    /// Always the last event.
    Finish {
        exit_code: u8,
        reason: FinishReason,
        answer: Option<String>,
        error: Option<String>,
        usage: Usage,
    },
    /// For a front end that a person steers. It is no part of `--json`.
    #[serde(skip)]
    Detail(Detail),
}

/// One run of the `--verify` command.
#[derive(Clone, Serialize)]
pub struct CheckRun {
    pub command: String,
    /// From 1.
    pub attempt: u32,
    pub passed: bool,
    pub exit_code: Option<i32>,
    pub output: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FinishReason {
    Done,
    Unverified,
    Budget,
    Iterations,
    Timeout,
    Interrupted,
    Error,
}

#[derive(Clone)]
pub enum Detail {
    /// The text that the current call would replace, or why it cannot be shown.
    Replacing(Result<String, String>),
    /// The denials that a person could lift and the jobs that they could stop, as after each call.
    DenialsAndJobs {
        denials: Vec<Ruling>,
        jobs: Vec<JobView>,
    },
    /// The mode or the jail has changed during a task.
    Changed {
        mode: String,
        jail: JailStatus,
    },
    Granted(SessionGrant),
    /// A reply with no calls may be sent back, so only `finish` has the answer.
    AnswersAreChecked,
    /// This file goes along with the request.
    Attached(String),
    /// Someone else's skill has been used, and this is the jail from now on.
    Narrowed {
        skill: String,
        jail: JailStatus,
    },
}

pub trait Observer {
    fn observe(&mut self, event: Event);

    fn notice(&mut self, message: &str) {
        self.observe(Event::Notice { message: message.into() });
    }
}

pub struct Discard;

impl Observer for Discard {
    fn observe(&mut self, _: Event) {}
}
