//! Whether a call may be made at all. What an allowed call can reach is the jail's business.

mod action;
mod any_code;
mod authorizer;
mod blocks;
mod callback;
mod classifier;
mod decision;
mod matching;
#[cfg(test)]
mod tests;

pub use self::action::{Action, Confinement, OwnedAction, Placement, Proposal};
pub use self::authorizer::Authorizer;
pub use self::callback::Callback;
pub use self::classifier::Classifier;
pub use self::decision::{Judgement, Permissions, ToolLimits};
