//! The user's own tools: each a command line in a JSON file. It runs in the session's jail, and gets its arguments in
//! variables, so that none can become a part of the line.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::mcp::portable;
use super::permissions::{Action, Confinement};
use super::schema::Schema;
use super::{CallContext, Toolbox};
use crate::broker::Place;
use crate::config::CUSTOM_PREFIX;
use crate::protocol::{Outcome, ToolError, ToolSpec};
use crate::tools::{RunningCommand, ToolContext, definitions_in, fields_of};

const MAX_TOOLS: usize = 32;
const MAX_NAME_BYTES: usize = 48;
/// The kernel takes 128 KiB for a variable.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;

#[derive(Clone)]
pub struct CustomTool {
    /// With its prefix.
    pub(super) name: String,
    description: String,
    parameters: Schema,
    line: String,
}

#[derive(Deserialize)]
struct Written {
    name: Option<String>,
    description: String,
    parameters: Option<Value>,
    #[serde(alias = "handler")]
    command: String,
}

impl CustomTool {
    /// Returns the problems too, each with its path.
    pub fn all(context: ToolContext<'_>) -> (Vec<Self>, Vec<String>) {
        let (mut tools, mut problems) = (Vec::<Self>::new(), Vec::new());
        let folder = context.broker.spec().host().autohand_home.join("tools");
        for (path, text) in definitions_in(&folder, &["json"], &[], context) {
            let parse = || {
                // A rule that allows the tool would then allow whatever the model has written.
                ensure!(!context.broker.jail_can_change(&path), "the sandbox can change it");
                ensure!(tools.len() < MAX_TOOLS, "there may be {MAX_TOOLS} custom tools");
                let tool = Self::parse(&path, &text.map_err(anyhow::Error::msg)?)?;
                ensure!(
                    tools.iter().all(|other| other.name != tool.name),
                    "there is already a tool named {}",
                    tool.name
                );
                Ok(tool)
            };
            match parse() {
                Ok(tool) => tools.push(tool),
                Err(error) => problems.push(format!("the tool {} is left out: {error:#}", path.display())),
            }
        }
        (tools, problems)
    }

    fn parse(file: &Path, text: &str) -> Result<Self> {
        let Written { name, description, parameters, command } = serde_json::from_str(text)?;
        let name = name.unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into());
        let parameters = Schema::compile(parameters.unwrap_or(json!({"type": "object", "properties": {}})))?;
        let names =
            Vec::from_iter(parameters.written["properties"].as_object().into_iter().flat_map(|it| it.keys()));
        for name in names.iter().copied().chain([&name]) {
            let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
            ensure!(
                is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
                "{name:?}: a name has up to {MAX_NAME_BYTES} ASCII letters, digits, `-` and `_`"
            );
        }
        ensure!(!command.trim().is_empty(), "its `command` is empty");
        Ok(Self {
            name: format!("{CUSTOM_PREFIX}{name}"),
            line: with_variables(&command, &names),
            description,
            parameters,
        })
    }

    pub(super) fn spec(&self) -> ToolSpec {
        let parameters = portable(self.parameters.written.clone());
        ToolSpec { name: self.name.clone(), description: self.description.clone(), parameters }
    }

    fn variables(&self, arguments: &str) -> Result<Vec<(String, String)>, String> {
        let mut fields = fields_of(arguments)?;
        fields.retain(|_, value| !value.is_null());
        self.parameters
            .check(&fields.clone().into())
            .map_err(|misfit| format!("wrong arguments: {misfit}"))?;
        let variable = |(name, value): (String, Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            match self.parameters.written["properties"].get(&name) {
                None => Err(format!("wrong arguments: there is no `{name}`")),
                Some(_) if text.contains('\0') || text.len() > MAX_ARGUMENT_BYTES => {
                    Err(format!("`{name}` must be text of at most 120 KiB"))
                }
                Some(_) => Ok((variable_for(&name), text)),
            }
        };
        fields.into_iter().map(variable).collect()
    }
}

fn variable_for(name: &str) -> String {
    format!("ARG_{}", name.to_uppercase().replace('-', "_"))
}

/// Puts a parameter's variable where `{{name}}` stands, quoted to suit the place. Outside quotes, an argument that is
/// not given leaves no word.
fn with_variables(mut command: &str, names: &[&String]) -> String {
    let (mut line, mut quote, mut is_escaped) = (String::new(), None, false);
    while let Some(letter) = command.chars().next() {
        let placeholder = command.strip_prefix("{{").and_then(|rest| rest.split_once("}}"));
        if let Some((name, rest)) = placeholder.filter(|(name, _)| names.iter().any(|it| *it == name.trim()))
        {
            let variable = variable_for(name.trim());
            line.push_str(&match quote {
                Some('"') => format!("${{{variable}}}"),
                Some(_) => format!("'\"${variable}\"'"),
                None => format!("${{{variable}+\"${variable}\"}}"),
            });
            command = rest;
            continue;
        }
        if matches!(letter, '"' | '\'') && !is_escaped && quote.is_none_or(|open| open == letter) {
            quote = quote.xor(Some(letter));
        }
        is_escaped = letter == '\\' && !is_escaped && quote != Some('\'');
        line.push(letter);
        command = &command[letter.len_utf8()..];
    }
    line
}

impl Toolbox {
    pub(super) fn run_custom(
        &mut self,
        tool: &CustomTool,
        call: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        let (variables, context) =
            (tool.variables(&call.written.arguments).map_err(ToolError::Failed)?, call.context);
        let is_jailed = self.authorizer.permissions().is_confined();
        self.approve(
            Action::External(&tool.name, Confinement { is_jailed, is_connected_outward: !is_jailed }),
            call,
        )?;
        let variables = Vec::from_iter(variables.iter().map(|(name, value)| (&**name, &**value)));
        self.hooks.check_command(&tool.line, context, call.observer)?;
        RunningCommand::start_with(
            context.broker,
            &variables,
            &tool.line,
            context.workspace.cwd.clone(),
            Place::Jail,
        )?
        .finish(context, None, &mut |lines| self.show(lines, call))
    }
}
