//! The messages of a conversation, independent of any wire format.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::protocol::{Image, ToolCall, Usage};

/// The field of [`Reply::echo`] for Anthropic's content blocks, which must go back in order if any is signed.
pub const ANTHROPIC_BLOCKS: &str = "blocks";
/// The field for the output items of the Responses format, which go back as they came.
pub const RESPONSE_ITEMS: &str = "items";

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    User(String),
    Assistant(Reply),
    ToolResult(ToolResult),
    /// It follows the request, or all the results, that it belongs to.
    Image(Image),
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
    pub(super) fn is_blank(&self) -> bool {
        self.text.trim().is_empty() && self.calls.is_empty()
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
