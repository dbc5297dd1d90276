//! Checks a settings file's text, and turns it into a [`Config`].

use std::io::Read;
use std::path::Path;

use anyhow::Context;
use serde_json::Value;

use super::format::{Format, ParseError, Table};
use super::messages;
use super::read::{text_at, text_of};
use super::root::Config;

/// A misspelling of one of these would drop every restriction under it.
const STRICT_SECTIONS: [&str; 4] = ["sandbox", "permissions", "autoMode", "disableAutoMode"];

/// These describe a file, and set nothing.
pub const LABELS: [&str; 2] = ["$schema", "version"];

/// Other names for the lists under `permissions`.
pub const ALIASES: [(&str, &str); 2] = [("allowList", "whitelist"), ("denyList", "blacklist")];

/// Checked settings from a file other than the config.
pub fn read_table(path: &Path) -> anyhow::Result<Table> {
    table_of(path, Format::of(path)?, text_at(path))
}

/// Checked settings from a stream of JSON, which errors call `name`.
pub fn read_json_table(name: &str, stream: impl Read) -> anyhow::Result<Table> {
    table_of(name.as_ref(), Format::Json, text_of(stream))
}

fn table_of(name: &Path, format: Format, text: anyhow::Result<String>) -> anyhow::Result<Table> {
    let text = text.with_context(|| format!("cannot read {}", name.display()))?;
    Ok(parse(format, &text).map_err(|error| error.in_file(name))?.0)
}

/// The name that a step of a key has in a parsed table.
pub fn usual_name(step: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == step).map_or(step, |(_, name)| name)
}

/// The file as a table with one name for each key, and what it means by itself.
pub fn parse(format: Format, text: &str) -> Result<(Table, Config), ParseError> {
    let mut tree = format.tree(text)?;
    name_servers(&mut tree)
        .map_err(|message| ParseError { line: format.line_of(text, &["mcp".into()]), message })?;
    let mut config =
        typed(&tree).map_err(|(path, message)| ParseError { line: format.line_of(text, &path), message })?;
    config.unused.retain(|key, _| !LABELS.contains(&key.as_str()));
    for key in config.unused.keys() {
        let near =
            |section: &&str| strsim::damerau_levenshtein(&key.to_lowercase(), &section.to_lowercase()) <= 2;
        let dotted = |section: &&str| key.split_once('.').is_some_and(|(head, _)| head == *section);
        if let Some(section) = STRICT_SECTIONS.into_iter().find(|section| near(section) || dotted(section)) {
            let message = format!("unknown key `{}`; did you mean `{section}`?", messages::key(key));
            return Err(ParseError { line: format.line_of(text, std::slice::from_ref(key)), message });
        }
    }
    let mut table = tree.as_object().cloned().unwrap_or_default();
    if let Some(Value::Object(permissions)) = table.get_mut("permissions") {
        for (alias, name) in ALIASES {
            let list = permissions.remove(alias);
            permissions.extend(list.map(|list| (name.into(), list)));
        }
    }
    Ok((table, config))
}

/// Turns a list of MCP servers into a table, so that a project's can be merged into the user's.
fn name_servers(tree: &mut Value) -> Result<(), String> {
    let Some(servers) = tree.pointer_mut("/mcp/servers") else { return Ok(()) };
    let Value::Array(list) = servers else { return Ok(()) };
    let mut table = Table::new();
    for server in std::mem::take(list) {
        let name =
            server["name"].as_str().ok_or("mcp.servers: each server in a list needs a `name`")?.to_owned();
        if table.insert(name.clone(), server).is_some() {
            return Err(format!("mcp.servers: two servers are named `{}`", messages::key(&name)));
        }
    }
    *servers = table.into();
    Ok(())
}

/// An error comes with the steps to the value that it is about.
pub fn typed(tree: &Value) -> Result<Config, (Vec<String>, String)> {
    serde_path_to_error::deserialize(tree).map_err(|error| {
        let path: Vec<String> = error.path().iter().map(messages::step).collect();
        let message = messages::mismatch(&path, error.inner());
        (path, message)
    })
}
