//! What the model can do.

mod call;
mod capture;
mod checklist;
mod command;
mod context;
mod definitions;
mod files;
mod jobs;
pub mod memory;
pub mod recall;
mod specs;
pub mod worker;

pub use self::call::{Call, Delegate, LoadSkill, RunCommand, RunSkill, fields_of};
pub use self::capture::{Capture, Clipped};
pub use self::command::RunningCommand;
pub use self::context::{SessionJail, ToolContext};
pub use self::definitions::definitions_in;
pub use self::files::Files;
pub use self::jobs::Jobs;
pub use self::worker::{Operation, Patch};
