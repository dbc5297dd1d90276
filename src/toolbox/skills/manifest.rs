//! `SKILL.md`: YAML front matter, then instructions. Files written for other agents load as they are.

use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use super::allowed;
use crate::broker::settings::DomainEntry;
use crate::config::Matcher;

pub const FILE_NAME: &str = "SKILL.md";
pub const MAX_BYTES: u64 = 256 << 10;
pub const MAX_NAME_CHARS: usize = 64;
/// The user has to read them all before approving.
const MAX_REQUESTED_ENTRIES: usize = 32;
/// As [`plain_key`] spells them.
const KEYS: [&str; 5] = ["name", "description", "allowedtools", "disablemodelinvocation", "sandbox"];

#[derive(Clone, Debug)]
pub struct Manifest {
    pub name: String,
    pub description: String,
    pub allowed_tools: Vec<Matcher>,
    /// Only the user may activate it.
    pub is_manual: bool,
    pub requested_access: RequestedAccess,
    pub body: String,
}

/// What a skill asks for under `sandbox`. None of it applies until the user approves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestedAccess {
    pub write: bool,
    pub domains: Vec<DomainEntry>,
    pub env: Vec<String>,
}

impl Manifest {
    /// `folder_name` is its name if it gives none.
    pub fn parse(text: &str, folder_name: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let (front, body) = split(&text)?;
        let fields = fields(front)?;
        let text_of = |key| fields.get(key).filter(|value| !value.is_null()).map(plain_text);
        let name = plain_name(
            &text_of("name").filter(|_| !fields["name"].is_boolean()).unwrap_or_else(|| folder_name.into()),
        );
        ensure!(!name.is_empty(), "its name has no letter or digit");
        let first_line =
            || body.lines().map(|line| line.trim_start_matches('#').trim()).find(|line| !line.is_empty());
        let description =
            text_of("description").or_else(|| first_line().map(String::from)).unwrap_or_default();
        let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(!description.is_empty(), "it has no description and no instructions");
        Ok(Self {
            name,
            description,
            allowed_tools: allowed::parse(
                &fields.get("allowedtools").map(list).unwrap_or_default().join(","),
            ),
            is_manual: fields.get("disablemodelinvocation").is_some_and(is_yes),
            requested_access: fields
                .get("sandbox")
                .map(RequestedAccess::parse)
                .transpose()?
                .unwrap_or_default(),
            body: body.trim().into(),
        })
    }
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
fn fields(front: &str) -> Result<Map<String, Value>> {
    let parse = |yaml: &str| serde_saphyr::from_str::<Value>(yaml).ok();
    if let Some(Value::Object(table)) = parse(front) {
        return Ok(with_plain_keys(&table));
    }
    let is_key = |key: &str| {
        !key.is_empty() && key.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
    };
    let mut entries: Vec<(usize, &str, String)> = Vec::new();
    for (number, line) in (2..).zip(front.lines()) {
        match (line.split_once(':').filter(|(key, _)| is_key(key)), entries.last_mut()) {
            (Some((key, value)), _) => entries.push((number, key, value.into())),
            (None, Some((_, _, value))) => value.extend(["\n", line]),
            (None, None) => ensure!(
                line.trim().is_empty() || line.starts_with('#'),
                "its front matter is not a table of keys"
            ),
        }
    }
    let mut table = Map::new();
    for key in KEYS {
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
            (_, "description" | "allowedtools") if is_closed => text.as_str().into(),
            _ => bail!("line {number}: its front matter is not valid YAML, or is nested too deeply"),
        };
        table.insert(key.into(), value);
    }
    Ok(table)
}

fn plain_key(key: &str) -> String {
    key.to_lowercase().replace(['_', '-'], "")
}

fn with_plain_keys(table: &Map<String, Value>) -> Map<String, Value> {
    table.iter().map(|(key, value)| (plain_key(key), value.clone())).collect()
}

fn plain_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(plain_text).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

fn list(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(entries) => entries.iter().map(plain_text).collect(),
        single => vec![plain_text(single)],
    }
}

fn is_yes(value: &Value) -> bool {
    ["true", "yes"].contains(&plain_text(value).to_lowercase().as_str())
}

/// One word that can follow a `$`.
pub fn plain_name(name: &str) -> String {
    let name = name.to_lowercase();
    let words: Vec<&str> = name
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|it| !it.is_empty())
        .collect();
    words.join("-").chars().take(MAX_NAME_CHARS).collect()
}

