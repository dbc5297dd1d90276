//! Skills: instructions and scripts that may be anyone's, and get nothing that the user did not grant.

mod active;
mod approval;
mod bundle;
mod catalog;
pub mod draft;
pub mod file_ops;
mod in_session;
mod manifest;
mod registry;
mod run;
mod script;
mod skill_dir;
mod source;

pub use self::active::{SkillRestriction, Skills};
pub use self::approval::{Approval, ApprovalState, Granted};
pub use self::bundle::Bundle;
pub use self::catalog::{Catalog, Skill, project_skill_dir, user_skill_dir};
pub use self::manifest::{RequestedAccess, plain_name};
pub use self::registry::{Listing, Registry};
pub use self::run::run_script;
pub use self::script::Script;
pub use self::skill_dir::{Installed, Pin, Pins, SkillDir, check_name};
pub use self::source::{Fetched, Fetcher, SkillSource};
