//! The settings files: where they are, and what they may hold.

mod auto_mode;
mod edit;
mod editor;
mod export;
mod format;
mod hooks;
pub mod mcp;
mod messages;
mod model;
mod parse;
mod path_pattern;
mod permissions;
mod project;
mod provider_kind;
mod read;
mod root;
mod rule;
mod schema;
mod secret;
mod sections;
mod setting;
#[cfg(test)]
mod tests;
pub mod trust;
mod user_file;

pub use self::auto_mode::{AUTO_MODE_DEFAULTS, AutoRules};
pub use self::edit::ConfigEdit;
pub use self::editor::ConfigEditor;
pub use self::export::without_secrets;
pub use self::format::{Format, Table};
pub use self::hooks::{HookEvent, HookSetting};
pub use self::model::{Api, ProviderSettings, Thinking, temperature};
pub use self::parse::{read_json_table, read_table, usual_name};
pub use self::path_pattern::{Anchors, PathPattern};
pub use self::permissions::{Mode, PermissionSettings};
pub use self::project::has_settings;
pub use self::provider_kind::{ANTHROPIC_TOKEN, LOCAL_SERVER, ProviderKind};
pub use self::root::Config;
pub use self::rule::{CUSTOM_PREFIX, Effect, Matcher, PermissionRule, ToolPattern};
pub use self::schema::json_schema;
pub use self::secret::{HIDDEN_KEY, Secret, Secrets};
pub use self::sections::UiSettings;
pub use self::setting::Setting;
pub use self::user_file::{UserFile, load};
