//! The `hooks` settings.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::sections::Unused;
use crate::broker::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookEvent {
    PreCommand,
    PostCommand,
    OnError,
    OnComplete,
}

impl HookEvent {
    pub const ALL: [Self; 4] = [Self::PreCommand, Self::PostCommand, Self::OnError, Self::OnComplete];

    pub fn name(self) -> &'static str {
        match self {
            Self::PreCommand => "preCommand",
            Self::PostCommand => "postCommand",
            Self::OnError => "onError",
            Self::OnComplete => "onComplete",
        }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct HookSettings {
    /// Runs before each command. If it fails, the command is denied.
    pre_command: Option<HookSetting>,
    /// Runs when a command has ended.
    post_command: Option<HookSetting>,
    /// Runs when a task has failed.
    on_error: Option<HookSetting>,
    /// Runs when a task has its answer.
    on_complete: Option<HookSetting>,
    /// In seconds.
    pub timeout: Option<NonZeroU32>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unused: Unused,
}

/// A shell line. It runs on the host, unless it asks for the sandbox or names a file that the sandbox can write.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a hook is a shell line, or a table with `command` and `sandbox`"
)]
#[schemars(rename = "Hook")]
pub enum HookSetting {
    Line(String),
    Table {
        command: String,
        #[serde(default)]
        sandbox: bool,
    },
}

impl HookSetting {
    pub fn line(&self) -> &str {
        let (Self::Line(line) | Self::Table { command: line, .. }) = self;
        line.trim()
    }

    pub fn place(&self) -> Place {
        if matches!(self, Self::Table { sandbox: true, .. }) { Place::Jail } else { Place::Outside }
    }
}

impl HookSettings {
    pub fn hook(&self, event: HookEvent) -> Option<&HookSetting> {
        let hook = match event {
            HookEvent::PreCommand => &self.pre_command,
            HookEvent::PostCommand => &self.post_command,
            HookEvent::OnError => &self.on_error,
            HookEvent::OnComplete => &self.on_complete,
        };
        hook.as_ref().filter(|hook| !hook.line().is_empty())
    }
}
