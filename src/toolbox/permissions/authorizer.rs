//! Approves or denies a call: by rule, by classifier, or by asking.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::action::{Action, Proposal};
use super::classifier::Classifier;
use super::decision::{Judgement, Need, Permissions};
use crate::base::stop::Stop;
use crate::config::{Effect, Matcher, Mode, PermissionRule};
use crate::protocol::{
    Answer, ApprovalRequest, Approver, Observer, SkillAnswer, SkillQuestion, ToolError, Usage,
};

pub struct Authorizer {
    permissions: Permissions,
    approver: Box<dyn Approver>,
    /// `Some` in auto mode.
    classifier: Option<Classifier>,
    remembers: bool,
    approved: BTreeSet<String>,
    /// The rules of `Always` answers, until they are taken to be saved.
    unsaved: Vec<String>,
    /// A denied call, by tool and arguments, that the user has since approved for one more try. That
    /// replaces the classifier or a question, but overrides no rule and applies only inside the jail.
    pub preapproved_call: Option<(String, Value)>,
}

impl Authorizer {
    /// `remembers` is `permissions.rememberSession`.
    pub fn new(permissions: Permissions, approver: Box<dyn Approver>, remembers: bool) -> Self {
        Self {
            permissions,
            approver,
            classifier: None,
            remembers,
            approved: BTreeSet::new(),
            unsaved: Vec::new(),
            preapproved_call: None,
        }
    }

    pub fn permissions(&self) -> &Permissions {
        &self.permissions
    }

    pub fn has_person(&self) -> bool {
        self.approver.is_person()
    }

    pub fn has_messages(&self) -> bool {
        self.approver.has_messages()
    }

    pub fn take_wanted_mode(&mut self) -> Option<Mode> {
        clap::ValueEnum::from_str(&self.approver.take_wanted_mode()?, true).ok()
    }

    /// For what only a person answers. The wait does not count toward the run's time limit.
    pub fn consult<T>(&mut self, stop: &Stop, ask: impl FnOnce(&mut dyn Approver) -> T) -> T {
        stop.off_the_clock(|| ask(self.approver.as_mut()))
    }

    pub fn can_approve_leaving(&self) -> bool {
        self.permissions.may_ask_to_leave
            && self.permissions.mode != Mode::Unrestricted
            && self.approver.is_person()
    }

    pub fn set_mode(&mut self, mode: Mode, classifier: Option<Classifier>) {
        (self.permissions.mode, self.classifier) = (mode, classifier);
    }

    /// From now on, only a person can approve what leads out of the jail.
    pub fn note_untrusted_skill(&mut self, skill: &str) {
        self.permissions.untrusted_skill.get_or_insert_with(|| skill.into());
    }

    /// Where nobody is asked, the skill is used and the session narrowed.
    pub fn ask_about_skill(&mut self, question: SkillQuestion, stop: &Stop) -> SkillAnswer {
        match self.permissions.mode {
            Mode::Unrestricted => SkillAnswer::Narrow,
            _ => stop.off_the_clock(|| self.approver.ask_about_skill(question, stop)),
        }
    }

    pub fn approve_for_task(&mut self, calls: &[Matcher]) {
        self.permissions.approved_for_task.extend_from_slice(calls);
    }

    pub fn forget_tasks_approvals(&mut self) {
        self.permissions.approved_for_task.clear();
    }

    pub fn untrusted_skill(&self) -> Option<&str> {
        self.permissions.untrusted_skill.as_deref()
    }

    /// Forgets the approvals that were given for the session.
    pub fn forget_approvals(&mut self) {
        self.approved.clear();
    }

    fn take_preapproval(&mut self, call: Proposal<'_>) -> bool {
        let is_for_it = |(tool, arguments): &mut (String, Value)| {
            tool == call.action.tool() && arguments == call.arguments
        };
        self.preapproved_call.take_if(is_for_it).is_some()
    }

