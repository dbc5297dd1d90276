//! Whether a call may be made at all. What an allowed call can reach is the jail's business.

mod paths;
mod rule;
mod settings;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::ensure;

pub use self::paths::{Anchors, PathPattern};
pub use self::rule::{Effect, Matcher, Rule};
pub use self::settings::{Mode, PermissionSettings};
use crate::shell::{PlainLine, commands_in};
use crate::tools::Tool;

/// A call, reduced to what rules look at.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    Command {
        line: &'a str,
        reach: Reach,
    },
    /// Both paths are absolute. `resolved` is where `named` leads once symlinks are followed.
    File {
        tool: Tool,
        named: &'a Path,
        resolved: &'a Path,
    },
    Job(Tool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Inside,
    /// The user listed the command in `excludedCommands`.
    Excluded,
    /// The model asked for `outside: true`.
    AskedToLeave,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Allow,
    /// A person could allow it. The text says what would let it run without one.
    Ask(String),
    Deny(String),
}

#[derive(Debug)]
pub struct Permissions {
    mode: Mode,
    rules: Vec<Rule>,
    tools: Vec<Tool>,
    anchors: Anchors,
    confined: bool,
    may_ask_to_leave: bool,
}

impl Permissions {
    pub fn new(settings: &PermissionSettings, mode: Mode, anchors: Anchors) -> anyhow::Result<Self> {
        ensure!(
            !matches!(mode, Mode::Auto | Mode::Plan),
            "the permission mode `{mode}` is not available; use interactive, accept-edits, restricted or \
             unrestricted"
        );
        let available =
            |tool: &Tool| settings.available_tools.as_ref().is_none_or(|tools| tools.contains(tool));
        let usable = |tool: &Tool| !(mode == Mode::Restricted && tool.edits());
        let tools = Tool::ALL.into_iter().filter(available).filter(usable).collect();
        Ok(Self { mode, rules: settings.all_rules(), tools, anchors, confined: true, may_ask_to_leave: true })
    }

    /// With no jail, nothing is approved on the strength of being confined.
    pub fn without_jail(self) -> anyhow::Result<Self> {
        ensure!(
            self.mode != Mode::Restricted,
            "restricted mode needs the sandbox, which is what keeps the workspace read-only"
        );
        Ok(Self { confined: false, ..self })
    }

    /// Not even a person is asked about `outside: true`.
    pub fn never_leaving(self) -> Self {
        Self { may_ask_to_leave: false, ..self }
    }

    /// The tools that the model is offered.
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// Whether a decision about this tool depends on where its path really leads.
    pub fn has_path_rules(&self, tool: Tool) -> bool {
        self.rules.iter().any(|rule| rule.matcher.covers(tool) && rule.matcher.pattern().is_some())
    }

    /// What a search or a listing must pass over, because a rule keeps it from being read.
    pub fn withheld_from(&self, tool: Tool) -> Vec<PathPattern> {
        let limits = self.rules.iter().filter(|rule| rule.effect != Effect::Allow).map(|rule| &rule.matcher);
        let relevant =
            limits.filter(|it| it.covers(tool) || (tool == Tool::Search && it.covers(Tool::ReadFile)));
        relevant.map(|matcher| PathPattern::new(matcher.pattern().unwrap_or("/*"), &self.anchors)).collect()
    }

