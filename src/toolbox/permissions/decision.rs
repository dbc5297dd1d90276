//! Decides on a call from the mode and the rules: allow, deny, ask, or have it classified.

use super::action::{Action, Placement, user_memory_rule};
use super::blocks;
use crate::config::{Anchors, Effect, Matcher, Mode, PermissionRule, PermissionSettings, ToolPattern};
use crate::protocol::Tool;

const ONLY_A_PERSON: &str = "no mode or rule approves `outside: true`. Run it without that, or the user can list the command in sandbox.excludedCommands";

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
    /// No rule covers it. The text says what would let it run without a question.
    Uncovered(String),
    /// A `prompt` rule wants an answer each time.
    Prompted(String),
    /// Only a person can approve it, and only once. The text says why.
    Person(String),
}

/// What a subagent's definition takes away. It approves nothing.
#[derive(Clone, Debug, Default)]
pub struct ToolLimits {
    pub is_read_only: bool,
    /// If there is a list, a call must be covered by it.
    pub only: Option<Vec<Matcher>>,
    pub never: Vec<Matcher>,
}

#[derive(Clone, Debug)]
pub struct Permissions {
    pub(super) limits: ToolLimits,
    pub(super) mode: Mode,
    pub(super) rules: Vec<PermissionRule>,
    /// What the trusted skills that the current task has used approve, in the jail.
    pub(super) approved_for_task: Vec<Matcher>,
    available: Vec<ToolPattern>,
    pub(super) anchors: Anchors,
    confined: bool,
    pub(super) may_ask_to_leave: bool,
    pub(super) classifies_all_shell: bool,
    /// The first untrusted skill whose instructions the model has been given.
    pub(super) untrusted_skill: Option<String>,
}

impl Permissions {
    pub fn new(settings: &PermissionSettings, mode: Mode, anchors: Anchors) -> Self {
        Self {
            limits: ToolLimits::default(),
            mode,
            rules: settings.all_rules(),
            approved_for_task: Vec::new(),
            available: settings.available_tools.clone().unwrap_or(vec![ToolPattern::any()]),
            anchors,
            confined: true,
            may_ask_to_leave: true,
            classifies_all_shell: false,
            untrusted_skill: None,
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

    pub fn limited_to(&self, limits: &ToolLimits) -> Self {
        let denials =
            limits.never.iter().cloned().map(|matcher| PermissionRule { matcher, effect: Effect::Deny });
        Self {
            limits: limits.clone(),
            rules: self.rules.iter().cloned().chain(denials).collect(),
            may_ask_to_leave: self.may_ask_to_leave && !limits.is_read_only,
            ..self.clone()
        }
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn is_confined(&self) -> bool {
        self.confined
    }

    pub fn rules(&self) -> &[PermissionRule] {
        &self.rules
    }

    pub fn is_available(&self, name: &str) -> bool {
        let is_refused = self.limits.never.iter().any(|it| it.covers(name) && it.pattern().is_none());
        self.available.iter().any(|pattern| pattern.matches(name))
            && !is_refused
            && self.listed_for(name).is_none_or(|listed| !listed.is_empty())
    }

    /// The entries of a subagent's list that are about `tool`. `None` if there is no list.
    fn listed_for(&self, tool: &str) -> Option<Vec<&Matcher>> {
        Some(self.limits.only.as_ref()?.iter().filter(|it| it.covers(tool)).collect())
    }

    fn is_read_only(&self) -> bool {
        self.mode.is_read_only() || self.limits.is_read_only
    }

    /// The built-in tools that the model is offered.
    pub fn tools(&self) -> impl Iterator<Item = Tool> {
        let is_usable = |tool: &Tool| !(self.is_read_only() && tool.writes());
        Tool::ALL.into_iter().filter(is_usable).filter(|tool| self.is_available(tool.name()))
    }

    /// Whether a decision about this tool, or the question for it, depends on where its path really leads.
    pub fn needs_real_path(&self, tool: Tool) -> bool {
        let has_path = |rule: &PermissionRule| {
            (rule.matcher.covers(tool.name()) || tool.writes() && rule.matcher.covers(Tool::ReadFile.name()))
                && rule.matcher.pattern().is_some()
        };
        self.listed_for(tool.name()).into_iter().flatten().any(|it| it.pattern().is_some())
            || self.rules.iter().any(has_path)
            || (tool.writes() && !self.mode_allows(self.confined))
    }

    pub fn decide(&self, action: Action<'_>) -> Judgement {
        let (tool, mode) = (action.tool(), self.mode);
        let is_read = matches!(action, Action::Plain(_))
            || matches!(action, Action::File { tool, .. } if !tool.writes());
        let is_allowed_read_only =
            is_read || matches!(action, Action::Command { placement: Placement::Inside, .. });
        if self.is_read_only() && !is_allowed_read_only && !matches!(action, Action::External(..)) {
            let who = if mode.is_read_only() { format!("{mode} mode") } else { "this subagent".into() };
            return Judgement::Deny(format!("{who} changes no files and runs nothing outside the sandbox"));
        }
        if self.listed_for(tool).is_some_and(|listed| !self.covers_whole(&listed, action)) {
            return Judgement::Deny("the tools in this subagent's definition do not cover it".into());
        }
        if !self.available.iter().any(|pattern| pattern.matches(tool)) {
            return Judgement::Deny(format!("{tool} is not in permissions.availableTools"));
        }
        if let Some(reason) =
            self.matching_rule(Effect::Deny, action).or_else(|| blocks::against(action, &self.anchors))
        {
            return Judgement::Deny(reason);
        }
        if let Action::Command { placement: Placement::AskedToLeave, .. } = action {
            return match self.may_ask_to_leave {
                true => Judgement::Ask(Need::Person(ONLY_A_PERSON.into())),
                false => Judgement::Deny(
                    "`outside: true` is switched off by sandbox.allowUnsandboxedCommands".into(),
                ),
            };
        }
        let leads_out = match action {
            Action::External(_, confinement) => confinement.is_connected_outward,
            _ => {
                matches!(action, Action::Command { placement: Placement::Excluded, .. } | Action::UserMemory)
            }
        };
        if let Some(skill) = self.untrusted_skill.as_ref().filter(|_| leads_out) {
            return Judgement::Ask(Need::Person(format!(
                "the session has used someone else's skill, {skill}"
            )));
        }
        if let Some(reason) = self.matching_rule(Effect::Prompt, action) {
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

    pub(super) fn is_jailed(&self, action: Action<'_>) -> bool {
        if let Action::External(_, confinement) = action {
            return confinement.is_jailed;
        }
        self.confined
            && matches!(
                action,
                Action::Command { placement: Placement::Inside, .. } | Action::File { .. } | Action::Plain(_)
            )
    }
}
