//! `SKILL.md`: YAML front matter, then instructions. Files written for other agents load as they are.

use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use crate::broker::settings::DomainEntry;
use crate::config::Matcher;
use crate::toolbox::front_matter::{self, is_yes, list, plain_text, with_plain_keys};
use crate::toolbox::tool_list;

pub const FILE_NAME: &str = "SKILL.md";
pub const MAX_BYTES: u64 = 256 << 10;
pub const MAX_NAME_CHARS: usize = 64;
/// The user has to read them all before approving.
const MAX_REQUESTED_ENTRIES: usize = 32;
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
        let (fields, body) = front_matter::parse(text, &KEYS)?;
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
            allowed_tools: tool_list::parse(
                &fields.get("allowedtools").map(list).unwrap_or_default().join(","),
            )
            .into_iter()
            .flatten()
            .collect(),
            is_manual: fields.get("disablemodelinvocation").is_some_and(is_yes),
            requested_access: fields
                .get("sandbox")
                .map(RequestedAccess::parse)
                .transpose()?
                .unwrap_or_default(),
            body,
        })
    }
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
