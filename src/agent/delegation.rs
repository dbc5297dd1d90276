//! Runs subagents side by side: each on a thread, in a jail and with a conversation of its own.

use std::sync::mpsc;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;

use super::shared_restrictions::{Member, SharedRestrictions};
use super::{Agent, Conversation, SessionEntry, Step, Task, TaskState, prompt};
use crate::base::stop::{Stopped, TICK};
use crate::broker::explain::{Attempt, Ruling};
use crate::broker::{Narrowing, Owner};
use crate::protocol::{
    Observer, Outcome, SessionGrant, Status, Tool, ToolCall, ToolError, Usage, subject_of,
};
use crate::provider::Message;
use crate::toolbox::subagents::{Parent, ParentSide, Subagent};
use crate::toolbox::{CallContext, Toolbox};
use crate::tools::SessionJail;

/// Further calls of the same reply wait their turn.
const MAX_AT_ONCE: usize = 8;
/// Subagents that outrun the screen wait here.
const BACKLOG: usize = 64;

/// A subagent's task, and the id under which its events go.
pub struct Assignment {
    pub id: String,
    pub subagent: Subagent,
    pub task: String,
}

/// The first of `calls`, for as long as they delegate.
pub(super) fn delegations(calls: &[ToolCall]) -> &[ToolCall] {
    &calls[..calls.iter().take(MAX_AT_ONCE).take_while(|call| call.name == Tool::Delegate.name()).count()]
}

impl Agent {
    pub(super) fn answer_delegations(
        &mut self,
        calls: &[ToolCall],
        toolbox: &mut Toolbox,
        jail: &mut SessionJail,
        observer: &mut dyn Observer,
    ) -> Vec<Outcome> {
        let approve = |written: &ToolCall| {
            let (arguments, requests) = (&written.parsed_arguments(), self.conversation.requests());
            let call = &mut CallContext { written, arguments, requests, context: jail.context(), observer };
            let (subagent, task) = toolbox.approve_delegation(call)?;
            Ok(Assignment { id: written.id.clone(), subagent, task })
        };
        let assignments = calls.iter().map(approve).collect();
        // A plugin's subagent gets its jail from one that is narrowed already.
        match self.apply_skill_restrictions(toolbox, jail, observer) {
            Ok(notices) => notices.iter().for_each(|notice| observer.notice(notice)),
            Err(error) => {
                return calls.iter().map(|_| ToolError::Fatal(anyhow!("{error:#}")).into()).collect();
            }
        }
        self.delegate(assignments, toolbox, jail, observer)
    }

    /// Returns an outcome for each assignment, once all have ended.
    pub fn delegate(
        &mut self,
        assignments: Vec<Result<Assignment, ToolError>>,
        toolbox: &mut Toolbox,
        jail: &mut SessionJail,
        observer: &mut dyn Observer,
    ) -> Vec<Outcome> {
        let (shared, (jobs, inbox)) = (&SharedRestrictions::default(), mpsc::sync_channel(BACKLOG));
        let member = shared.join();
        std::thread::scope(|threads| {
            let start = |assignment: Result<Assignment, ToolError>| {
                let Assignment { id, subagent, task } = assignment?;
                let has_person = toolbox.authorizer.has_person();
                let parent =
                    Parent { jobs: jobs.clone(), call_id: id, subagent: subagent.name.clone(), has_person };
                let run = self
                    .prepare(subagent, task, parent, shared.join(), toolbox, jail)
                    .map_err(ToolError::failed)?;
                Ok::<_, ToolError>(std::thread::Builder::new().spawn_scoped(threads, run)?)
            };
            let running = Vec::from_iter(assignments.into_iter().map(start));
            drop(jobs);
            // After an error the inbox is dropped, which ends each subagent before its next request.
            let served = inbox.into_iter().try_for_each(|job| {
                let requests = self.conversation.requests();
                job(ParentSide { toolbox, requests, context: jail.context(), observer });
                member.catch_up(self, toolbox, jail, observer).map(drop)
            });
            let mut outcomes = Vec::from_iter(running.into_iter().map(|thread| {
                let ended = thread
                    .and_then(|it| it.join().map_err(|_| ToolError::Fatal(anyhow!("a subagent panicked"))));
                let (outcome, usage) = ended.unwrap_or_else(|error| (error.into(), Usage::default()));
                self.client.add_usage(usage);
                outcome
            }));
            if let Err(error) = served {
                // A report may hold a skill's instructions, for which this jail could not be narrowed.
                outcomes.fill_with(|| ToolError::Fatal(anyhow!("{error:#}")).into());
            }
            outcomes
        })
    }

