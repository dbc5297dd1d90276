//! The names by which the model and the user's rules know the tools.

use std::fmt;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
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
}

impl Tool {
    pub const ALL: [Self; 9] = [
        Self::RunCommand,
        Self::JobOutput,
        Self::JobStop,
        Self::ReadFile,
        Self::WriteFile,
        Self::EditFile,
        Self::ApplyPatch,
        Self::Search,
        Self::ListTree,
    ];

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
        }
    }

    pub fn edits(self) -> bool {
        matches!(self, Self::WriteFile | Self::EditFile | Self::ApplyPatch)
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
