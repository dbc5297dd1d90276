//! Approves, routes and runs one tool call. It knows no conversation.

mod answer_schema;
mod command_calls;
mod custom;
mod dispatch;
mod file_calls;
pub mod front_matter;
pub mod hooks;
pub mod mcp;
pub mod permissions;
mod person;
pub mod plugins;
mod read_ahead;
pub mod schema;
mod skill_calls;
mod skill_restriction;
pub mod skills;
pub mod subagents;
mod tool_list;

pub use self::answer_schema::AnswerSchema;
pub use self::custom::CustomTool;
pub use self::dispatch::{CallContext, Reporting, Toolbox};
