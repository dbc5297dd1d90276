//! What a session and a front end say to each other, and what the loop and the tools do.

mod approval;
mod event;
mod job;
mod outcome;
mod tool;
mod usage;

pub use self::approval::{Answer, ApprovalRequest, Approver, Nobody};
pub use self::event::{Detail, Event, Observer};
pub use self::job::JobView;
pub use self::outcome::{Outcome, Status, ToolError};
pub use self::tool::{Tool, ToolCall, ToolSpec};
pub use self::usage::Usage;
