//! Talking to a model. The conversation's types belong to no wire format.

mod anthropic;
mod chat;
mod choose;
mod client;
mod facts;
mod failure;
mod history;
mod kind;
mod lines;
mod ollama;
mod pieces;
mod transport;

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::choose::{Endpoint, ModelChoice, NoProvider, check_address};
pub use self::client::{Client, Overflow};
pub use self::history::{BYTES_PER_TOKEN, estimate_tokens, tokens_in};
pub use self::kind::ProviderKind;
pub use self::transport::{http_client, read_body};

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
    /// Fields, such as reasoning, that the provider refuses to go on without.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub echo: Map<String, Value>,
    /// The provider and the model that wrote it. No other gets `echo`.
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
    /// As for `Reply::echo`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub echo: Map<String, Value>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The whole prompt, its cached parts included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
}

impl Usage {
    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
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

/// How much the model reasons before it answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Thinking {
    None,
    #[default]
    Normal,
    Extended,
}

/// What can be shown while a reply is awaited.
#[derive(Debug)]
pub enum Progress<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    /// The attempt failed, and what it had sent is void.
    Retry {
        cause: &'a str,
        delay: std::time::Duration,
    },
}

type OnProgress<'a> = dyn FnMut(Progress<'_>) + 'a;
