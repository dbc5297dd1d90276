//! Parses, approves, routes and runs each tool call, in that order.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use serde_json::Value;

use super::answer_schema::{AnswerSchema, SUBMIT};
use super::custom::CustomTool;
use super::hooks::Hooks;
use super::mcp::Servers;
use super::permissions::{Action, Authorizer, Confinement, Judgement, Proposal};
use super::skills::Skills;
use super::subagents::{Parent, Subagents};
use crate::config::{HookEvent, Mode, Secrets};
use crate::protocol::{Detail, Event, Observer, Outcome, Status, Tool, ToolCall, ToolError, ToolSpec};
use crate::tools::recall::Recall;
use crate::tools::{Call, Files, Jobs, Operation, ToolContext, fields_of, memory};

pub struct Toolbox {
    pub authorizer: Authorizer,
    pub hooks: Hooks,
    pub skills: Skills,
    pub servers: Servers,
    pub jobs: Jobs,
    pub subagents: Subagents,
    pub custom: Vec<CustomTool>,
    pub(super) recall: Recall,
    /// For a subagent: its parent, and the MCP tools that it calls through that.
    pub(super) parent: Option<(Parent, Vec<ToolSpec>)>,
    /// The mode that the model has asked for and may have. The session sets it before the next reply.
    pub wanted_mode: Option<Mode>,
    /// The plan that the user has just approved, for the session to save.
    pub approved_plan: Option<String>,
    pub answer_schema: Option<AnswerSchema>,
    pub(super) read_ahead: HashMap<String, Result<Outcome, ToolError>>,
    pub(super) reporting: Reporting,
    pub(super) secrets: Secrets,
}

/// How much of a call the observer gets as events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reporting {
    ResultsOnly,
    /// Also a command's output while it runs.
    LiveOutput,
    /// Also the text that `write_file` would replace.
    LiveOutputAndPreviews,
}

/// One call, and what surrounds it.
pub struct CallContext<'a> {
    /// As the model wrote it.
    pub written: &'a ToolCall,
    /// The call's arguments, parsed.
    pub arguments: &'a Value,
    /// The user's requests in this session, for auto mode's classifier.
    pub requests: &'a [String],
    pub context: ToolContext<'a>,
    pub observer: &'a mut dyn Observer,
}

impl Toolbox {
    pub fn new(
        authorizer: Authorizer,
        hooks: Hooks,
        servers: Servers,
        recall: Recall,
        secrets: Secrets,
        reporting: Reporting,
    ) -> Self {
        Self {
            authorizer,
            hooks,
            skills: Skills::default(),
            servers,
            reporting,
            secrets,
            jobs: Jobs::default(),
            subagents: Subagents::default(),
            custom: Vec::new(),
            recall,
            parent: None,
            wanted_mode: None,
            approved_plan: None,
            answer_schema: None,
            read_ahead: HashMap::new(),
        }
    }

    pub fn specs(&self) -> Vec<ToolSpec> {
        let permissions = self.authorizer.permissions();
        let own = permissions.tools().filter(|tool| self.offers(*tool)).map(|tool| {
            let mut spec = tool.spec(self.authorizer.can_approve_leaving());
            spec.description.extend((tool == Tool::Delegate).then(|| self.subagents.listing()));
            spec
        });
        let by_servers = self.servers.specs().chain(self.parent.iter().flat_map(|(_, specs)| specs.clone()));
        let added = self.custom.iter().map(CustomTool::spec).chain(by_servers);
        own.chain(self.answer_schema.as_ref().map(AnswerSchema::spec))
            .chain(added.filter(|spec| permissions.is_available(&spec.name)))
            .collect()
    }

    pub(super) fn offers(&self, tool: Tool) -> bool {
        let (permissions, has_person) = (self.authorizer.permissions(), self.authorizer.has_person());
        match tool {
            Tool::Delegate | Tool::EnterPlanMode | Tool::ExitPlanMode if self.has_parent() => false,
            Tool::LoadSkill | Tool::RunSkill => !self.skills.is_empty(),
            Tool::AskUser => has_person,
            Tool::EnterPlanMode => {
                has_person && !permissions.mode().is_read_only() && permissions.is_confined()
            }
            Tool::ExitPlanMode => has_person && permissions.mode() == Mode::Plan,
            _ => true,
        }
    }

    /// Saves the rest of an output that was cut where the model can read it, and says where.
    pub fn keep_uncut(&self, outcome: &mut Outcome, context: ToolContext<'_>) {
        let kept = outcome.uncut.take().map(|text| Files(context).keep(self.secrets.redact(&text)));
        if let Some(Ok(path)) = kept {
            outcome.output.push_str(&format!("\n[the longer output is in {path}]"));
        }
    }

    pub fn call(&mut self, mut call: CallContext<'_>) -> Outcome {
        let mut outcome = self.perform(&mut call).unwrap_or_else(Outcome::from);
        let broker = call.context.broker;
        let report =
            outcome.request.map_or_else(|| broker.settle_others(), |it| broker.settle(it, &outcome.output));
        let settled = Detail::DenialsAndJobs { denials: report.denials.clone(), jobs: self.jobs.views() };
        call.observer.observe(Event::Detail(settled));
        outcome.add_report(report);
        outcome.output = self.secrets.redact(&outcome.output);
        if let (Some(code), Some(line)) = (outcome.exit_code, call.arguments["command"].as_str()) {
            let data = [("AUTOHAND_COMMAND", line), ("AUTOHAND_EXIT_CODE", &code.to_string())];
            self.hooks.notify(HookEvent::PostCommand, &data, call.context, call.observer);
        }
        outcome
    }