impl RequestedAccess {
    /// Another agent may mean something else by the key, so what is unknown asks for nothing.
    pub fn parse(value: &Value) -> Result<Self> {
        let table = value.as_object().map(with_plain_keys).unwrap_or_default();
        let words = |key| -> Result<Vec<String>> {
            let entries = table.get(key).map(list).unwrap_or_default();
            let words =
                entries.iter().flat_map(|entry| entry.split([',', ' '])).filter(|word| !word.is_empty());
            let words: Vec<String> = words.map(String::from).collect();
            ensure!(
                words.len() <= MAX_REQUESTED_ENTRIES,
                "sandbox.{key} has more than {MAX_REQUESTED_ENTRIES} entries"
            );
            Ok(words)
        };
        let domain =
            |text: &String| text.parse().map_err(|error| anyhow!("sandbox.domains: {text:?}: {error}"));
        let env = words("env")?;
        let is_name =
            |name: &&String| name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if let Some(name) = env.iter().find(|name| !is_name(name)) {
            bail!("sandbox.env: {name:?} is not the name of one variable");
        }
        let domains = words("domains")?.iter().map(domain).collect::<Result<_>>()?;
        Ok(Self { write: table.get("write").is_some_and(is_yes), domains, env })
    }

    /// In the form that [`Self::parse`] takes.
    pub fn to_value(&self) -> Value {
        let domains = Vec::from_iter(self.domains.iter().map(ToString::to_string));
        serde_json::json!({"write": self.write, "domains": domains, "env": self.env})
    }

    pub fn with(mut self, more: &Self) -> Self {
        self.write |= more.write;
        self.domains
            .extend(Vec::from_iter(more.domains.iter().filter(|it| !self.domains.contains(it)).cloned()));
        self.env.extend(Vec::from_iter(more.env.iter().filter(|it| !self.env.contains(it)).cloned()));
        self
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What the user is asked to approve, a line each.
impl fmt::Display for RequestedAccess {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.write {
            writeln!(out, "  change the workspace")?;
        }
        self.domains.iter().try_for_each(|domain| writeln!(out, "  connect to {domain}"))?;
        self.env.iter().try_for_each(|name| writeln!(out, "  read the variable {name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Manifest {
        Manifest::parse(text, "Folder").unwrap()
    }

    #[test]
    fn files_from_other_agents_load() {
        for text in [
            "---\nname: pdf-tools\ndescription: Use when: a b\n---\nBody",
            "\u{feff}\r\n--- \r\nName: PDF Tools\r\nDescription: >\r\n  Use when:\r\n  a b\r\n---\r\n\r\nBody\r\n",
            "---\nname: 'pdf-tools'\nargument-hint: [a] [b]\nmetadata: {v: 1}\nsandbox: true\ndescription: Use when: a\n  b\n---\nBody",
        ] {
            let manifest = parse(text);
            assert_eq!(
                [&manifest.name, &manifest.description, &manifest.body],
                ["pdf-tools", "Use when: a b", "Body"]
            );
            assert!(manifest.requested_access.is_empty() && manifest.allowed_tools.is_empty());
        }
        let odd = parse(
            "---\nauthor: @me\nglobs: **/*.ts\nallowedTools: *\ndescription: a\n<example>b: c</example>\n---\nx",
        );
        assert!(odd.allowed_tools[0].covers("search") && odd.description == "a <example>b: c</example>");
        assert!(parse("---\nallowed-tools: []\n---\nx").allowed_tools.is_empty());
        let bare = parse("---\n---\n# Title\ntext");
        assert_eq!([bare.name, bare.description], ["folder", "Title"]);
        assert_eq!(parse(&format!("---\ndescription: {}\n---\n", "x".repeat(3000))).description.len(), 3000);
    }

    #[test]
    fn requested_access_is_lists_or_words() {
        let listed = parse(
            "---\nsandbox:\n  write: true\n  domains: [a.test, '@npm']\n  env:\n    - A\n    - B\n---\nx",
        );
        let words = parse("---\nsandbox: {Write: yes, domains: 'a.test, @npm', env: A B}\n---\nx");
        assert_eq!(listed.requested_access, words.requested_access);
        assert_eq!(listed.requested_access.to_string().lines().count(), 5);
    }

    #[test]
    fn a_broken_file_gives_its_cause() {
        for (text, cause) in [
            ("# Title", "does not start with front matter"),
            ("---\nname: a\n", "no closing"),
            ("---\nname: a\ndescription: [b\n---\nx", "line 3: its front matter is not valid YAML"),
            (&format!("---\nsandbox: {}{}\n---\nx", "[".repeat(100_000), "]".repeat(100_000)), "too deeply"),
            (&format!("---\nsandbox: {{env: {}}}\n---\nx", "A ".repeat(33)), "more than 32 entries"),
            ("---\n- a\n---\nx", "not a table"),
            ("---\nname: a\n---\n", "no description"),
            ("---\nsandbox: {env: '*'}\n---\nx", "sandbox.env"),
            ("---\nsandbox: {domains: '*'}\n---\nx", "sandbox.domains"),
        ] {
            let error = Manifest::parse(text, "a").unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
