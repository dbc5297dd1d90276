//! The user's own tools: each a command line in a JSON file. It runs in the session's jail, and gets its arguments in
//! variables, so that none can become a part of the line.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::mcp::portable;
use super::schema::Schema;
use super::{CallContext, Toolbox};
use crate::base::shell::Quoting;
use crate::broker::Place;
use crate::config::CUSTOM_PREFIX;
use crate::protocol::{Outcome, ToolError, ToolSpec};
use crate::tools::{RunningCommand, ToolContext, definitions_in, fields_of};

const MAX_TOOLS: usize = 32;
const MAX_PLACEHOLDERS: usize = 64;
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
#[serde(deny_unknown_fields)]
struct Written {
    name: Option<String>,
    description: String,
    parameters: Option<Value>,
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
        ensure!(parameters.written["type"] == "object", "its `parameters` must have the type `object`");
        let names =
            Vec::from_iter(parameters.written["properties"].as_object().into_iter().flat_map(|it| it.keys()));
        for name in names.iter().copied().chain([&name]) {
            ensure!(
                is_name(name),
                "{name:?}: a name has up to {MAX_NAME_BYTES} ASCII letters, digits, `-` and `_`"
            );
        }
        let variables = BTreeSet::from_iter(names.iter().map(|name| variable_for(name)));
        ensure!(variables.len() == names.len(), "two of its parameters would share a variable");
        ensure!(!command.trim().is_empty(), "its `command` is empty");
        Ok(Self {
            name: format!("{CUSTOM_PREFIX}{name}"),
            line: with_variables(&command, &names)?,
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

/// Puts a parameter's variable where `{{name}}` stands. Outside quotes, an argument that is not given leaves no word.
fn with_variables(command: &str, names: &[&String]) -> Result<String> {
    let placeholder_at = |(start, _): (usize, &str)| {
        let inner = command[start + 2..].split_once("}}")?.0;
        is_name(inner.trim()).then(|| (start..start + inner.len() + 4, inner.trim()))
    };
    let placeholders = Vec::from_iter(command.match_indices("{{").filter_map(placeholder_at));
    ensure!(placeholders.len() <= MAX_PLACEHOLDERS, "it has more than {MAX_PLACEHOLDERS} placeholders");
    // The parser would take the braces for the shell's.
    let mut as_words = command.to_owned();
    for (range, _) in &placeholders {
        as_words.replace_range(range.clone(), &"_".repeat(range.len()));
    }
    let mut line = command.to_owned();
    for (range, name) in placeholders.into_iter().rev() {
        let quoting = Quoting::at(&as_words, range.start).context("its `command` has a syntax error")?;
        let variable = variable_for(name);
        let word = match (names.iter().any(|it| *it == name), quoting) {
            (true, Quoting::Expands) => format!("${{{variable}+\"${variable}\"}}"),
            (true, Quoting::Single) => format!("'\"${variable}\"'"),
            (false, Quoting::Expands) => bail!("it has no parameter for {}", &command[range]),
            (true, Quoting::OtherLiteral) => {
                bail!("{} stands where no variable is expanded", &command[range])
            }
            // It may belong to a template of the program's own.
            (false, _) => continue,
        };
        line.replace_range(range, &word);
    }
    Ok(line)
}

fn is_name(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
        && (1..=MAX_NAME_BYTES).contains(&text.len())
}

impl Toolbox {
    pub(super) fn run_custom(
        &mut self,
        tool: &CustomTool,
        call: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        let (variables, context) =
            (tool.variables(&call.written.arguments).map_err(ToolError::Failed)?, call.context);
        self.approve(self.in_own_jail(&tool.name), call)?;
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
