//! One subagent: built in, or from a Markdown or JSON file. A file can only take away.

use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use crate::config::Matcher;
use crate::protocol::Tool;
use crate::toolbox::front_matter::{self, is_yes, list, plain_text, with_plain_keys};
use crate::toolbox::permissions::ToolLimits;
use crate::toolbox::skills::{SkillRestriction, plain_name};
use crate::toolbox::tool_list;

/// All but the first two limit it.
const KEYS: [&str; 9] = [
    "name",
    "description",
    "tool",
    "tools",
    "allowedtools",
    "disallowedtools",
    "maxturns",
    "readonly",
    "permissionmode",
];
/// They come with `run_command`.
const JOB_TOOLS: [Tool; 3] = [Tool::JobOutput, Tool::JobInput, Tool::JobStop];

const EXPLORE: &str = "Find out what the task asks, by searching and reading. Report the answer first, then the files \
    and lines that show it.";
const REVIEW: &str = "Review the work that the task describes. Read the changed code and what calls it, and run the \
    tests if you can. Report only what is wrong or missing, the worst first, each with its file and line and the case \
    in which it fails. Leave out matters of taste.";
const GENERAL: &str = "Carry the task out, and check it. Report what you changed and what is left.";

#[derive(Clone, Debug)]
pub struct Subagent {
    pub name: String,
    pub description: String,
    pub instructions: String,
    pub limits: ToolLimits,
    pub max_replies: Option<NonZeroU32>,
    /// Whether it is told `AGENTS.md`, the memory and the skills.
    pub knows_project: bool,
    /// If it is someone else's.
    pub restriction: Option<SkillRestriction>,
}

impl Subagent {
    /// `explore`, `review` and `general`.
    pub fn built_in() -> [Self; 3] {
        [
            ("explore", "Searches and reads, to answer a question. It cannot write.", EXPLORE, true),
            ("review", "Looks for faults in a change. It cannot write.", REVIEW, true),
            ("general", "Has your tools.", GENERAL, false),
        ]
        .map(|(name, description, instructions, is_read_only)| Self {
            name: name.into(),
            description: description.into(),
            instructions: instructions.into(),
            limits: ToolLimits { is_read_only, ..ToolLimits::default() },
            max_replies: None,
            knows_project: true,
            restriction: None,
        })
    }

    /// It can only ask the user, so that it reads nothing of the repository's.
    pub fn interviewer() -> Self {
        let [explorer, ..] = Self::built_in();
        let only = Some(Vec::from_iter(Matcher::try_from(Tool::AskUser.to_string())));
        let (name, instructions) = ("interview".into(), "Ask the user, and report as the task says.".into());
        Self {
            name,
            instructions,
            limits: ToolLimits { only, ..explorer.limits },
            knows_project: false,
            ..explorer
        }
    }

    pub(super) fn parse(file: &Path, text: &str) -> Result<Self> {
        let (mut fields, body) = match file.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
            true => (with_plain_keys(&serde_json::from_str(text)?), String::new()),
            false => front_matter::parse(text, &KEYS)?,
        };
        if let Some(line) = front_matter::misread_line(text, &KEYS[2..], &fields) {
            bail!("{line:?} would not limit it; write `key: value` at the start of a line");
        }
        ensure!(!fields.contains_key("tool"), "`tool` would not limit it; write `tools`");
        fields.retain(|_, value| !value.is_null());
        let text_of = |key: &str| fields.get(key).map(plain_text);
        let file_name = || file.file_stem().unwrap_or_default().to_string_lossy().into();
        let name = plain_name(&text_of("name").unwrap_or_else(file_name));
        let instructions =
            Some(body).filter(|it| !it.is_empty()).or(text_of("systemprompt")).unwrap_or_default();
        ensure!(!name.is_empty(), "its name has no letter or digit");
        ensure!(!instructions.trim().is_empty(), "it has no instructions");

