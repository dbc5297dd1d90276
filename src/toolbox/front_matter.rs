//! Markdown that starts with YAML between two `---` lines, as skills and subagents are written.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};

/// Returns the fields and the text after them. Keys are in lower case, with no `-` or `_`; only `keys` are sure to be
/// there.
pub fn parse(text: &str, keys: &[&str]) -> Result<(Map<String, Value>, String)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (front, body) = split(&text)?;
    Ok((fields(front, keys)?, body.trim().into()))
}

/// A line of the front matter that looks as if it set one of `keys`, although `fields` lacks that key.
pub fn misread_line<'a>(text: &'a str, keys: &[&str], fields: &Map<String, Value>) -> Option<&'a str> {
    let is_misread = |line: &&str| {
        let key = line.split_once([':', '：', '=']).map(|(key, _)| plain_key(key).replace(['"', '\''], ""));
        key.is_some_and(|key| keys.contains(&&*key) && !fields.contains_key(&key))
    };
    split(text.trim_start_matches('\u{feff}')).ok()?.0.lines().find(is_misread)
}

fn split(text: &str) -> Result<(&str, &str)> {
    let (first, rest) = text.trim_start().split_once('\n').unwrap_or_default();
    ensure!(first.trim_end() == "---", "it does not start with front matter between two `---` lines");
    let mut length = 0;
    for line in rest.split_inclusive('\n') {
        if matches!(line.trim_end(), "---" | "...") {
            return Ok((&rest[..length], &rest[length + line.len()..]));
        }
        length += line.len();
    }
    bail!("its front matter has no closing `---`")
}

/// Other agents take much that is not YAML, such as `description: Use when: ...`. So each key is
/// parsed by itself, and only those that matter here.
fn fields(front: &str, keys: &[&str]) -> Result<Map<String, Value>> {
    let parse = |yaml: &str| serde_saphyr::from_str::<Value>(yaml).ok();
    if let Some(Value::Object(table)) = parse(front) {
        return Ok(with_plain_keys(&table));
    }
    let is_key = |key: &str| {
        !key.is_empty() && key.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
    };
    let mut entries: Vec<(usize, &str, String)> = Vec::new();
    for (number, line) in (2..).zip(front.lines()) {
        match (
            line.split_once(':').map(|(key, value)| (key.trim_end(), value)).filter(|(key, _)| is_key(key)),
            entries.last_mut(),
        ) {
            (Some((key, value)), _) => entries.push((number, key, value.into())),
            (None, Some((_, _, value))) => value.extend(["\n", line]),
            (None, None) => ensure!(
                line.trim().is_empty() || line.starts_with('#'),
                "its front matter is not a table of keys"
            ),
        }
    }
    let mut table = Map::new();
    for &key in keys {
        let Some((number, _, text)) = entries.iter().rfind(|(_, its, _)| plain_key(its) == key) else {
            continue;
        };
        let is_closed = [('[', ']'), ('{', '}')]
            .iter()
            .all(|(open, close)| text.matches(*open).count() <= text.matches(*close).count());
        let value = match (parse(&format!("key:{text}")), key) {
            (Some(mut parsed), _) if parsed.as_object().is_some_and(|it| it.len() == 1) => {
                parsed["key"].take()
            }
            (_, "description" | "allowedtools" | "tools" | "disallowedtools") if is_closed => {
                text.as_str().into()
            }
            _ => bail!("line {number}: its front matter is not valid YAML, or is nested too deeply"),
        };
        table.insert(key.into(), value);
    }
    Ok(table)
}

fn plain_key(key: &str) -> String {
    key.to_lowercase().replace(|letter: char| "_-".contains(letter) || letter.is_whitespace(), "")
}

pub fn with_plain_keys(table: &Map<String, Value>) -> Map<String, Value> {
    table.iter().map(|(key, value)| (plain_key(key), value.clone())).collect()
}

pub fn plain_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(plain_text).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

pub fn list(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(entries) => entries.iter().map(plain_text).collect(),
        single => vec![plain_text(single)],
    }
}

pub fn is_yes(value: &Value) -> bool {
    ["true", "yes"].contains(&plain_text(value).to_lowercase().as_str())
}
