//! TOML and YAML, which are both trees of tables.

use serde_json::{Map, Value};

use super::filter::Filter;
use super::input::ScrubError;

pub const EMPTY_YAML: &str = "{}\n";

pub fn scrub_toml(text: &str, filter: &mut Filter) -> Result<String, ScrubError> {
    let table: Map<String, Value> = toml::from_str(text).map_err(|error| {
        ScrubError::at(text.as_bytes(), error.span().map_or(0, |span| span.start), "not valid TOML")
    })?;
    toml::to_string(&prune_table(&table, &mut Vec::new(), filter))
        .map_err(|_| ScrubError::Shape("a value that cannot be written back as TOML"))
}

pub fn scrub_yaml(text: &str, filter: &mut Filter) -> Result<String, ScrubError> {
    let table: Option<Map<String, Value>> = serde_saphyr::from_str(text).map_err(|error| {
        let line = error.location().and_then(|place| place.line().try_into().ok()).unwrap_or(1);
        ScrubError::Syntax { line, problem: "not a valid YAML mapping" }
    })?;
    // Each value is written as JSON, which is YAML too: Bundler reads nothing but `KEY: "value"` lines.
    let mut out = String::new();
    for (key, value) in prune_table(&table.unwrap_or_default(), &mut Vec::new(), filter) {
        let is_plain = key.starts_with(|first: char| first.is_ascii_alphabetic())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        out += &format!("{}: {value}\n", if is_plain { key } else { Value::from(key).to_string() });
    }
    Ok(if out.is_empty() { EMPTY_YAML.into() } else { out })
}

fn prune_table<'a>(
    table: &'a Map<String, Value>,
    path: &mut Vec<&'a str>,
    filter: &mut Filter,
) -> Map<String, Value> {
    let mut kept = Map::new();
    for (key, value) in table {
        path.push(key);
        kept.extend(prune(value, path, filter).map(|value| (key.clone(), value)));
        path.pop();
    }
    kept
}

fn prune<'a>(value: &'a Value, path: &mut Vec<&'a str>, filter: &mut Filter) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Bool(_) | Value::Number(_) => filter.admit(path, &value.to_string()).map(|_| value.clone()),
        Value::String(text) => filter.admit(path, text).map(Value::String),
        Value::Object(table) => {
            Some(prune_table(table, path, filter)).filter(|kept| !kept.is_empty()).map(Value::Object)
        }
        // A list may be a command line. Half of one means something else, and its secret may be
        // known only by the word before it.
        Value::Array(items) => {
            let words: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
            if !words.is_empty() {
                filter.admit(path, &words.join(" "))?;
            }
            let kept: Option<Vec<Value>> = items.iter().map(|item| prune(item, path, filter)).collect();
            kept.map(Value::Array)
        }
    }
}
