//! Talking to a model. The conversation's types belong to no wire format.

mod chat;
mod choose;
mod client;
mod failure;
mod kind;
mod transport;

use serde::Serialize;
use serde_json::{Map, Value};

pub use self::choose::{Choice, Endpoint, choose};
pub use self::client::Client;
pub use self::kind::{Kind, LOCAL_SERVER};

#[derive(Clone, Debug)]
pub enum Message {
    System(String),
    User(String),
    Assistant(Reply),
    ToolResult { call_id: String, output: String },
}

/// A reply that arrived whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub ending: Ending,
    pub usage: Option<Usage>,
    /// Fields, such as reasoning, that the provider refuses to go on without.
    pub echo: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
    /// As for `Reply::echo`.
    pub echo: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    /// The token limit cut the reply, so its calls cannot be trusted to be whole.
    OutOfTokens,
    Filtered,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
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
