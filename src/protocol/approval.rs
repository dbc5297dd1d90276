//! The one way in which anybody is asked during a task, or has a say in it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::grant::SessionGrant;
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
    /// Whether [`Answer::AllInJail`] would outlast this call.
    #[serde(skip)]
    pub can_allow_all: bool,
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
    /// What it asks for, a line each. `None` if it cannot be trusted.
    pub trust_gives: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkillAnswer {
    Narrow,
    /// Its present content counts as the user's own from now on.
    Trust,
    No,
}

/// What a user has typed and pasted.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub text: String,
    /// Each with its name, and not decoded yet.
    pub images: Vec<(String, Vec<u8>)>,
    /// Paths that go along as if the text named them with `@`.
    pub files: Vec<String>,
    /// Text that goes along, and is not the user's own.
    pub input: Option<String>,
}

impl Draft {
    pub const MAX_BYTES: usize = 1 << 20;
    pub const MAX_IMAGES: usize = 10;

    pub fn add_input(&mut self, more: &str) {
        match &mut self.input {
            Some(input) => input.extend(["\n\n", more]),
            none => *none = Some(more.into()),
        }
    }
}

impl From<&str> for Draft {
    fn from(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

/// The arguments of `ask_user`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserQuestion {
    pub question: String,
    #[serde(default)]
    pub options: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PlanAnswer {
    /// Carry it out, with all that the jail confines allowed.
    AllInJail,
    /// Carry it out, and ask about each step.
    StepByStep,
    /// With what the user wants changed, which may be empty.
    No(String),
}

/// The sandbox has denied something that this grant would allow.
#[derive(Clone, Debug)]
pub struct GrantQuestion {
    pub grant: SessionGrant,
    pub caveat: Option<&'static str>,
    /// Whether [`GrantAnswer::Always`] can be saved.
    pub can_save: bool,
    /// Someone else's skill, whose instructions would get the grant too.
    pub untrusted_skill: Option<String>,
    pub ends_jobs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrantAnswer {
    Session,
    Always,
    No,
}

pub trait Approver: Send {
    /// Waits for the answer, but no longer than `stop` allows.
    fn ask(&mut self, question: &ApprovalRequest<'_>, stop: &Stop) -> Answer;

    fn ask_about_skill(&mut self, _question: SkillQuestion, _stop: &Stop) -> SkillAnswer {
        SkillAnswer::Narrow
    }

    /// `None` if there is no answer.
    fn ask_user(&mut self, _question: UserQuestion, _stop: &Stop) -> Option<String> {
        None
    }

    fn ask_about_plan(&mut self, _plan: &str, _stop: &Stop) -> PlanAnswer {
        PlanAnswer::No(String::new())
    }

    /// A grant that has been declined before is declined without a question.
    fn ask_about_grant(&mut self, _question: GrantQuestion, _stop: &Stop) -> GrantAnswer {
        GrantAnswer::No
    }

    /// Whether the user has written something since the task began, that has not been taken.
    fn has_messages(&self) -> bool {
        false
    }

    fn take_messages(&mut self) -> Vec<Draft> {
        Vec::new()
    }

    /// The name of the mode that the user has chosen since the task began.
    fn take_wanted_mode(&mut self) -> Option<String> {
        None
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
