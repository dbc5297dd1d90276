//! A subagent's way to the thread of the agent that has started it. That thread alone shows events, asks the person
//! and calls MCP servers, so all of that happens one at a time.

use std::sync::mpsc::{self, SyncSender};

use anyhow::anyhow;
use serde_json::Value;

use crate::base::stop::Stop;
use crate::protocol::{
    Answer, ApprovalRequest, Approver, Event, Observer, Outcome, SkillAnswer, SkillQuestion, ToolCall,
    ToolError, UserQuestion,
};
use crate::toolbox::permissions::{Action, OwnedAction, Proposal};
use crate::toolbox::{CallContext, Toolbox};
use crate::tools::ToolContext;

pub struct ParentSide<'a> {
    pub toolbox: &'a mut Toolbox,
    /// The user's own words. A subagent's task is a model's, and carries no authority.
    pub requests: &'a [String],
    pub context: ToolContext<'a>,
    pub observer: &'a mut dyn Observer,
}

pub type ParentJob = Box<dyn FnOnce(ParentSide<'_>) + Send>;

#[derive(Clone)]
pub struct Parent {
    pub jobs: SyncSender<ParentJob>,
    /// Of the `delegate` call.
    pub call_id: String,
    pub subagent: String,
    pub has_person: bool,
}

impl Parent {
    /// Waits until the parent has done `job`.
    pub fn have_done<T: Send + 'static>(
        &self,
        job: impl FnOnce(ParentSide<'_>) -> T + Send + 'static,
    ) -> Result<T, ToolError> {
        let (reply, answer) = mpsc::channel();
        let _ = self.jobs.send(Box::new(move |side| _ = reply.send(job(side))));
        answer.recv().map_err(|_| ToolError::Fatal(anyhow!("the task has ended")))
    }

    pub(in crate::toolbox) fn approve(&self, action: Action<'_>, arguments: &Value) -> Result<(), ToolError> {
        let (action, arguments) = (OwnedAction::of(action), arguments.clone());
        self.have_done(move |ParentSide { toolbox, requests, context, observer }| {
            let proposal = Proposal { action: action.as_action(), arguments: &arguments, requests };
            context.stop.check()?;
            toolbox.authorizer.approve(proposal, context.stop, observer)
        })?
    }

    pub(in crate::toolbox) fn call(&self, written: &ToolCall) -> Result<Outcome, ToolError> {
        let written = written.clone();
        self.have_done(move |ParentSide { toolbox, requests, context, observer }| {
            let arguments = &written.parsed_arguments();
            toolbox.call(CallContext { written: &written, arguments, requests, context, observer })
        })
    }

    fn consult<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&mut dyn Approver, &Stop) -> T + Send + 'static,
    ) -> Option<T> {
        let consult = |ParentSide { toolbox, context: ToolContext { stop, .. }, .. }: ParentSide<'_>| {
            stop.check().ok().map(|()| toolbox.authorizer.consult(stop, |person| ask(person, stop)))
        };
        self.have_done(consult).ok().flatten()
    }
}

impl Observer for Parent {
    fn observe(&mut self, event: Event) {
        let event = match event {
            // Its replies are reported whole.
            Event::Text { .. } | Event::Reasoning { .. } => return,
            Event::Debug { .. } => event,
            _ => Event::Subagent {
                id: self.call_id.clone(),
                agent: self.subagent.clone(),
                event: event.into(),
            },
        };
        let _ = self.jobs.send(Box::new(|side| side.observer.observe(event)));
    }
}

impl Approver for Parent {
    fn ask(&mut self, _: &ApprovalRequest<'_>, _: &Stop) -> Answer {
        Answer::Unanswered("a subagent's calls are approved by its parent's rules".into())
    }

    fn ask_about_skill(&mut self, question: SkillQuestion, _: &Stop) -> SkillAnswer {
        self.consult(|person, stop| person.ask_about_skill(question, stop)).unwrap_or(SkillAnswer::No)
    }

    fn ask_user(&mut self, question: UserQuestion, _: &Stop) -> Option<String> {
        self.consult(|person, stop| person.ask_user(question, stop)).flatten()
    }

    fn is_person(&self) -> bool {
        self.has_person
    }
}
