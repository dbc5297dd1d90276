//! Parses, approves, routes and runs each tool call, in that order.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use serde_json::Value;

use super::answer_schema::{AnswerSchema, SUBMIT};
use super::custom::CustomTool;
use super::hooks::Hooks;
use super::mcp::Servers;
use super::permissions::{Action, Authorizer, Confinement, Judgement, Placement, Proposal};
use super::skills::{Skills, run_script};
use super::subagents::{Parent, Subagents};
use crate::base::files::normalised;
use crate::base::shell::{MAX_LINE_BYTES, NO_HOOKS, Route};
use crate::broker::Place;
use crate::config::{HookEvent, Mode, Secrets};
use crate::protocol::{Detail, Event, Observer, Outcome, Status, Tool, ToolCall, ToolError, ToolSpec};
use crate::tools::recall::Recall;
use crate::tools::{
    Call, Files, Jobs, LoadSkill, Operation, RunCommand, RunSkill, RunningCommand, ToolContext, fields_of,
    memory,
};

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
            Tool::Delegate | Tool::EnterPlanMode | Tool::ExitPlanMode if self.is_subagents() => false,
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
        let settled = Detail::CallEnded { denials: report.denials.clone(), jobs: self.jobs.views() };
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
                self.approve(self.in_own_jail(Tool::JobInput), call)?;
                self.jobs.type_in(input.id, &input.text, context.stop)
            }
            Call::WebFetch(fetch) => {
                self.approve(self.in_own_jail(Tool::WebFetch), call)?;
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
    pub(super) fn in_own_jail(&self, tool: Tool) -> Action<'static> {
        let is_jailed = self.authorizer.permissions().is_confined();
        Action::External(tool.name(), Confinement { is_jailed, is_connected_outward: !is_jailed })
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

    fn load_skill(&mut self, load: &LoadSkill, call: &mut CallContext<'_>) -> Result<Outcome, ToolError> {
        self.approve(Action::Plain(Tool::LoadSkill), call)?;
        let (skill, file) =
            (self.skills.usable(&load.name).map_err(ToolError::failed)?, load.file.as_deref());
        let [named, real] =
            [&skill.folder, &skill.real_folder].map(|it| normalised(&it.join(file.unwrap_or("SKILL.md"))));
        if let Some(reason) = self.authorizer.permissions().withholds(&named, &real, file.is_some()) {
            return Err(ToolError::Denied(reason));
        }
        self.admit(&skill, call.context)?;
        self.skills.note_use(&skill);
        let text = self.skills.load(&skill, file, call.context.broker).map_err(ToolError::failed)?;
        Ok(Outcome::new(Status::Ok, text))
    }

    fn run_skill(&mut self, run: &RunSkill, call: &mut CallContext<'_>) -> Result<Outcome, ToolError> {
        let (skill, context) = (self.skills.usable(&run.name).map_err(ToolError::failed)?, call.context);
        // The script reaches only the domains that the user has approved for the skill.
        let confinement = Confinement { is_jailed: true, is_connected_outward: false };
        self.approve(Action::External(Tool::RunSkill.name(), confinement), call)?;
        let line = format!("skill run {} -- {} {}", skill.name, run.script, run.args.join(" "));
        self.hooks.check_command(&line, context, call.observer)?;
        self.admit(&skill, context)?;
        self.skills.note_use(&skill);
        run_script(&skill, run, context, &mut |lines| self.show(lines, call))
    }

    fn use_file(
        &mut self,
        tool: Tool,
        path: &Path,
        operation: Operation,
        call: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        let resolved = self.approve_file(tool, path, call)?;
        let (withheld, written) =
            (self.authorizer.permissions().withheld_from(tool), tool.writes().then_some(&*resolved));
        self.read_ahead
            .remove(&call.written.id)
            .unwrap_or_else(|| Files(call.context).request(path, operation, withheld, written))
    }

    /// Returns where `path` leads, as far as that matters.
    fn approve_file(
        &mut self,
        tool: Tool,
        path: &Path,
        call: &mut CallContext<'_>,
    ) -> Result<PathBuf, ToolError> {
        let files = Files(call.context);
        let named = normalised(&call.context.workspace.cwd.join(path));
        let reads = matches!(tool, Tool::ReadFile | Tool::Search);
        let may_be_skill = reads
            && self.skills.catalog.all().any(|skill| call.context.broker.jail_can_change(&skill.folder));
        let resolved = if self.authorizer.permissions().needs_real_path(tool) || may_be_skill {
            files.resolve(path)?
        } else {
            named.clone()
        };
        if self.reporting == Reporting::LiveOutputAndPreviews && tool == Tool::WriteFile {
            let old = files.find(path).and_then(|found| found.map(|_| files.read_whole(path)).transpose());
            let old = match old {
                Ok(old) => Ok(self.secrets.redact(&old.unwrap_or_default())),
                Err(fatal @ ToolError::Fatal(_)) => return Err(fatal),
                Err(other) => Err(other.into_error().to_string()),
            };
            call.observer.observe(Event::Detail(Detail::Replacing(old)));
        }
        self.approve(Action::File { tool, named: &named, resolved: &resolved }, call)?;
        // Reading or searching a skill's files restricts the session just as loading the skill does.
        match self.skills.holding([&named, &resolved], call.context.broker).filter(|_| reads) {
            Some(Ok(skill)) => self.admit(&skill, call.context)?,
            Some(Err(restriction)) => self.accept(restriction, call.context)?,
            None => {}
        }
        Ok(resolved)
    }

    fn run_command(&mut self, run: &RunCommand, call: &mut CallContext<'_>) -> Result<Outcome, ToolError> {
        let (line, context) = (run.command.as_str(), call.context);
        if line.trim().is_empty() || line.contains('\0') || line.len() > MAX_LINE_BYTES {
            return Err(ToolError::Failed("`command` must be a line of text, shorter than 128 KiB".into()));
        }
        let starts_in = context.workspace.cwd.join(run.directory.as_deref().unwrap_or(".".as_ref()));
        let resolved = self.skills.resolve_scripts(line, context.broker).map_err(ToolError::failed)?;
        let route = context
            .broker
            .spec()
            .grants()
            .excluded
            .route(line, &starts_in, |name| context.broker.trusted_program(name));
        let (placement, place, text, notice) = match &route {
            Route::Outside(rebuilt) => (
                Placement::Excluded,
                Place::Outside,
                rebuilt.as_str(),
                Some(match rebuilt.contains(NO_HOOKS) {
                    true => "outside, as excludedCommands says, and without git's hooks".into(),
                    false => "outside, as excludedCommands says".into(),
                }),
            ),
            _ if run.outside => {
                (Placement::AskedToLeave, Place::Outside, line, Some("outside, as the user allowed".into()))
            }
            Route::KeptInside(reason) => (
                Placement::Inside,
                Place::Jail,
                resolved.as_str(),
                Some(format!("inside despite excludedCommands, because {reason}")),
            ),
            Route::Jail => (Placement::Inside, Place::Jail, resolved.as_str(), None),
        };
        if run.terminal && place == Place::Outside {
            return Err(ToolError::Failed("a command outside the sandbox gets no terminal".into()));
        }
        self.approve(Action::Command { line, reach: placement }, call).inspect_err(|problem| {
            if let (ToolError::Denied(reason), Place::Outside) = (problem, place) {
                context.broker.log_refusal(line, &context.workspace.cwd, reason);
            }
        })?;

        let directory = match &run.directory {
            Some(directory) => Files(context).resolve_folder(directory)?,
            None => context.workspace.cwd.clone(),
        };
        if place == Place::Outside && !directory.starts_with(&context.workspace.root) {
            return Err(ToolError::Denied(
                "a command outside the sandbox must start in the workspace".into(),
            ));
        }
        self.hooks.check_command(line, context, call.observer)?;

        let timeout = run.timeout.map(|seconds| Duration::from_secs(seconds.get()));
        let mut outcome = if run.terminal {
            self.jobs.add(|| RunningCommand::start_on_terminal(context.broker, text, directory), timeout)?
        } else if run.background {
            self.jobs.add(|| RunningCommand::start_job(context.broker, text, directory, place), timeout)?
        } else {
            RunningCommand::start(context.broker, text, directory, place)?.finish(
                context,
                timeout,
                &mut |lines| self.show(lines, call),
            )?
        };
        outcome.notices.extend(notice.map(|place| format!("this line ran {place}")));
        Ok(outcome)
    }

    pub(super) fn show(&self, lines: &str, call: &mut CallContext<'_>) {
        if self.reporting != Reporting::ResultsOnly && !lines.is_empty() {
            call.observer
                .observe(Event::ToolOutput { id: call.written.id.clone(), text: self.secrets.redact(lines) });
        }
    }
}