        let mut only =
            fields.get("tools").or(fields.get("allowedtools")).map(rules_in).transpose().context("tools")?;
        ensure!(only.as_ref().is_none_or(|only| !only.is_empty()), "`tools` names none that autohand has");
        let denied = fields.get("disallowedtools").map(list).unwrap_or_default().join(",");
        if let Some(name) = tool_list::unknown_in(&denied) {
            bail!("disallowedTools: there is no tool named {name}");
        }
        let switch =
            fields.get("readonly").filter(|it| !["false", "no"].contains(&&*plain_text(it).to_lowercase()));
        ensure!(switch.is_none_or(is_yes), "readOnly must be true or false");
        let never = fields.get("disallowedtools").map(rules_in).transpose().context("disallowedTools")?;
        let has = |only: &[Matcher], tool: Tool| only.iter().any(|it| it.covers(tool.name()));
        if let Some(only) = only.as_mut().filter(|only| has(only, Tool::RunCommand)) {
            only.extend(JOB_TOOLS.into_iter().flat_map(|tool| Matcher::try_from(tool.to_string())));
        }
        let only_reads = |only: &Vec<Matcher>| {
            let is_writer = |tool: Tool| tool.writes() || matches!(tool, Tool::RunCommand | Tool::RunSkill);
            let is_built_in = |it: &Matcher| Tool::ALL.iter().any(|tool| it.covers(tool.name()));
            only.iter().all(is_built_in)
                && !Tool::ALL.into_iter().any(|tool| is_writer(tool) && has(only, tool))
        };
        let is_read_only = switch.is_some()
            || text_of("permissionmode")
                .is_some_and(|mode| ["plan", "restricted"].contains(&&*mode.to_lowercase()))
            || only.as_ref().is_some_and(only_reads);
        let max_replies = text_of("maxturns").map(|count| count.parse()).transpose();
        Ok(Self {
            name,
            description: Vec::from_iter(text_of("description").unwrap_or_default().split_whitespace())
                .join(" "),
            instructions,
            limits: ToolLimits { is_read_only, only, never: never.unwrap_or_default() },
            max_replies: max_replies.ok().context("maxTurns must be a number above 0")?,
            knows_project: true,
            restriction: None,
        })
    }
}

fn rules_in(value: &Value) -> Result<Vec<Matcher>> {
    ensure!(value.is_string() || value.is_array(), "expected a list of tools");
    tool_list::parse(&list(value).join(","))
        .into_iter()
        .map(|rule| rule.map_err(|cause| anyhow!(cause)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_one_gives_the_same() {
        for (file, text) in [
            (
                "a.md",
                "---\nname: Doc Reader\ndescription: Use when: x\ntools: Read, Grep\nmodel: opus\n---\nRead.",
            ),
            (
                "doc-reader.MD",
                "\u{feff}---\r\nDescription: 'Use when: x'\r\nTools:\r\n  - read\r\n  - search\r\n---\r\n\r\nRead.\r\n",
            ),
            (
                "doc-reader.json",
                r#"{"description": "Use when: x", "systemPrompt": "Read.", "tools": ["read_file", "search"]}"#,
            ),
        ] {
            let it = Subagent::parse(file.as_ref(), text).unwrap();
            assert_eq!([&it.name, &it.description, &it.instructions], ["doc-reader", "Use when: x", "Read."]);
            assert!(it.limits.is_read_only && it.limits.only.unwrap().len() == 2, "{file}");
        }
    }

    #[test]
    fn a_limit_that_is_not_understood_is_never_dropped() {
        for (front, cause) in [
            ("disallowedTools: Bash(a; b)", "disallowedTools: Bash(a; b)"),
            ("tools: {write: false}", "expected a list"),
            ("maxTurns: many", "maxTurns"),
            ("disallowedTools: WebSearch, Bsah", "no tool named Bsah"),
            ("description: Use when: x\nreadOnly : 1", "true or false"),
            ("allowed-tools: WebSearch", "names none"),
            ("description: d\n readOnly: true", "would not limit it"),
            ("description: d\nreadOnly：true", "would not limit it"),
            ("description: a: b\n\"tools\" = Read", "would not limit it"),
            ("tool: Read", "would not limit it"),
            ("disallowedTools: WebFetch(domain:example.com)", "takes no pattern"),
        ] {
            let error = Subagent::parse("a.md".as_ref(), &format!("---\n{front}\n---\nx")).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }
}