    pub fn take_unsaved(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unsaved)
    }

    pub fn take_usage(&mut self) -> Usage {
        self.classifier.as_mut().map(Classifier::take_usage).unwrap_or_default()
    }

    pub fn approve(
        &mut self,
        call: Proposal<'_>,
        stop: &Stop,
        observer: &mut dyn Observer,
    ) -> Result<(), ToolError> {
        let verdict = match self.permissions.decide(call.action) {
            Judgement::Allow => Ok(()),
            Judgement::Deny(reason) => Err(reason),
            Judgement::Classify | Judgement::Ask(Need::Uncovered(_))
                if self.permissions.is_jailed(call.action) && self.take_preapproval(call) =>
            {
                Ok(())
            }
            Judgement::Ask(need) => self.ask(call, &need, stop),
            Judgement::Classify => match self.classifier.as_mut().filter(|it| !it.is_disabled()) {
                Some(classifier) => {
                    let confined = self.permissions.is_jailed(call.action);
                    classifier.judge(call, confined, &self.permissions.anchors.workspace, stop)
                }
                None => {
                    observer.notice("auto mode is disabled in the settings now, so the mode is interactive");
                    self.set_mode(Mode::Interactive, None);
                    return self.approve(call, stop, observer);
                }
            },
        };
        // A yes that comes after Ctrl-C starts nothing.
        stop.check()?;
        verdict.map_err(ToolError::Denied)
    }

    fn ask(&mut self, call: Proposal<'_>, need: &Need, stop: &Stop) -> Result<(), String> {
        let Proposal { action, arguments, .. } = call;
        let (remedy, is_ordinary) = match need {
            Need::Uncovered(remedy) => (remedy.as_str(), true),
            Need::Prompted(rule) => (rule.as_str(), false),
            Need::Person(reason) => (reason.as_str(), false),
        };
        let unanswered = |cause: &str| Err(format!("this needs a person's approval, and {cause}: {remedy}"));
        if is_ordinary && self.approved.contains(&identity(call)) {
            return Ok(());
        }
        if self.permissions.mode == Mode::Unrestricted {
            return unanswered("unrestricted mode never asks");
        }
        if matches!(need, Need::Person(_)) && !self.approver.is_person() {
            return unanswered("this run cannot ask one");
        }

        let matcher = self
            .permissions
            .rule_for_always(action)
            .filter(|_| is_ordinary && arguments["directory"].is_null());
        let rule = matcher.as_ref().map(ToString::to_string);
        let question = ApprovalRequest {
            tool: action.tool(),
            arguments,
            command: if let Action::Command { line, .. } = action { Some(line) } else { None },
            path: if let Action::File { resolved, .. } = action { resolved.to_str() } else { None },
            sandboxed: self.permissions.is_jailed(action),
            can_remember: is_ordinary && self.remembers,
            can_allow_all: self.permissions.mode == Mode::Interactive,
            rule: rule.as_deref(),
        };
        let answer = match self.approver.is_person() {
            true => stop.off_the_clock(|| self.approver.ask(&question, stop)),
            false => self.approver.ask(&question, stop),
        };
        match (answer, matcher) {
            (Answer::Unanswered(cause), _) => return unanswered(&cause),
            (Answer::No(reason), _) if reason.trim().is_empty() => return Err("the user said no".into()),
            (Answer::No(reason), _) => return Err(format!("the user said no: {}", reason.trim())),
            (Answer::Always, Some(matcher)) => {
                self.unsaved.push(matcher.to_string());
                self.permissions.rules.push(PermissionRule { matcher, effect: Effect::Allow });
            }
            (Answer::Always | Answer::Session, _) if question.can_remember => {
                _ = self.approved.insert(identity(call))
            }
            (Answer::AllInJail, _) if question.can_allow_all => self.set_mode(Mode::AcceptEdits, None),
            (Answer::Always | Answer::Session | Answer::Once | Answer::AllInJail, _) => {}
        }
        Ok(())
    }
}

/// What two calls must share for one answer to cover both.
fn identity(call: Proposal<'_>) -> String {
    match call.action {
        Action::Command { line, placement } => {
            json!([format!("{placement:?}"), line, call.arguments["directory"]])
        }
        Action::File { resolved, .. } => json!(["edit", resolved.to_string_lossy()]),
        other => json!([other.tool()]),
    }
    .to_string()
}
