//! A tool call, as an editor shows it.

use std::path::Path;

use serde_json::{Value, json};

use crate::base::files::normalised;
use crate::base::text::{fence_for, inert, without_colours};
use crate::protocol::{Status, Tool, subject_of};
use crate::tools::{Call, Operation};

const MAX_TITLE_CHARS: usize = 200;
const MAX_LIVE_BYTES: usize = 8 << 10;

pub struct ShownCall {
    /// A model may use its own ids twice.
    pub id: String,
    pub name: String,
    pub arguments: Value,
    /// What `write_file` replaces.
    pub old: Option<String>,
    /// The end of what a running command has printed.
    output: String,
}

impl ShownCall {
    pub fn new(id: String, name: String, arguments: Value) -> Self {
        Self { id, name, arguments, old: None, output: String::new() }
    }

    /// Relative paths start at `cwd`.
    pub fn announcement(&self, subagent: Option<&str>, cwd: &Path) -> Value {
        let tool = Tool::named(&self.name);
        let kind = match tool {
            Some(Tool::ReadFile | Tool::LoadSkill) => "read",
            Some(Tool::Search | Tool::ListTree | Tool::Recall) => "search",
            Some(Tool::RunCommand | Tool::RunSkill | Tool::JobInput) => "execute",
            Some(Tool::WebFetch) => "fetch",
            Some(Tool::Delegate | Tool::UpdatePlan) => "think",
            Some(Tool::EnterPlanMode | Tool::ExitPlanMode) => "switch_mode",
            Some(tool) if tool.writes() => "edit",
            _ => "other",
        };
        let verb = if tool == Some(Tool::RunCommand) { "$" } else { &self.name };
        let by = subagent.map(|name| format!("{name}: ")).unwrap_or_default();
        let title = format!(
            "{by}{verb} {:.MAX_TITLE_CHARS$}",
            inert(&subject_of(&self.arguments)).replace('\n', " ")
        );
        let path = self.arguments["path"].as_str().map(|path| json!({"path": absolute(path.as_ref(), cwd)}));
        json!({
            "toolCallId": self.id,
            "title": title.trim_end(),
            "kind": kind,
            "status": "in_progress",
            "rawInput": self.arguments,
            "locations": Vec::from_iter(path),
            "content": self.diffs(cwd),
        })
    }

    pub fn progress(&mut self, lines: &str) -> Value {
        self.output.push_str(lines);
        self.output.drain(..self.output.ceil_char_boundary(self.output.len().saturating_sub(MAX_LIVE_BYTES)));
        json!({"toolCallId": self.id, "content": [verbatim(&without_colours(&self.output))]})
    }

    pub fn ending(&self, status: Status, output: &str, cwd: &Path) -> Value {
        let diffs = Some(self.diffs(cwd)).filter(|diffs| status == Status::Ok && !diffs.is_empty());
        json!({
            "toolCallId": self.id,
            "status": if status == Status::Ok { "completed" } else { "failed" },
            "content": diffs.unwrap_or_else(|| vec![verbatim(&without_colours(output))]),
        })
    }

    /// Empty unless it edits files.
    pub fn diffs(&self, cwd: &Path) -> Vec<Value> {
        let diff = |path: &Path, old: Option<String>, new: String| json!({"type": "diff", "path": absolute(path, cwd), "oldText": old, "newText": new});
        match self.parsed(cwd) {
            Some(Call::File { path, operation: Operation::WriteFile { contents }, .. }) => {
                vec![diff(&path, self.old.clone(), contents)]
            }
            Some(Call::File {
                path, operation: Operation::EditFile { old_string, new_string, .. }, ..
            }) => {
                vec![diff(&path, Some(old_string), new_string)]
            }
            Some(Call::Patch(patch)) => {
                patch.excerpts().map(|(path, old, new)| diff(path, old, new)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The entries, if it is a checklist.
    pub fn plan(&self, cwd: &Path) -> Option<Value> {
        let Call::UpdatePlan(checklist) = self.parsed(cwd)? else { return None };
        Some(
            checklist
                .steps()
                .map(|(step, status)| json!({"content": step, "priority": "medium", "status": status}))
                .collect(),
        )
    }

    fn parsed(&self, cwd: &Path) -> Option<Call> {
        Call::parse(&self.name, &self.arguments.to_string(), cwd).ok()
    }
}

fn absolute(path: &Path, cwd: &Path) -> String {
    normalised(&cwd.join(path)).to_string_lossy().into()
}

pub fn verbatim(text: &str) -> Value {
    json!({"type": "content", "content": {"type": "text", "text": fenced(text)}})
}

/// Editors take text for Markdown, and would load the images that it names.
pub fn fenced(text: &str) -> String {
    let fence = fence_for(text);
    format!("{fence}\n{}\n{fence}", inert(text.trim_end()))
}
