//! Whether a call may be made at all. What an allowed call can reach is the jail's business.

mod authorizer;
mod auto;
mod blocks;
mod callback;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use self::authorizer::{Authorizer, Proposal};
pub use self::auto::Classifier;
pub use self::callback::Callback;
use super::mcp::Confinement;
use crate::base::shell::{PlainLine, all_that_runs};
use crate::config::{
    Anchors, Effect, Matcher, Mode, PathPattern, PermissionRule, PermissionSettings, ToolPattern,
};
use crate::protocol::Tool;

/// The pattern by which a rule names the user's memory.
const USER_MEMORY: &str = "user";
const ONLY_A_PERSON: &str = "no mode or rule approves `outside: true`. Run it without that, or the user can list the command in sandbox.excludedCommands";

/// A call, reduced to what rules look at.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    Command {
        line: &'a str,
        reach: Placement,
    },
    /// Both paths are absolute. `resolved` is where `named` leads once symlinks are followed.
    File {
        tool: Tool,
        named: &'a Path,
        resolved: &'a Path,
    },
    /// It needs no approval, and has nothing for a pattern to match: the job tools and `load_skill`.
    Plain(Tool),
    /// A note for all of the user's projects, which is kept outside the jail.
    UserMemory,
    /// It runs apart from the session's jail: an MCP tool, or a skill's script.
    External(&'a str, Confinement),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Inside,
    /// The user listed the command in `excludedCommands`.
    Excluded,
    /// The model asked for `outside: true`.
    AskedToLeave,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Judgement {
    Allow,
    /// Auto mode's classifier decides.
    Classify,
    Ask(Need),
    Deny(String),
}

/// Why a call needs approval.
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    /// No rule covers it. With what would let it run unasked.
    Uncovered(String),
    /// A `prompt` rule wants an answer each time.
    Prompted(String),
    /// Only a person can approve it, and only once. With why.
    Person(String),
}

#[derive(Debug)]
pub struct Permissions {
    mode: Mode,
    rules: Vec<PermissionRule>,
    available: Vec<ToolPattern>,
    anchors: Anchors,
    confined: bool,
    may_ask_to_leave: bool,
    classifies_all_shell: bool,
    /// Someone else's skill, whose instructions are in the conversation.
    wary_of: Option<String>,
}

impl Permissions {
    pub fn new(settings: &PermissionSettings, mode: Mode, anchors: Anchors) -> Self {
        Self {
            mode,
            rules: settings.all_rules(),
            available: settings.available_tools.clone().unwrap_or(vec![ToolPattern::any()]),
            anchors,
            confined: true,
            may_ask_to_leave: true,
            classifies_all_shell: false,
            wary_of: None,
        }
    }

    /// With no jail, nothing is approved on the strength of being confined.
    pub fn without_jail(self) -> anyhow::Result<Self> {
        self.mode.refuse_without_jail()?;
        Ok(Self { confined: false, ..self })
    }

    /// Not even a person is asked about `outside: true`.
    pub fn never_leaving(self) -> Self {
        Self { may_ask_to_leave: false, ..self }
    }

