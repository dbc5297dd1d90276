//! The one way in which anybody is asked about a call.

use serde::Serialize;
use serde_json::Value;

use crate::base::stop::Stop;

#[derive(Debug, Serialize)]
pub struct ApprovalRequest<'a> {
    pub tool: &'a str,
    pub arguments: &'a Value,
    /// The command line, for `run_command`.
    pub command: Option<&'a str>,
    /// Where a file tool's path really leads.
    pub path: Option<&'a str>,
    /// Whether the jail confines the call.
    pub sandboxed: bool,
    /// Whether [`Answer::Session`] would outlast this call.
    pub can_remember: bool,
    /// The rule that [`Answer::Always`] would save. Without a rule, it acts as [`Answer::Session`].
    pub rule: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Once,
    Session,
    Always,
    /// This call, and from now on all that the jail confines, as in `accept-edits`.
    AllInJail,
    /// The model is told the reason, which may be empty.
    No(String),
    /// Nobody answered, for this cause.
    Unanswered(String),
}

/// Using someone else's skill would narrow the session's network.
#[derive(Clone, Debug)]
pub struct SkillQuestion {
    pub skill: String,
    /// All that the jail could still reach.
    pub domains: Vec<String>,
    pub ends_jobs: bool,
    pub can_trust: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkillAnswer {
    Narrow,
    /// Its present content counts as the user's own from now on.
    Trust,
    No,
}

pub trait Approver: Send {
    /// Waits for the answer, but no longer than `stop` allows.
    fn ask(&mut self, question: &ApprovalRequest<'_>, stop: &Stop) -> Answer;

    fn ask_about_skill(&mut self, _question: SkillQuestion, _stop: &Stop) -> SkillAnswer {
        SkillAnswer::Narrow
    }

    /// Only a person is ever asked about `outside: true`.
    fn is_person(&self) -> bool {
        false
    }
}

/// For a run that has nobody to ask.
pub struct Nobody;

impl Approver for Nobody {
    fn ask(&mut self, _: &ApprovalRequest<'_>, _: &Stop) -> Answer {
        Answer::Unanswered("this run cannot ask".into())
    }
}
