//! The tools that need a person.

use super::permissions::Action;
use super::{CallContext, Toolbox};
use crate::config::Mode;
use crate::protocol::{Outcome, PlanAnswer, Status, Tool, ToolError, UserQuestion};

const MAX_OPTIONS: usize = 9;

impl Toolbox {
    pub(super) fn ask_user(
        &mut self,
        question: UserQuestion,
        call: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        self.approve_if_offered(Tool::AskUser, call)?;
        if question.question.trim().is_empty() || question.options.len() > MAX_OPTIONS {
            return Err(ToolError::Failed(format!("give one question, and at most {MAX_OPTIONS} options")));
        }
        let stop = call.context.stop;
        let answer = self.authorizer.consult(stop, |person| person.ask_user(question, stop));
        stop.check()?;
        Ok(Outcome::new(
            Status::Ok,
            match answer.filter(|answer| !answer.trim().is_empty()) {
                Some(answer) => format!("The user answers: {answer}"),
                None => "The user gave no answer. Decide by yourself, and say what you assumed.".into(),
            },
        ))
    }

    pub(super) fn enter_plan_mode(&mut self, call: &mut CallContext<'_>) -> Result<Outcome, ToolError> {
        self.approve_if_offered(Tool::EnterPlanMode, call)?;
        self.wanted_mode = Some(Mode::Plan);
        Ok(Outcome::new(Status::Ok, "This is plan mode now."))
    }

    pub(super) fn exit_plan_mode(
        &mut self,
        plan: String,
        call: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        self.approve_if_offered(Tool::ExitPlanMode, call)?;
        if plan.trim().is_empty() {
            return Err(ToolError::Failed("`plan` is empty".into()));
        }
        let stop = call.context.stop;
        let answer = self.authorizer.consult(stop, |person| person.ask_about_plan(&plan, stop));
        stop.check()?;
        self.wanted_mode = Some(match answer {
            PlanAnswer::AllInJail => Mode::AcceptEdits,
            PlanAnswer::StepByStep => Mode::Interactive,
            PlanAnswer::No(feedback) if feedback.trim().is_empty() => {
                return Ok(Outcome::new(
                    Status::Ok,
                    "The user has not approved the plan. Stop, and wait for what they say.",
                ));
            }
            PlanAnswer::No(feedback) => {
                return Ok(Outcome::new(Status::Ok, format!("The user wants the plan changed: {feedback}")));
            }
        });
        self.approved_plan = Some(plan);
        Ok(Outcome::new(Status::Ok, "The user has approved the plan. Carry it out."))
    }

    fn approve_if_offered(&mut self, tool: Tool, call: &mut CallContext<'_>) -> Result<(), ToolError> {
        if !self.offers(tool) {
            return Err(ToolError::Failed(format!(
                "{tool} is not available in this mode, or nobody is there to answer"
            )));
        }
        self.approve(Action::Plain(tool), call)
    }
}
