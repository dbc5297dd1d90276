//! The sections that no other module owns.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::model::Thinking;

/// Keys that have no effect. Their values are dropped, since some are tokens.
pub type Unused = BTreeMap<String, IgnoredAny>;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct WorkspaceSettings {
    /// Where a task works when it is started outside any repository.
    pub default_root: Option<String>,
    /// Makes `accept-edits` the default mode.
    pub allow_dangerous_ops: bool,
    #[serde(flatten)]
    #[schemars(skip)]
    pub(super) unused: Unused,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct AgentSettings {
    /// The most replies in one task.
    pub max_iterations: NonZeroU32,
    /// In seconds.
    pub tool_timeout: NonZeroU32,
    /// In seconds.
    pub run_timeout: NonZeroU32,
    pub thinking_level: Thinking,
    /// The `review` subagent reads each task's changes, and its findings go back once.
    pub reflection: bool,
    /// Describes each step on stderr.
    pub debug: bool,
    /// Whether the terminal queues a request that is sent while the agent works.
    pub enable_request_queue: bool,
    #[serde(flatten)]
    #[schemars(skip)]
    pub(super) unused: Unused,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self {
            max_iterations: const { NonZeroU32::new(100).unwrap() },
            tool_timeout: const { NonZeroU32::new(900).unwrap() },
            run_timeout: const { NonZeroU32::new(7200).unwrap() },
            thinking_level: Thinking::Normal,
            reflection: false,
            debug: false,
            enable_request_queue: true,
            unused: Unused::new(),
        }
    }
}

/// More folders with definitions of subagents.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, expecting = "a table")]
pub struct ExternalAgents {
    pub enabled: bool,
    pub paths: Vec<String>,
}

impl Default for ExternalAgents {
    fn default() -> Self {
        Self { enabled: true, paths: Vec::new() }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct CommunitySkills {
    /// A git repository that lists skills, such as a Claude marketplace.
    pub registry_url: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub(super) unused: Unused,
}

/// The interactive terminal.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct UiSettings {
    /// auto, dark, light, darkcolorblind or lightcolorblind.
    pub theme: Option<String>,
    /// en-US or zh-CN. By default it follows the environment.
    pub locale: Option<String>,
    pub show_thinking: bool,
    pub terminal_bell: bool,
    pub show_completion_notification: bool,
    /// How much is shown of what a read or a search found. The model gets all of it.
    pub read_file_char_limit: usize,
    #[serde(flatten)]
    #[schemars(skip)]
    pub(super) unused: Unused,
}

impl Default for UiSettings {
    fn default() -> Self {
        Self {
            theme: None,
            locale: None,
            show_thinking: true,
            terminal_bell: true,
            show_completion_notification: true,
            read_file_char_limit: 300,
            unused: Unused::new(),
        }
    }
}