    /// Returns what the subagent's thread does.
    fn prepare<'a>(
        &self,
        subagent: Subagent,
        task: String,
        mut parent: Parent,
        member: Member<'a>,
        toolbox: &Toolbox,
        jail: &SessionJail,
    ) -> Result<impl FnOnce() -> (Outcome, Usage) + Send + use<'a>> {
        let is_read_only = subagent.limits.is_read_only;
        let read_only =
            [Narrowing::Enforced, Narrowing::ReadOnly, Narrowing::NoWayOut, Narrowing::For(Owner::Reader)];
        let start_jail = jail.broker.narrower(read_only.into_iter().filter(|_| is_read_only).collect())?;
        let mut conversation = Conversation::default();
        conversation.inherit(&self.conversation)?;
        conversation.record(SessionEntry::Task { at: Timestamp::now(), task: Task::from(&*task) })?;
        let mut agent = Self {
            client: self.client.another()?,
            conversation,
            system: String::new(),
            project_notes: if subagent.knows_project { self.project_notes.clone() } else { String::new() },
            secrets: self.secrets.clone(),
            max_iterations: subagent
                .max_replies
                .map_or(u32::MAX, |count| count.get())
                .min(self.max_iterations),
            debug: self.debug,
        };
        let mut toolbox = toolbox.for_subagent(&subagent, parent.clone());
        let (workspace, stop, time_limit) = (jail.workspace.clone(), jail.stop.clone(), jail.time_limit);
        Ok(move || {
            let mut denials = Vec::new();
            let report = start_jail().context("its jail did not start").and_then(|broker| {
                let jail = &mut SessionJail { broker, workspace, stop, time_limit };
                agent.system =
                    agent.secrets.redact(&prompt::for_subagent(&subagent, jail, &agent.project_notes));
                let report = agent.work_for(&mut parent, &member, &mut toolbox, jail, &mut denials);
                jail.broker.close().iter().for_each(|notice| parent.notice(notice));
                report
            });
            let outcome = match report {
                Ok(report) => Outcome::new(Status::Ok, agent.secrets.redact(&report)),
                Err(error) if error.is::<Stopped>() => ToolError::Fatal(error).into(),
                Err(error) => {
                    ToolError::Failed(agent.secrets.redact(&format!("the subagent failed: {error:#}"))).into()
                }
            };
            // The person is offered the grants that would help the next subagent of this kind.
            denials.retain(|Ruling { attempt, grant, .. }| {
                let writes = grant.as_ref().and_then(SessionGrant::of).is_none_or(|grant| grant.writes());
                !(matches!(attempt, Attempt::Serve(_)) || is_read_only && writes)
            });
            let output = denials.iter().fold(outcome.output, |text, it| format!("{text}\n[sandbox: {it}]"));
            (Outcome { output, denials, ..outcome }, agent.client.take_usage())
        })
    }

    fn work_for(
        &mut self,
        parent: &mut Parent,
        member: &Member<'_>,
        toolbox: &mut Toolbox,
        jail: &mut SessionJail,
        denials: &mut Vec<Ruling>,
    ) -> Result<String> {
        let mut state = TaskState::default();
        for _ in 0..self.max_iterations {
            // No model reads a skill while any of the task's jails is still as wide as before it.
            loop {
                let have_all_caught_up = member.catch_up(self, toolbox, jail, parent)?;
                parent.have_done(|_| ()).map_err(ToolError::into_error)?;
                if have_all_caught_up {
                    break;
                }
                jail.stop.check()?;
                std::thread::sleep(TICK);
            }
            match self.step(&mut state, toolbox, jail, &mut |_| Ok(()), parent)? {
                Step::Answered(report) => return Ok(report),
                Step::Unfinished(more) => {
                    for ruling in more {
                        denials.retain(|it| it.attempt != ruling.attempt);
                        denials.push(ruling);
                    }
                }
            }
        }
        let replies = self.conversation.messages().iter().filter_map(|message| match message {
            Message::Assistant(reply) => Some(reply),
            _ => None,
        });
        let describe =
            |call: &ToolCall| format!("{} {:.200}", call.name, subject_of(&call.parsed_arguments()));
        let steps = replies
            .flat_map(|reply| [reply.text.clone()].into_iter().chain(reply.calls.iter().map(describe)));
        let steps = Vec::from_iter(steps.filter(|step| !step.is_empty())).join("\n");
        bail!(
            "it was not done after {} replies, which is its limit. What it said and called:\n{steps}",
            self.max_iterations
        )
    }
}
