//! Matches the user's rules against a call or a path.

use std::path::Path;

use super::action::{Action, USER_MEMORY, user_memory_rule};
use super::any_code::{runs_any_code, sensible_prefix};
use super::decision::Permissions;
use crate::base::scrub::secret;
use crate::base::shell::{PlainLine, all_that_runs};
use crate::config::{Effect, Matcher, Mode, PathPattern};
use crate::protocol::Tool;

impl Permissions {
    /// What a search or a listing must pass over, because a rule keeps it from being read.
    pub fn withheld_from(&self, tool: Tool) -> Vec<PathPattern> {
        PathPattern::withheld_by(&self.rules, tool, &self.anchors)
    }

    /// Why a file must be kept from the model, if a rule for reading matches it. A rule without a pattern
    /// applies only if the file `is_included` by another, so `AGENTS.md` itself still loads.
    pub fn withholds(&self, named: &Path, resolved: &Path, is_included: bool) -> Option<String> {
        let matchers = [Effect::Deny, Effect::Prompt].map(|it| self.matchers(it, Tool::ReadFile.name()));
        let mut matchers = matchers.into_iter().flatten().filter(|it| is_included || it.pattern().is_some());
        let matching = matchers.find(|it| self.matches_path(it, named) || self.matches_path(it, resolved));
        matching.map(|matcher| format!("it matches the rule `{matcher}`"))
    }

    fn matchers<'a>(&'a self, effect: Effect, tool: &'a str) -> impl Iterator<Item = &'a Matcher> {
        self.rules
            .iter()
            .filter(move |rule| rule.effect == effect && rule.matcher.covers(tool))
            .map(|it| &it.matcher)
    }

    /// Describes the first deny or prompt rule that matches any part of the action, by its given path or
    /// its real one.
    pub(super) fn matching_rule(&self, effect: Effect, action: Action<'_>) -> Option<String> {
        // Rules for reading apply to edits too, since an edit's success reveals what the file holds.
        let reads = matches!(action, Action::File { tool: Tool::EditFile | Tool::ApplyPatch, .. });
        let as_read =
            self.matchers(effect, Tool::ReadFile.name()).filter(|it| reads && it.pattern().is_some());
        let mut matchers = self.matchers(effect, action.tool()).chain(as_read).peekable();
        let first = *matchers.peek()?;
        let matching = match action {
            Action::Command { line, .. } => {
                let Some(commands) = all_that_runs(line) else {
                    return Some(format!(
                        "what the line runs cannot be told, so it cannot be held against the rule `{first}`. Write it more plainly, or split it"
                    ));
                };
                matchers.find(|it| {
                    it.pattern().is_none() || commands.iter().any(|words| it.matches_command(words))
                })
            }
            Action::File { named, resolved, .. } => {
                matchers.find(|it| self.matches_path(it, named) || self.matches_path(it, resolved))
            }
            Action::UserMemory => {
                matchers.find(|it| it.pattern().is_none_or(|pattern| pattern == USER_MEMORY))
            }
            Action::Plain(_) | Action::External(..) => matchers.find(|it| it.pattern().is_none()),
        };
        matching.map(|matcher| format!("it matches the rule `{matcher}`"))
    }

    /// Approval must cover all of the action, as it will really happen.
    pub(super) fn is_allowed_by_rules(&self, action: Action<'_>) -> bool {
        let is_command = matches!(action, Action::Command { .. });
        let by_skills =
            self.approved_for_task.iter().filter(|it| it.covers(action.tool()) && self.is_jailed(action));
        let approvals = self.matchers(Effect::Allow, action.tool()).chain(by_skills);
        let approvals: Vec<_> = approvals.filter(|it| !(is_command && self.auto_mode_ignores(it))).collect();
        self.covers_whole(&approvals, action)
    }

    pub(super) fn covers_whole(&self, approvals: &[&Matcher], action: Action<'_>) -> bool {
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
    pub fn auto_mode_ignores(&self, approval: &Matcher) -> bool {
        self.mode == Mode::Auto
            && approval.covers(Tool::RunCommand.name())
            && (self.classifies_all_shell || runs_any_code(approval))
    }

    fn matches_path(&self, matcher: &Matcher, path: &Path) -> bool {
        matcher.pattern().is_none_or(|pattern| PathPattern::new(pattern, &self.anchors).matches(path))
    }

    /// The allow rule that "always" saves, if one can be written.
    pub(super) fn rule_for_always(&self, action: Action<'_>) -> Option<Matcher> {
        let exact = self.exact_rule(action)?;
        let words = shlex::split(exact.pattern().unwrap_or_default()).unwrap_or_default();
        let may_widen = matches!(action, Action::Command { .. }) && self.is_jailed(action);
        let wider = sensible_prefix(&words).filter(|_| may_widen);
        wider.and_then(|prefix| format!("{}:{prefix} *", action.tool()).try_into().ok()).or(Some(exact))
    }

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
        Some(rule).filter(|rule| !rule.contains('*') && secret::is_clean(rule.as_bytes()))?.try_into().ok()
    }
}
