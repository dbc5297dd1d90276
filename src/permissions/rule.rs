//! One rule: which calls it is about, and what it says of them.

use std::fmt;

use serde::Deserialize;

use crate::shell::{CommandPattern, commands_in, wildcard_matches};
use crate::tools::Tool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Allow,
    Deny,
    Prompt,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenRule")]
pub struct Rule {
    pub matcher: Matcher,
    pub effect: Effect,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    tool: String,
    pattern: Option<String>,
    action: Effect,
}

impl TryFrom<WrittenRule> for Rule {
    type Error = String;

    fn try_from(rule: WrittenRule) -> Result<Self, String> {
        Ok(Self { matcher: Matcher::new(&rule.tool, rule.pattern.as_deref())?, effect: rule.action })
    }
}

/// Written `TOOL` or `TOOL:PATTERN`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Matcher {
    tool: String,
    /// `None` matches every call.
    pattern: Option<String>,
}

impl Matcher {
    /// A rule that could never match is refused, since its author believes that it protects them.
    fn new(tool: &str, pattern: Option<&str>) -> Result<Self, String> {
        let pattern = pattern.map(str::trim).filter(|pattern| *pattern != "*");
        let matcher = Self { tool: tool.trim().to_owned(), pattern: pattern.map(String::from) };
        if !Tool::ALL.into_iter().any(|tool| matcher.covers(tool)) {
            return Err(format!(
                "this rule names no tool; the tools are {}",
                Tool::ALL.map(Tool::name).join(", ")
            ));
        }
        let Some(pattern) = pattern else { return Ok(matcher) };
        let has_several_commands = || commands_in(pattern).is_some_and(|commands| commands.len() > 1);
        match matcher.tool.as_str() {
            _ if pattern.is_empty() => {
                Err("this rule's pattern is empty; leave it out to match every call".into())
            }
            "job_output" | "job_stop" => Err("a rule for a job tool takes no pattern".into()),
            "run_command" if CommandPattern::new(pattern).is_none() || has_several_commands() => {
                Err("a pattern is matched against one command at a time, so it must be one, like `npm *`"
                    .into())
            }
            tool if tool != "run_command" && pattern.split('/').any(|part| part == "..") => {
                Err("a path in a rule cannot hold `..`; start it with `/` or `~/` instead".into())
            }
            _ => Ok(matcher),
        }
    }

    pub fn covers(&self, tool: Tool) -> bool {
        wildcard_matches(&self.tool, tool.name()) || (self.tool == Tool::WriteFile.name() && tool.edits())
    }

    pub fn pattern(&self) -> Option<&str> {
        self.pattern.as_deref()
    }

    pub fn matches_command(&self, words: &[String]) -> bool {
        self.pattern().is_none_or(|pattern| CommandPattern::new(pattern).is_some_and(|it| it.matches(words)))
    }

    pub fn admits_command(&self, words: &[String]) -> bool {
        self.pattern().is_none_or(|pattern| CommandPattern::new(pattern).is_some_and(|it| it.admits(words)))
    }
}

impl TryFrom<String> for Matcher {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.split_once(':')
            .map_or_else(|| Self::new(&text, None), |(tool, pattern)| Self::new(tool, Some(pattern)))
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.tool)?;
        self.pattern().map_or(Ok(()), |pattern| write!(out, ":{pattern}"))
    }
}