    pub fn decide(&self, action: Action<'_>) -> Decision {
        let tool = action.tool();
        if self.mode == Mode::Restricted && (tool.edits() || action.leaves_the_jail()) {
            return Decision::Deny(
                "restricted mode changes no files and runs nothing outside the sandbox".into(),
            );
        }
        if !self.tools.contains(&tool) {
            return Decision::Deny(format!("{tool} is not in permissions.availableTools"));
        }
        if let Some(reason) = self.limit(Effect::Deny, action) {
            return Decision::Deny(reason);
        }
        if let Action::Command { reach: Reach::AskedToLeave, .. } = action {
            if !self.may_ask_to_leave {
                return Decision::Deny(
                    "`outside: true` is switched off by sandbox.allowUnsandboxedCommands".into(),
                );
            }
            return Decision::Ask(
                "no mode or rule approves `outside: true`; the user can list the command in \
                 sandbox.excludedCommands"
                    .into(),
            );
        }
        if let Some(reason) = self.limit(Effect::Prompt, action) {
            return Decision::Ask(reason);
        }

        let changes_things = tool.edits() || tool == Tool::RunCommand;
        let jailed = self.confined && !action.leaves_the_jail();
        let mode_allows = match self.mode {
            Mode::Unrestricted => true,
            Mode::AcceptEdits | Mode::Restricted => jailed,
            Mode::Interactive | Mode::Auto | Mode::Plan => false,
        };
        if !changes_things || mode_allows || self.is_allowed_by_rules(action) {
            return Decision::Allow;
        }
        let flag = if jailed { "--yes" } else { "--bypass-permissions" };
        Decision::Ask(format!("{flag} allows it, as does a rule in permissions.whitelist"))
    }

    fn matchers(&self, effect: Effect, tool: Tool) -> impl Iterator<Item = &Matcher> {
        self.rules
            .iter()
            .filter(move |rule| rule.effect == effect && rule.matcher.covers(tool))
            .map(|it| &it.matcher)
    }

    /// A limit applies if it matches any part of the action, under any of its names.
    fn limit(&self, effect: Effect, action: Action<'_>) -> Option<String> {
        let mut limits = self.matchers(effect, action.tool()).peekable();
        let first = *limits.peek()?;
        let matching = match action {
            Action::Command { line, .. } => {
                let Some(commands) = commands_in(line) else {
                    return Some(format!(
                        "the line does not parse, so it cannot be held against the rule `{first}`"
                    ));
                };
                let bare: Vec<_> = commands.iter().map(|words| without_folder(words)).collect();
                let matches =
                    |it: &Matcher| commands.iter().chain(&bare).any(|words| it.matches_command(words));
                limits.find(|it| it.pattern().is_none() || matches(it))
            }
            Action::File { named, resolved, .. } => {
                limits.find(|it| self.matches_path(it, named) || self.matches_path(it, resolved))
            }
            Action::Job(_) => limits.find(|it| it.pattern().is_none()),
        };
        matching.map(|matcher| format!("it matches the rule `{matcher}`"))
    }

    /// Approval must cover all of the action, as it will really happen.
    fn is_allowed_by_rules(&self, action: Action<'_>) -> bool {
        let approvals: Vec<_> = self.matchers(Effect::Allow, action.tool()).collect();
        let approves = |words: &[String]| approvals.iter().any(|it| it.admits_command(words));
        match action {
            _ if approvals.iter().any(|it| it.pattern().is_none()) => true,
            Action::Command { line, .. } => {
                PlainLine::parse(line).is_some_and(|line| line.commands.iter().all(|it| approves(&it.words)))
            }
            Action::File { resolved, .. } => approvals.iter().any(|it| self.matches_path(it, resolved)),
            Action::Job(_) => false,
        }
    }

    fn matches_path(&self, matcher: &Matcher, path: &Path) -> bool {
        matcher.pattern().is_none_or(|pattern| PathPattern::new(pattern, &self.anchors).matches(path))
    }
}

impl Action<'_> {
    fn tool(self) -> Tool {
        match self {
            Self::Command { .. } => Tool::RunCommand,
            Self::File { tool, .. } | Self::Job(tool) => tool,
        }
    }

    fn leaves_the_jail(self) -> bool {
        matches!(self, Self::Command { reach: Reach::Excluded | Reach::AskedToLeave, .. })
    }
}

/// `/bin/rm x` is also `rm x`.
fn without_folder(words: &[String]) -> Vec<String> {
    let mut words = words.to_vec();
    if let Some(program) = words.first_mut() {
        *program = program.rsplit('/').next().unwrap_or_default().to_owned();
    }
    words
}
