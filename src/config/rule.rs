//! One rule: which calls it is about, and what it says of them.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::shell::{CommandPattern, commands_in};
use crate::base::wildcard;
use crate::protocol::Tool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Allow,
    Deny,
    Prompt,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenRule")]
pub struct PermissionRule {
    pub matcher: Matcher,
    pub effect: Effect,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    tool: String,
    pattern: Option<String>,
    action: Effect,
}

impl TryFrom<WrittenRule> for PermissionRule {
    type Error = String;

    fn try_from(rule: WrittenRule) -> Result<Self, String> {
        Ok(Self { matcher: Matcher::new(&rule.tool, rule.pattern.as_deref())?, effect: rule.action })
    }
}

/// How the names of an MCP server's tools start.
const MCP_PREFIX: &str = "mcp__";
/// And those of the user's own.
pub const CUSTOM_PREFIX: &str = "custom__";

/// A tool's name, in which `*` matches any text. `mcp__SERVER` is all of that server's tools.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct ToolPattern(String);

impl ToolPattern {
    pub fn any() -> Self {
        Self("*".into())
    }

    pub fn matches(&self, name: &str) -> bool {
        let is_server = self.0.strip_prefix(MCP_PREFIX).is_some_and(|rest| !rest.contains("__"));
        wildcard::matches(&self.0, name) || (is_server && wildcard::matches(&format!("{}__*", self.0), name))
    }

    /// Whether it matches every name that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        self.matches(&other.0)
    }
}

impl TryFrom<String> for ToolPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let pattern = Self(text.trim().to_owned());
        let starts_with = |prefix| pattern.0.strip_prefix(prefix).is_some_and(|rest| !rest.is_empty());
        if starts_with(MCP_PREFIX)
            || starts_with(CUSTOM_PREFIX)
            || Tool::ALL.iter().any(|tool| pattern.matches(tool.name()))
        {
            return Ok(pattern);
        }
        let tools = Tool::ALL.map(Tool::name).join(", ");
        Err(format!(
            "this names no tool; the tools are {tools}, {CUSTOM_PREFIX}NAME and {MCP_PREFIX}SERVER__TOOL"
        ))
    }
}

impl fmt::Display for ToolPattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// Written `TOOL` or `TOOL:PATTERN`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Matcher {
    tool: ToolPattern,
    /// `None` matches every call.
    pattern: Option<String>,
}

impl Matcher {
    /// A rule that could never match is refused, since its author believes that it protects them.
    fn new(tool: &str, pattern: Option<&str>) -> Result<Self, String> {
        let pattern = pattern.map(str::trim).filter(|pattern| *pattern != "*");
        let matcher = Self { tool: tool.to_owned().try_into()?, pattern: pattern.map(String::from) };
        let Some(pattern) = pattern else { return Ok(matcher) };
        let has_several_commands = || commands_in(pattern).is_some_and(|commands| commands.len() > 1);
        match matcher.tool.0.as_str() {
            _ if pattern.is_empty() => {
                Err("this rule's pattern is empty; leave it out to match every call".into())
            }
            // Text copied from a web page often has no-break spaces.
            "run_command" if pattern.contains('\u{a0}') => {
                Err("this rule holds a no-break space; type it again".into())
            }
            tool if Tool::named(tool).is_some_and(|it| !it.takes_pattern()) => {
                Err(format!("a rule for {tool} takes no pattern"))
            }
            tool if tool.starts_with(CUSTOM_PREFIX) => {
                Err("a rule for a custom tool takes no pattern".into())
            }
            tool if tool.starts_with(MCP_PREFIX) => Err("a rule for an MCP tool takes no pattern".into()),
            "run_command" if CommandPattern::new(pattern).is_none() || has_several_commands() => {
                Err("a pattern is matched against one command at a time, so it must be one, like `npm *`"
                    .into())
            }
            tool if tool != "run_command" && pattern.split('/').any(|part| part == "..") => {
                Err("a path in a rule cannot hold `..`; start it with `/` or `~/` instead".into())
            }
            tool if tool != "run_command"
                && pattern.split_once('{').is_some_and(|(_, rest)| rest.contains(',')) =>
            {
                Err("`*` is the only wildcard; write a rule for each name in the braces".into())
            }
            _ => Ok(matcher),
        }
    }

    pub fn covers(&self, tool: &str) -> bool {
        let writes = || Tool::named(tool).is_some_and(Tool::writes);
        let is_any_command = self.tool.0 == Tool::RunCommand.name() && self.pattern.is_none();
        self.tool.matches(tool)
            || (is_any_command && tool == Tool::RunSkill.name())
            || (self.tool.0 == Tool::WriteFile.name() && writes())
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
        out.write_str(&self.tool.0)?;
        self.pattern().map_or(Ok(()), |pattern| write!(out, ":{pattern}"))
    }
}
