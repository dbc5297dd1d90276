//! The types that pass between a session and a front end, and between the agent loop and the tools.

mod approval;
mod event;
mod grant;
mod image;
mod job;
mod outcome;
mod tool;
mod usage;

pub use self::approval::{
    Answer, ApprovalRequest, Approver, Draft, GrantAnswer, GrantQuestion, Nobody, PlanAnswer, SkillAnswer,
    SkillQuestion, UserQuestion,
};
pub use self::event::{CheckRun, Detail, Discard, Event, FinishReason, Observer};
pub use self::grant::SessionGrant;
pub use self::image::{Image, ImageFormat};
pub use self::job::JobView;
pub use self::outcome::{Outcome, Status, ToolError};
pub use self::tool::{Tool, ToolCall, ToolSpec, subject_of};
pub use self::usage::Usage;