    fn perform(&mut self, call: &mut CallContext<'_>) -> Result<Outcome, ToolError> {
        call.context.stop.check()?;
        let root = &call.context.workspace.root;
        if !root.is_dir() {
            return Err(ToolError::Fatal(anyhow!("the workspace {} is gone", root.display())));
        }
        let (name, context) = (call.written.name.as_str(), call.context);
        if let Some(schema) = self.answer_schema.as_mut().filter(|_| name == SUBMIT) {
            return schema.submit(call.arguments);
        }
        if let Some(confinement) = self.servers.confinement(name) {
            let arguments = fields_of(&call.written.arguments).map_err(ToolError::Failed)?;
            self.approve(Action::External(name, confinement), call)?;
            return self.servers.call(name, arguments, context);
        }
        if let Some(tool) = self.custom.iter().find(|tool| tool.name == name).cloned() {
            return self.run_custom(&tool, call);
        }
        if let Some((parent, specs)) = &self.parent
            && specs.iter().any(|spec| spec.name == name && self.authorizer.permissions().is_available(name))
        {
            return parent.call(call.written);
        }

        match Call::parse(&call.written.name, &call.written.arguments, root).map_err(ToolError::Failed)? {
            Call::Run(run) => self.run_command(&run, call),
            Call::JobOutput(job) => {
                self.approve(Action::Plain(Tool::JobOutput), call)?;
                self.jobs.output(job.id, Duration::from_secs(job.wait).min(context.time_limit), context.stop)
            }
            Call::JobInput(input) => {
                self.approve(self.in_own_jail(Tool::JobInput.name()), call)?;
                self.jobs.type_in(input.id, &input.text, context.stop)
            }
            Call::WebFetch(fetch) => {
                self.approve(self.in_own_jail(Tool::WebFetch.name()), call)?;
                self.read_ahead.remove(&call.written.id).unwrap_or_else(|| Files(context).fetch(&fetch.url))
            }
            Call::UpdatePlan(checklist) => {
                self.approve(Action::Plain(Tool::UpdatePlan), call)?;
                Ok(Outcome::new(Status::Ok, checklist.to_string()))
            }
            Call::Recall(wanted) => {
                self.approve(Action::Plain(Tool::Recall), call)?;
                let withheld = self.authorizer.permissions().withheld_from(Tool::ReadFile);
                let hits =
                    self.recall.recall(&wanted.query, &self.hooks.session, &withheld, context, call.observer);
                context.stop.check()?;
                let text: String = hits.map_err(ToolError::failed)?.iter().map(ToString::to_string).collect();
                Ok(Outcome::new(
                    Status::Ok,
                    if text.is_empty() { "[nothing was found]".into() } else { text },
                ))
            }
            Call::AskUser(question) => self.ask_user(question, call),
            // The agent runs those itself, unless it is a subagent.
            Call::Delegate(_) => Err(ToolError::Failed("a subagent cannot delegate".into())),
            Call::EnterPlanMode => self.enter_plan_mode(call),
            Call::ExitPlanMode(proposed) => self.exit_plan_mode(proposed.plan, call),
            Call::Patch(patch) => {
                let paths = BTreeSet::from_iter(patch.paths());
                let real = paths.iter().map(|path| self.approve_file(Tool::ApplyPatch, path, call));
                let first = real.collect::<Result<Vec<_>, _>>()?.into_iter().next();
                Files(context).request(
                    Path::new(""),
                    Operation::ApplyPatch(patch),
                    Vec::new(),
                    first.as_deref(),
                )
            }
            Call::JobStop(job) => {
                self.approve(Action::Plain(Tool::JobStop), call)?;
                self.jobs.stop(job.id)
            }
            Call::File { tool, path, operation } => self.use_file(tool, &path, operation, call),
            Call::LoadSkill(load) => self.load_skill(&load, call),
            Call::RunSkill(run) => self.run_skill(&run, call),
            Call::UserMemory(line) => {
                self.approve(Action::UserMemory, call)?;
                let saved = memory::save_for_user(call.context.broker, &line);
                Ok(Outcome::new(Status::Ok, saved.map_err(ToolError::failed)?))
            }
        }
    }

    /// For a tool that acts in the session's jail, and needs approval as a command does.
    pub(super) fn in_own_jail<'a>(&self, name: &'a str) -> Action<'a> {
        let is_jailed = self.authorizer.permissions().is_confined();
        Action::External(name, Confinement { is_jailed, is_connected_outward: !is_jailed })
    }

    pub(super) fn approve(
        &mut self,
        action: Action<'_>,
        call: &mut CallContext<'_>,
    ) -> Result<(), ToolError> {
        if let Some((parent, _)) = &self.parent
            && matches!(self.authorizer.permissions().decide(action), Judgement::Ask(_) | Judgement::Classify)
        {
            return parent.approve(action, call.arguments);
        }
        let proposal = Proposal { action, arguments: call.arguments, requests: call.requests };
        self.authorizer.approve(proposal, call.context.stop, call.observer)
    }

    pub(super) fn show(&self, lines: &str, call: &mut CallContext<'_>) {
        if self.reporting != Reporting::ResultsOnly && !lines.is_empty() {
            call.observer
                .observe(Event::ToolOutput { id: call.written.id.clone(), text: self.secrets.redact(lines) });
        }
    }
}
