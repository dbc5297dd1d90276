//! A tool call, as the permission rules see it.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::protocol::Tool;

/// A call, reduced to what rules look at.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    Command {
        line: &'a str,
        placement: Placement,
    },
    /// Both paths are absolute. `resolved` is where `named` leads once symlinks are followed.
    File {
        tool: Tool,
        named: &'a Path,
        resolved: &'a Path,
    },
    /// A tool that needs no approval, such as `job_output` or `load_skill`.
    Plain(Tool),
    /// A note for all of the user's projects, which is kept outside the jail.
    UserMemory,
    /// A tool that needs approval like a command, and that rules match by name only, such as an MCP tool.
    External(&'a str, Confinement),
}

impl<'a> Action<'a> {
    pub(super) fn tool(self) -> &'a str {
        match self {
            Self::Command { .. } => Tool::RunCommand.name(),
            Self::File { tool, .. } | Self::Plain(tool) => tool.name(),
            Self::UserMemory => Tool::SaveMemory.name(),
            Self::External(name, _) => name,
        }
    }
}

/// An [`Action`] that can go to another thread.
pub enum OwnedAction {
    Command(String, Placement),
    File(Tool, PathBuf, PathBuf),
    Plain(Tool),
    UserMemory,
    External(String, Confinement),
}

impl OwnedAction {
    pub fn of(action: Action<'_>) -> Self {
        match action {
            Action::Command { line, placement } => Self::Command(line.into(), placement),
            Action::File { tool, named, resolved } => Self::File(tool, named.into(), resolved.into()),
            Action::Plain(tool) => Self::Plain(tool),
            Action::UserMemory => Self::UserMemory,
            Action::External(name, confinement) => Self::External(name.into(), confinement),
        }
    }

    pub fn as_action(&self) -> Action<'_> {
        match self {
            Self::Command(line, placement) => Action::Command { line, placement: *placement },
            Self::File(tool, named, resolved) => Action::File { tool: *tool, named, resolved },
            Self::Plain(tool) => Action::Plain(*tool),
            Self::UserMemory => Action::UserMemory,
            Self::External(name, confinement) => Action::External(name, *confinement),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Inside,
    /// The user listed the command in `excludedCommands`.
    Excluded,
    /// The model asked for `outside: true`.
    AskedToLeave,
}

/// How an MCP server or a skill's script is confined.
#[derive(Clone, Copy, Debug)]
pub struct Confinement {
    pub is_jailed: bool,
    /// Its input can leave the machine, or reach a program on the host.
    pub is_connected_outward: bool,
}

/// A call that awaits approval.
#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub action: Action<'a>,
    pub arguments: &'a Value,
    /// What the user has asked for in this session, oldest first.
    pub requests: &'a [String],
}

/// The pattern by which a rule names the user's memory.
pub(super) const USER_MEMORY: &str = "user";

pub(super) fn user_memory_rule() -> String {
    format!("{}:{USER_MEMORY}", Tool::SaveMemory)
}
