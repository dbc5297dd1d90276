//! What every wire format builds its request from.

use serde_json::{Map, Value, json};

use super::conversation::Message;
use crate::config::Thinking;
use crate::protocol::{ToolCall, ToolSpec};

/// All that a model is shown for one reply.
#[derive(Clone, Copy)]
pub struct Prompt<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub messages: &'a [Message],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tuning {
    pub temperature: Option<f64>,
    pub thinking: Thinking,
    pub max_tokens: Option<u64>,
    /// A model that does not reason refuses to be asked for it.
    pub refuses_encrypted_reasoning: bool,
}

impl ToolCall {
    /// Servers parse the history too, and one broken call in it would fail every later request.
    pub(super) fn valid_arguments(&self) -> Map<String, Value> {
        serde_json::from_str(&self.arguments).unwrap_or_default()
    }

    pub(super) fn valid_name(&self) -> &str {
        if self.name.is_empty() { "unnamed" } else { &self.name }
    }
}

impl ToolSpec {
    /// As OpenAI and Ollama both take it.
    pub(super) fn as_function(&self) -> Value {
        json!({ "type": "function", "function": self })
    }
}
