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
    JobInput,
    WebFetch,
    UpdatePlan,
    AskUser,
    EnterPlanMode,
    ExitPlanMode,
    Delegate,
    Recall,
}

impl Tool {
    pub const ALL: [Self; 20] = [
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
        Self::JobInput,
        Self::WebFetch,
        Self::UpdatePlan,
        Self::AskUser,
        Self::EnterPlanMode,
        Self::ExitPlanMode,
        Self::Delegate,
        Self::Recall,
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
            Self::JobInput => "job_input",
            Self::WebFetch => "web_fetch",
            Self::UpdatePlan => "update_plan",
            Self::AskUser => "ask_user",
            Self::EnterPlanMode => "enter_plan_mode",
            Self::ExitPlanMode => "exit_plan_mode",
            Self::Delegate => "delegate",
            Self::Recall => "recall",
        }
    }

    /// Whether its result is for the model, and of little interest to the user.
    pub fn only_reads(self) -> bool {
        matches!(
            self,
            Self::ReadFile | Self::Search | Self::ListTree | Self::LoadSkill | Self::WebFetch | Self::Recall
        )
    }

    /// Whether a rule can match its command or its path.
    pub fn takes_pattern(self) -> bool {
        self.writes() || matches!(self, Self::RunCommand | Self::ReadFile | Self::Search | Self::ListTree)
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

/// What a call is about, for a heading.
pub fn subject_of(arguments: &Value) -> String {
    let fields = [
        "command", "query", "path", "glob", "url", "id", "text", "name", "script", "fact", "question",
        "agent", "task",
    ];
    let given = fields.iter().map(|name| &arguments[name]).filter(|it| !it.is_null());
    Vec::from_iter(given.map(|it| it.as_str().map_or_else(|| it.to_string(), String::from))).join(" ")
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

impl ToolCall {
    /// The model's own text, where that is not JSON.
    pub fn parsed_arguments(&self) -> Value {
        serde_json::from_str(&self.arguments).unwrap_or_else(|_| Value::from(&*self.arguments))
    }
}