    /// In auto mode, no rule approves a command.
    pub fn classifying_all_shell(self) -> Self {
        Self { classifies_all_shell: true, ..self }
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn rules(&self) -> &[PermissionRule] {
        &self.rules
    }

    pub fn is_available(&self, name: &str) -> bool {
        self.available.iter().any(|pattern| pattern.matches(name))
    }

    /// The built-in tools that the model is offered.
    pub fn tools(&self) -> impl Iterator<Item = Tool> {
        let is_usable = |tool: &Tool| !(self.mode.is_read_only() && tool.writes());
        Tool::ALL.into_iter().filter(is_usable).filter(|tool| self.is_available(tool.name()))
    }

    /// Whether a decision about this tool, or the question for it, depends on where its path really leads.
    pub fn needs_real_path(&self, tool: Tool) -> bool {
        let has_path = |rule: &PermissionRule| {
            (rule.matcher.covers(tool.name()) || tool.writes() && rule.matcher.covers(Tool::ReadFile.name()))
                && rule.matcher.pattern().is_some()
        };
        self.rules.iter().any(has_path) || (tool.writes() && !self.mode_allows(self.confined))
    }

    /// What a search or a listing must pass over, because a rule keeps it from being read.
    pub fn withheld_from(&self, tool: Tool) -> Vec<PathPattern> {
        let limits = self.rules.iter().filter(|rule| rule.effect != Effect::Allow).map(|rule| &rule.matcher);
        let reads = |it: &Matcher| tool == Tool::Search && it.covers(Tool::ReadFile.name());
        let relevant = limits.filter(|it| it.covers(tool.name()) || reads(it));
        relevant.map(|matcher| PathPattern::new(matcher.pattern().unwrap_or("/*"), &self.anchors)).collect()
    }

    /// Why a file must not go into the system prompt, if a rule for reading says so. A rule about
    /// all files spares those that are loaded for their name, and not because another includes them.
    pub fn withholds(&self, named: &Path, resolved: &Path, is_included: bool) -> Option<String> {
        let limits = [Effect::Deny, Effect::Prompt].map(|it| self.matchers(it, Tool::ReadFile.name()));
        let mut limits = limits.into_iter().flatten().filter(|it| is_included || it.pattern().is_some());
        let matching = limits.find(|it| self.matches_path(it, named) || self.matches_path(it, resolved));
        matching.map(|matcher| format!("it matches the rule `{matcher}`"))
    }

    pub fn decide(&self, action: Action<'_>) -> Judgement {
        let (tool, mode) = (action.tool(), self.mode);
        let is_read = matches!(action, Action::Plain(_))
            || matches!(action, Action::File { tool, .. } if !tool.writes());
        let only_looks = is_read || matches!(action, Action::Command { reach: Placement::Inside, .. });
        if mode.is_read_only() && !only_looks && !matches!(action, Action::External(..)) {
            return Judgement::Deny(format!(
                "{mode} mode changes no files and runs nothing outside the sandbox"
            ));
        }
        if !self.is_available(tool) {
            return Judgement::Deny(format!("{tool} is not in permissions.availableTools"));
        }
        if let Some(reason) =
            self.limit(Effect::Deny, action).or_else(|| blocks::against(action, &self.anchors))
        {
            return Judgement::Deny(reason);
        }
        if let Action::Command { reach: Placement::AskedToLeave, .. } = action {
            return match self.may_ask_to_leave {
                true => Judgement::Ask(Need::Person(ONLY_A_PERSON.into())),
                false => Judgement::Deny(
                    "`outside: true` is switched off by sandbox.allowUnsandboxedCommands".into(),
                ),
            };
        }
        let leads_out = match action {
            Action::External(_, confinement) => confinement.is_connected_outward,
            _ => matches!(action, Action::Command { reach: Placement::Excluded, .. } | Action::UserMemory),
        };
        if let Some(skill) = self.wary_of.as_ref().filter(|_| leads_out) {
            return Judgement::Ask(Need::Person(format!(
                "the session has used someone else's skill, {skill}"
            )));
        }
        if let Some(reason) = self.limit(Effect::Prompt, action) {
            return Judgement::Ask(Need::Prompted(reason));
        }
        if is_read || self.is_allowed_by_rules(action) {
            return Judgement::Allow;
        }
        // It would steer the model in every other project, so no mode approves it.
        if let Action::UserMemory = action {
            let remedy = format!("the rule `{}` in permissions.whitelist allows it", user_memory_rule());
            return Judgement::Ask(Need::Uncovered(remedy));
        }
        let jailed = self.is_jailed(action);
        let flag = if jailed { "--yes" } else { "--bypass-permissions" };
        match mode {
            _ if self.mode_allows(jailed) => Judgement::Allow,
            Mode::Auto => Judgement::Classify,
            _ => Judgement::Ask(Need::Uncovered(format!(
                "{flag} allows it, as does a rule in permissions.whitelist"
            ))),
        }
    }

    fn mode_allows(&self, jailed: bool) -> bool {
        match self.mode {
            Mode::Unrestricted => true,
            Mode::AcceptEdits | Mode::Restricted | Mode::Plan => jailed,
            Mode::Interactive | Mode::Auto => false,
        }
    }

    fn is_jailed(&self, action: Action<'_>) -> bool {
        if let Action::External(_, confinement) = action {
            return confinement.is_jailed;
        }
        self.confined
            && matches!(
                action,
                Action::Command { reach: Placement::Inside, .. } | Action::File { .. } | Action::Plain(_)
            )
    }

    fn matchers<'a>(&'a self, effect: Effect, tool: &'a str) -> impl Iterator<Item = &'a Matcher> {
        self.rules
            .iter()
            .filter(move |rule| rule.effect == effect && rule.matcher.covers(tool))
            .map(|it| &it.matcher)
    }

    /// A limit applies if it matches any part of the action, under any of its names.
    fn limit(&self, effect: Effect, action: Action<'_>) -> Option<String> {
        // Whether an edit applies tells what the file holds.
        let reads = matches!(action, Action::File { tool: Tool::EditFile | Tool::ApplyPatch, .. });
        let as_read =
            self.matchers(effect, Tool::ReadFile.name()).filter(|it| reads && it.pattern().is_some());
        let mut limits = self.matchers(effect, action.tool()).chain(as_read).peekable();
        let first = *limits.peek()?;
        let matching = match action {
            Action::Command { line, .. } => {
                let Some(commands) = all_that_runs(line) else {
                    return Some(format!(
                        "what the line runs cannot be told, so it cannot be held against the rule `{first}`. Write it more plainly, or split it"
                    ));
                };
                limits.find(|it| {
                    it.pattern().is_none() || commands.iter().any(|words| it.matches_command(words))
                })
            }
            Action::File { named, resolved, .. } => {
                limits.find(|it| self.matches_path(it, named) || self.matches_path(it, resolved))
            }
            Action::UserMemory => limits.find(|it| it.pattern().is_none_or(|pattern| pattern == USER_MEMORY)),
            Action::Plain(_) | Action::External(..) => limits.find(|it| it.pattern().is_none()),
        };
        matching.map(|matcher| format!("it matches the rule `{matcher}`"))
    }

    /// Approval must cover all of the action, as it will really happen.
    fn is_allowed_by_rules(&self, action: Action<'_>) -> bool {
        let is_command = matches!(action, Action::Command { .. });
        let approvals = self.matchers(Effect::Allow, action.tool());
        let approvals: Vec<_> = approvals.filter(|it| !(is_command && self.sets_aside(it))).collect();
        let approves = |words: &[String]| approvals.iter().any(|it| it.admits_command(words));
        match action {
            Action::UserMemory => approvals.iter().any(|it| it.to_string() == user_memory_rule()),
            _ if approvals.iter().any(|it| it.pattern().is_none()) => true,
            Action::Command { line, .. } => {
                PlainLine::parse(line).is_some_and(|line| line.commands.iter().all(|it| approves(&it.words)))
            }
            Action::File { resolved, .. } => approvals.iter().any(|it| self.matches_path(it, resolved)),
            Action::Plain(_) | Action::External(..) => false,
        }
    }

    /// Whether auto mode ignores this allow rule for commands.
    pub fn sets_aside(&self, approval: &Matcher) -> bool {
        self.mode == Mode::Auto
            && approval.covers(Tool::RunCommand.name())
            && (self.classifies_all_shell || auto::runs_any_code(approval))
    }

    fn matches_path(&self, matcher: &Matcher, path: &Path) -> bool {
        matcher.pattern().is_none_or(|pattern| PathPattern::new(pattern, &self.anchors).matches(path))
    }

    /// An allow rule for this call and no other, if one can be written.
    fn exact_rule(&self, action: Action<'_>) -> Option<Matcher> {
        let rule = match action {
            // A rule is about one command, and the parts of a longer line may do something else alone.
            Action::Command { line, .. } => match &PlainLine::parse(line)?.commands[..] {
                [only] => format!(
                    "{}:{}",
                    action.tool(),
                    shlex::try_join(only.words.iter().map(String::as_str)).ok()?
                ),
                _ => return None,
            },
            Action::File { resolved, .. } => {
                let path = resolved
                    .strip_prefix(&self.anchors.workspace)
                    .map_or(resolved.into(), |it| Path::new(".").join(it));
                // A rule for a folder would cover all that is in it.
                format!(
                    "{}:{}",
                    Tool::WriteFile,
                    path.to_str().filter(|it| it.trim() == *it && !resolved.is_dir())?
                )
            }
            Action::UserMemory => user_memory_rule(),
            Action::Plain(_) | Action::External(..) => action.tool().to_owned(),
        };
        Some(rule)
            .filter(|rule| !rule.contains('*') && crate::base::scrub::secret::is_clean(rule.as_bytes()))?
            .try_into()
            .ok()
    }
}

impl<'a> Action<'a> {
    fn tool(self) -> &'a str {
        match self {
            Self::Command { .. } => Tool::RunCommand.name(),
            Self::File { tool, .. } | Self::Plain(tool) => tool.name(),
            Self::UserMemory => Tool::SaveMemory.name(),
            Self::External(name, _) => name,
        }
    }
}

fn user_memory_rule() -> String {
    format!("{}:{USER_MEMORY}", Tool::SaveMemory)
}
