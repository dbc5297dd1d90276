//! A tool call's arguments, checked and typed.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::checklist::Checklist;
use super::memory;
use super::worker::{Operation, Patch};
use crate::protocol::{Tool, UserQuestion};

pub enum Call {
    Run(RunCommand),
    JobOutput(JobOutput),
    JobInput(JobInput),
    JobStop(JobId),
    File { tool: Tool, path: PathBuf, operation: Operation },
    Patch(Patch),
    WebFetch(WebFetch),
    UpdatePlan(Checklist),
    AskUser(UserQuestion),
    EnterPlanMode,
    ExitPlanMode(ProposedPlan),
    UserMemory(String),
    LoadSkill(LoadSkill),
    RunSkill(RunSkill),
    Delegate(Delegate),
    Recall(RecallQuery),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecallQuery {
    pub query: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delegate {
    pub agent: String,
    pub task: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoadSkill {
    pub name: String,
    pub file: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunSkill {
    pub name: String,
    pub script: String,
    #[serde(default)]
    pub args: Vec<String>,
}

/// The error is written for the model.
pub fn fields_of(arguments: &str) -> Result<Map<String, Value>, String> {
    match arguments.trim() {
        "" => Ok(Map::new()),
        text => serde_json::from_str(text)
            .map_err(|error| format!("the arguments are not a JSON object: {error}")),
    }
}

/// Unknown fields are refused throughout: a misnamed `directory`, ignored, would run the command
/// in the wrong place.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunCommand {
    pub command: String,
    pub directory: Option<PathBuf>,
    pub timeout: Option<NonZeroU64>,
    #[serde(default)]
    pub background: bool,
    #[serde(default)]
    pub terminal: bool,
    #[serde(default)]
    pub outside: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobId {
    pub id: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobOutput {
    pub id: u32,
    /// In seconds.
    #[serde(default)]
    pub wait: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobInput {
    pub id: u32,
    pub text: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebFetch {
    pub url: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProposedPlan {
    pub plan: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApplyPatch {
    #[serde(alias = "input")]
    patch: String,
    path: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SaveMemory {
    fact: String,
    #[serde(default)]
    scope: MemoryScope,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum MemoryScope {
    #[default]
    Project,
    User,
}

impl Call {
    /// The error is written for the model.
    pub fn parse(name: &str, arguments: &str, workspace: &Path) -> Result<Self, String> {
        let tool = Tool::named(name);
        let tool = tool.ok_or_else(|| format!("there is no tool named {name:?}"))?;
        let mut fields = fields_of(arguments)?;
        // Models often spell out the arguments that they do not use.
        fields.retain(|_, value| !value.is_null());

        match tool {
            Tool::RunCommand => typed(fields.into()).map(Self::Run),
            Tool::LoadSkill => typed(fields.into()).map(Self::LoadSkill),
            Tool::RunSkill => typed(fields.into()).map(Self::RunSkill),
            Tool::Delegate => typed(fields.into()).map(Self::Delegate),
            Tool::Recall => typed(fields.into()).map(Self::Recall),
            Tool::WebFetch => typed(fields.into()).map(Self::WebFetch),
            Tool::UpdatePlan => typed(fields.into()).map(Self::UpdatePlan),
            Tool::AskUser => typed(fields.into()).map(Self::AskUser),
            Tool::EnterPlanMode => Ok(Self::EnterPlanMode),
            Tool::ExitPlanMode => typed(fields.into()).map(Self::ExitPlanMode),
            Tool::ApplyPatch => {
                let ApplyPatch { patch, path } = typed(fields.into())?;
                let patch =
                    Patch::parse(&patch, path).map_err(|error| format!("nothing was changed: {error:#}"))?;
                patch.paths().try_for_each(refuse_tilde)?;
                Ok(Self::Patch(patch))
            }
            Tool::JobOutput | Tool::JobInput | Tool::JobStop => {
                // To a model an id is often text, whatever the schema says.
                let number = fields.get("id").and_then(Value::as_str).and_then(|id| id.parse::<u32>().ok());
                fields.extend(number.map(|id| ("id".to_owned(), id.into())));
                match tool {
                    Tool::JobOutput => typed(fields.into()).map(Self::JobOutput),
                    Tool::JobInput => typed(fields.into()).map(Self::JobInput),
                    _ => typed(fields.into()).map(Self::JobStop),
                }
            }
            Tool::SaveMemory => {
                let SaveMemory { fact, scope } = typed(fields.into())?;
                let line = memory::line_for(&fact)?;
                Ok(match scope {
                    MemoryScope::User => Self::UserMemory(line),
                    MemoryScope::Project => {
                        let path = memory::project_folder(workspace).join(memory::FILE_NAME);
                        Self::File { tool, path, operation: Operation::AddNote { line } }
                    }
                })
            }
            _ => {
                let path = match fields.remove("path") {
                    Some(Value::String(path)) => refuse_tilde(path.as_ref()).map(|()| path.into())?,
                    None if matches!(tool, Tool::Search | Tool::ListTree) => ".".into(),
                    _ => return Err("wrong arguments: `path` must be given, as a string".into()),
                };
                let operation = typed(Value::from_iter([(name, fields)]))?;
                Ok(Self::File { tool, path, operation })
            }
        }
    }
}

/// Taken literally it would make a folder named `~`, which invites `rm -r ~`.
fn refuse_tilde(path: &Path) -> Result<(), String> {
    if path.starts_with("~") {
        Err("`~` is not expanded in `path`; give an absolute path".into())
    } else {
        Ok(())
    }
}

fn typed<T: DeserializeOwned>(arguments: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(arguments).map_err(|error| format!("wrong arguments: {error}"))
}
