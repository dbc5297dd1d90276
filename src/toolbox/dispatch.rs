//! The way of every call: parsed, approved, routed and run, in that order.

use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use serde_json::Value;

use super::hooks::Hooks;
use super::mcp::{Confinement, Servers};
use super::permissions::{Action, Authorizer, Placement, Proposal};
use super::skills::{Skills, run_script};
use crate::base::files::normalised;
use crate::base::host::Host;
use crate::base::shell::{Excluded, MAX_LINE_BYTES, Route};
use crate::broker::explain::Ruling;
use crate::broker::{Broker, JailReport, Place};
use crate::config::{HookEvent, Secrets};
use crate::protocol::{Event, Observer, Outcome, Status, Tool, ToolCall, ToolError, ToolSpec};
use crate::tools::{
    Call, Files, Jobs, LoadSkill, Operation, RunCommand, RunSkill, RunningCommand, ToolContext, fields_of,
    memory,
};
use crate::undo::checkpoint::Pauses;

pub struct Toolbox {
    pub gate: Authorizer,
    pub hooks: Hooks,
    pub skills: Skills,
    pub servers: Servers,
    pub jobs: Jobs,
    pub pauses: Pauses,
    /// Whether a command's output is also reported while it runs.
    pub streams_output: bool,
    /// Whether the observer is shown what `write_file` would replace.
    pub previews_writes: bool,
    host: Host,
    excluded: Excluded,
    secrets: Secrets,
}

/// One call, and what surrounds it.
pub struct CallContext<'a> {
    pub call: &'a ToolCall,
    /// The call's arguments, parsed.
    pub arguments: &'a Value,
    /// What the user has asked for in this session.
    pub requests: &'a [String],
    pub context: ToolContext<'a>,
    pub observer: &'a mut dyn Observer,
}

impl Toolbox {
    pub fn new(gate: Authorizer, hooks: Hooks, host: Host, excluded: Excluded, secrets: Secrets) -> Self {
        let (skills, servers) = Default::default();
        Self {
            gate,
            hooks,
            skills,
            servers,
            streams_output: false,
            previews_writes: false,
            host,
            excluded,
            secrets,
            jobs: Jobs::default(),
            pauses: Pauses::default(),
        }
    }

    pub fn specs(&self) -> Vec<ToolSpec> {
        let permissions = self.gate.permissions();
        let own = permissions
            .tools()
            .filter(|tool| !tool.is_for_skills() || !self.skills.is_empty())
            .map(|tool| tool.spec(self.gate.can_approve_leaving()));
        let all = own.chain(self.servers.specs().filter(|spec| permissions.is_available(&spec.name)));
        all.filter(|spec| self.skills.forbidding(&spec.name, None).is_none()).collect()
    }

    /// For a wait in which nothing is started. Undo keeps what is saved before `pauses.end()`.
    pub fn pause(&mut self, broker: &Broker) {
        if !self.servers.has_processes() && broker.is_idle() {
            self.pauses.begin();
        }
    }

    pub fn call(&mut self, mut occasion: CallContext<'_>) -> Outcome {
        let mut outcome = self.perform(&mut occasion).unwrap_or_else(Outcome::from);
        // What a server or a skill has to say comes from another jail, or from none.
        let is_this_jails = Tool::named(&occasion.call.name).is_some_and(|tool| !tool.is_for_skills());
        let JailReport { notices, denials } =
            occasion.context.broker.settle(if is_this_jails { &outcome.output } else { "" });
        outcome.notices.extend(notices.into_iter().chain(denials.iter().map(Ruling::to_string)));
        occasion.observer.settled(&denials, self.jobs.views());
        outcome.denials = denials;
        outcome.output = self.secrets.redact(&outcome.output);
        // Only now, or the command's denials would be taken for the hook's.
        if let (Some(code), Some(line)) = (outcome.exit_code, occasion.arguments["command"].as_str()) {
            let data = [("AUTOHAND_COMMAND", line), ("AUTOHAND_EXIT_CODE", &code.to_string())];
            self.hooks.notify(HookEvent::PostCommand, &data, occasion.context, occasion.observer);
        }
        outcome
    }

    fn perform(&mut self, occasion: &mut CallContext<'_>) -> Result<Outcome, ToolError> {
        occasion.context.stop.check()?;
        let root = &occasion.context.workspace.root;
        if !root.is_dir() {
            return Err(ToolError::Fatal(anyhow!("the workspace {} is gone", root.display())));
        }
        let (name, context) = (occasion.call.name.as_str(), occasion.context);
        if let Some(skill) = self.skills.forbidding(
            name,
            occasion.arguments["command"].as_str().filter(|_| name == Tool::RunCommand.name()),
        ) {
            return Err(ToolError::Denied(format!("it is not among the allowed-tools of the skill {skill}")));
        }
        if let Some(whereabouts) = self.servers.whereabouts(name) {
            let arguments = fields_of(&occasion.call.arguments).map_err(ToolError::Failed)?;
            self.approve(Action::External(name, whereabouts), occasion)?;
            return self.servers.call(name, arguments, context);
        }

        match Call::parse(&occasion.call.name, &occasion.call.arguments, root).map_err(ToolError::Failed)? {
            Call::Run(run) => self.run_command(&run, occasion),
            Call::JobOutput(job) => {
                self.approve(Action::Plain(Tool::JobOutput), occasion)?;
                self.jobs.output(job.id)
            }
            Call::JobStop(job) => {
                self.approve(Action::Plain(Tool::JobStop), occasion)?;
                self.jobs.stop(job.id)
            }
            Call::File { tool, path, operation } => self.use_file(tool, &path, operation, occasion),
            Call::LoadSkill(load) => self.load_skill(&load, occasion),
            Call::RunSkill(run) => self.run_skill(&run, occasion),
            Call::UserMemory(line) => {
                self.approve(Action::UserMemory, occasion)?;
                let saved = memory::save_for_user(&self.host, occasion.context.broker, &line);
                Ok(Outcome::new(Status::Ok, saved.map_err(ToolError::failed)?))
            }
        }
    }

