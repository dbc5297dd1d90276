//! The types that pass between a session and a front end, and between the agent loop and the tools.

mod approval;
mod event;
mod job;
mod outcome;
mod tool;
mod usage;

pub use self::approval::{Answer, ApprovalRequest, Approver, Nobody, SkillAnswer, SkillQuestion};
pub use self::event::{Detail, Event, Observer};
pub use self::job::JobView;
pub use self::outcome::{Outcome, Status, ToolError};
pub use self::tool::{Tool, ToolCall, ToolSpec};
pub use self::usage::Usage;
