//! Chooses a model, sends it a conversation in its wire format, and reads the reply.

mod anthropic;
mod chat;
mod choose;
mod client;
mod conversation;
mod embeddings;
mod endpoint;
mod facts;
mod failure;
mod history;
mod lines;
mod ollama;
mod pieces;
mod progress;
mod refusals;
mod request;
mod responses;
mod transport;

pub use self::choose::{ModelChoice, NoProvider, check_address};
pub use self::client::{Client, Overflow};
pub use self::conversation::{Ending, Message, Reply, ToolResult};
pub use self::embeddings::Embedder;
pub use self::endpoint::Endpoint;
pub use self::history::{BYTES_PER_TOKEN, estimate_tokens, tokens_in};
pub use self::progress::Progress;
pub use self::request::Prompt;
