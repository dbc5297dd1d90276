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

#[derive(Debug)]
pub struct Permissions {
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

    pub fn decide(&self, action: Action<'_>) -> Judgement {
        let (tool, mode) = (action.tool(), self.mode);
        let is_read = matches!(action, Action::Plain(_))
            || matches!(action, Action::File { tool, .. } if !tool.writes());
        let is_allowed_read_only =
            is_read || matches!(action, Action::Command { reach: Placement::Inside, .. });
        if mode.is_read_only() && !is_allowed_read_only && !matches!(action, Action::External(..)) {
            return Judgement::Deny(format!(
                "{mode} mode changes no files and runs nothing outside the sandbox"
            ));
        }
        if !self.is_available(tool) {
            return Judgement::Deny(format!("{tool} is not in permissions.availableTools"));
        }
        if let Some(reason) =
            self.matching_rule(Effect::Deny, action).or_else(|| blocks::against(action, &self.anchors))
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
                Action::Command { reach: Placement::Inside, .. } | Action::File { .. } | Action::Plain(_)
            )
    }
}
