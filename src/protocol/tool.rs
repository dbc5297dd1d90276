//! The names by which the model and the user's rules know the tools.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    RunCommand,
    JobOutput,
    JobStop,
    ReadFile,
    WriteFile,
    EditFile,
    ApplyPatch,
    Search,
    ListTree,
    SaveMemory,
    LoadSkill,
    RunSkill,
}

impl Tool {
    pub const ALL: [Self; 12] = [
        Self::RunCommand,
        Self::JobOutput,
        Self::JobStop,
        Self::ReadFile,
        Self::WriteFile,
        Self::EditFile,
        Self::ApplyPatch,
        Self::Search,
        Self::ListTree,
        Self::SaveMemory,
        Self::LoadSkill,
        Self::RunSkill,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::RunCommand => "run_command",
            Self::JobOutput => "job_output",
            Self::JobStop => "job_stop",
            Self::ReadFile => "read_file",
            Self::WriteFile => "write_file",
            Self::EditFile => "edit_file",
            Self::ApplyPatch => "apply_patch",
            Self::Search => "search",
            Self::ListTree => "list_tree",
            Self::SaveMemory => "save_memory",
            Self::LoadSkill => "load_skill",
            Self::RunSkill => "run_skill",
        }
    }

    pub fn is_for_skills(self) -> bool {
        matches!(self, Self::LoadSkill | Self::RunSkill)
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::WriteFile | Self::EditFile | Self::ApplyPatch | Self::SaveMemory)
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
    /// Fields that the provider needs back with this call, such as a signature.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub echo: Map<String, Value>,
}
