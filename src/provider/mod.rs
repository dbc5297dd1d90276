//! Talking to a model. The conversation's types belong to no wire format.

mod anthropic;
mod chat;
mod choose;
mod client;
mod facts;
mod failure;
mod history;
mod lines;
mod ollama;
mod pieces;
mod transport;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::choose::{Endpoint, ModelChoice, NoProvider, check_address};
pub use self::client::{Client, Overflow};
pub use self::history::{BYTES_PER_TOKEN, estimate_tokens, tokens_in};
pub use self::transport::{http_client, read_body};
use crate::protocol::{ToolCall, ToolSpec, Usage};

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    User(String),
    Assistant(Reply),
    ToolResult(ToolResult),
}

/// Sessions store this type and those in it, so their fields are a file format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub ending: Ending,
    pub usage: Option<Usage>,
    /// Fields, such as reasoning, that the provider needs back in later requests.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub echo: Map<String, Value>,
    /// The provider and the model that wrote it. No other model is sent `echo`.
    #[serde(default)]
    pub author: String,
    /// A digest of how the conversation began, which a signature in `echo` is bound to.
    #[serde(default)]
    pub opening: String,
}

impl Reply {
    fn is_blank(&self) -> bool {
        self.text.trim().is_empty() && self.calls.is_empty()
    }
}

impl ToolCall {
    /// Servers parse the history too, and one broken call in it would fail every later request.
    fn sound_arguments(&self) -> Map<String, Value> {
        serde_json::from_str(&self.arguments).unwrap_or_default()
    }

    fn sound_name(&self) -> &str {
        if self.name.is_empty() { "unnamed" } else { &self.name }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub output: String,
    pub failed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Finished,
    /// The token limit cut the reply, so its calls cannot be trusted to be whole.
    OutOfTokens,
    Filtered,
    /// The task was stopped, and this is the text that had arrived.
    Interrupted,
}

impl ToolSpec {
    /// As OpenAI and Ollama both take it.
    fn as_function(&self) -> Value {
        json!({ "type": "function", "function": self })
    }
}

/// All that a model is shown for one reply.
#[derive(Clone, Copy)]
pub struct Prompt<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub messages: &'a [Message],
}

/// What can be shown while a reply is awaited.
#[derive(Debug)]
pub enum Progress<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    /// The attempt failed, and what it had sent must be discarded.
    Retry {
        cause: &'a str,
        delay: std::time::Duration,
    },
}

type OnProgress<'a> = dyn FnMut(Progress<'_>) + 'a;