    fn approve(&mut self, action: Action<'_>, occasion: &mut CallContext<'_>) -> Result<(), ToolError> {
        let proposal = Proposal { action, arguments: occasion.arguments, requests: occasion.requests };
        self.pause(occasion.context.broker);
        let approved = self.gate.approve(proposal, occasion.context.stop, occasion.observer);
        self.pauses.end();
        approved
    }

    fn load_skill(&mut self, call: &LoadSkill, occasion: &mut CallContext<'_>) -> Result<Outcome, ToolError> {
        self.approve(Action::Plain(Tool::LoadSkill), occasion)?;
        let (skill, file) =
            (self.skills.usable(&call.name).map_err(ToolError::failed)?, call.file.as_deref());
        let [named, real] =
            [&skill.folder, &skill.real_folder].map(|it| normalised(&it.join(file.unwrap_or("SKILL.md"))));
        if let Some(reason) = self.gate.permissions().withholds(&named, &real, file.is_some()) {
            return Err(ToolError::Denied(reason));
        }
        let text = self.skills.load(&skill, file, occasion.context.broker).map_err(ToolError::failed)?;
        Ok(Outcome::new(Status::Ok, text))
    }

    fn run_skill(&mut self, call: &RunSkill, occasion: &mut CallContext<'_>) -> Result<Outcome, ToolError> {
        let (skill, context) = (self.skills.usable(&call.name).map_err(ToolError::failed)?, occasion.context);
        // It reaches only domains that the user has approved for it.
        let whereabouts = Confinement { is_jailed: true, is_connected_outward: false };
        self.approve(Action::External(Tool::RunSkill.name(), whereabouts), occasion)?;
        let line = format!("skill run {} -- {} {}", skill.name, call.script, call.args.join(" "));
        self.hooks.guard(&line, context, occasion.observer)?;
        self.skills.note_use(&skill, context.broker);
        run_script(&skill, call, context, &mut |lines| self.show(lines, occasion))
    }

    fn use_file(
        &mut self,
        tool: Tool,
        path: &Path,
        operation: Operation,
        occasion: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        let files = Files(occasion.context);
        let named = normalised(&occasion.context.workspace.cwd.join(path));
        let reads = matches!(tool, Tool::ReadFile | Tool::Search);
        let may_be_skill = reads
            && self.skills.catalog.all().any(|skill| occasion.context.broker.jail_can_change(&skill.folder));
        let resolved = if self.gate.permissions().needs_real_path(tool) || may_be_skill {
            files.resolve(path)?
        } else {
            named.clone()
        };
        if self.previews_writes && tool == Tool::WriteFile {
            let old = files.find(path).and_then(|found| found.map(|_| files.read_whole(path)).transpose());
            occasion.observer.replacing(match old {
                Ok(old) => Ok(self.secrets.redact(&old.unwrap_or_default())),
                Err(ToolError::Failed(reason) | ToolError::Denied(reason)) => Err(reason),
                Err(fatal) => return Err(fatal),
            });
        }
        self.approve(Action::File { tool, named: &named, resolved: &resolved }, occasion)?;
        if reads {
            self.skills.note_reading([&named, &resolved], occasion.context.broker);
        }
        let written = tool.writes().then_some(resolved.as_path());
        let answer = files.request(path, operation, self.gate.permissions().withheld_from(tool), written)?;
        Ok(Outcome::new(Status::Ok, answer))
    }

    fn run_command(
        &mut self,
        run: &RunCommand,
        occasion: &mut CallContext<'_>,
    ) -> Result<Outcome, ToolError> {
        let (line, context) = (run.command.as_str(), occasion.context);
        if line.trim().is_empty() || line.contains('\0') || line.len() > MAX_LINE_BYTES {
            return Err(ToolError::Failed("`command` must be a line of text, shorter than 128 KiB".into()));
        }
        let route = self.excluded.route(line, |name| context.broker.trusted_program(name));
        let (reach, place, text, notice) = match &route {
            Route::Outside(rebuilt) => (
                Placement::Excluded,
                Place::Outside,
                rebuilt.as_str(),
                Some("outside, as excludedCommands says".into()),
            ),
            _ if run.outside => {
                (Placement::AskedToLeave, Place::Outside, line, Some("outside, as the user allowed".into()))
            }
            Route::KeptInside(reason) => (
                Placement::Inside,
                Place::Jail,
                line,
                Some(format!("inside despite excludedCommands, because {reason}")),
            ),
            Route::Jail => (Placement::Inside, Place::Jail, line, None),
        };
        self.approve(Action::Command { line, reach }, occasion).inspect_err(|problem| {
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
        self.hooks.guard(line, context, occasion.observer)?;

        let timeout = run.timeout.map(|seconds| Duration::from_secs(seconds.get()));
        let start = || RunningCommand::start(context.broker, text, directory, place);
        let mut outcome = if run.background {
            self.jobs.add(start, timeout)?
        } else {
            start()?.finish(context, timeout, &mut |lines| self.show(lines, occasion))?
        };
        outcome.notices.extend(notice.map(|place| format!("this line ran {place}")));
        Ok(outcome)
    }

    fn show(&self, lines: &str, occasion: &mut CallContext<'_>) {
        if self.streams_output && !lines.is_empty() {
            occasion
                .observer
                .observe(&Event::ToolOutput { id: &occasion.call.id, text: &self.secrets.redact(lines) });
        }
    }
}
