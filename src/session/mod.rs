//! A session: one conversation in one jail, for as many tasks as there are.
//!
//! It owns all that it needs and can move to another thread. A clone of its [`Stop`] interrupts the
//! work at hand from anywhere, and [`Stop::reset`] readies it for the next.

mod commands;
mod grant;
mod mentions;
mod options;
mod steering;
mod store;

use anyhow::{Result, ensure};
use jiff::Timestamp;

pub use self::commands::OwnCommand;
pub use self::grant::SessionGrant;
pub use self::options::{
    ConversationChoice, Options, Settings, SystemPrompt, with_environment, workspace_for,
};
pub use self::store::{SessionSummary, list};
use crate::agent::{self, Agent, SessionEntry, Task};
use crate::base::stop::{Stop, Stopped};
use crate::broker::{Broker, JailSpec, Narrowing, Widening, Workspace};
use crate::config::{HookEvent, Mode, Setting, trust};
use crate::protocol::{Approver, Event, Observer, Usage};
use crate::provider::{Client, Endpoint, Message, ModelChoice};
use crate::toolbox::Toolbox;
use crate::toolbox::hooks::Hooks;
use crate::toolbox::mcp::{Servers, written_by_servers};
use crate::toolbox::permissions::{Authorizer, Classifier};
use crate::tools::{SessionJail, ToolContext};
use crate::undo::work_area::WorkArea;

const RESUMED: &str = "\nThis session was resumed. Earlier changes may have been undone, or made to a copy: look before you rely on them.";

pub struct Session {
    id: String,
    settings: Settings,
    jail: SessionJail,
    work_area: WorkArea,
    toolbox: Toolbox,
    agent: Agent,
    /// Whether the jail is read-only. `None` if one has ended and no other would start.
    jail_is_read_only: Option<bool>,
    /// Whether the system prompt has yet to be written for this mode and jail.
    prompt_is_stale: bool,
    used: Usage,
}

impl Session {
    /// Checks all input before the jail starts, and starts the jail before the model hears anything.
    /// The clock of `stop` starts here.
    pub fn open(
        settings: Settings,
        approver: Box<dyn Approver>,
        stop: Stop,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let Settings { options, config, secrets, .. } = &settings;
        let (host, mode) = (&options.host, settings.mode());
        stop.start_clock(settings.run_timeout());
        let spec = settings.jail()?;
        let name = options.name.as_deref().map(store::name_entry).transpose()?;
        let (client, notices) = Client::connect(host, config, &options.model, &stop)?;
        notices.iter().for_each(|notice| observer.notice(notice));
        let classifier = classifier_for(mode, &settings, client.endpoint(), &stop)?;

        let by_servers = written_by_servers(&config.mcp, &spec);
        let (work_area, spec) = WorkArea::prepare(&options.work_area, spec, by_servers, &stop, observer)?;
        let (id, mut conversation) = store::open(options, spec.lasting_root(), secrets, observer)?;
        let workspace = spec.workspace().clone();
        let broker = Broker::start_asking(spec, options.ask_about_hosts.clone());
        // Ctrl-C also reaches a jail that is still starting, and is then the real cause of its failure.
        stop.check()?;
        let jail = SessionJail { broker: broker?, workspace, stop, time_limit: settings.tool_timeout() };

        let permissions = settings.permissions(jail.broker.spec());
        let permissions =
            if jail.broker.backend().is_some() { permissions } else { permissions.without_jail()? };
        let mut authorizer =
            Authorizer::new(permissions, approver, config.permissions.remember_session.unwrap_or(true));
        authorizer.set_mode(mode, classifier);
        let hooks = Hooks::new(config, host, &id, jail.context(), observer);
        let mut toolbox = Toolbox::new(authorizer, hooks, secrets.clone());
        (toolbox.streams_output, toolbox.servers) = (options.streams_output, Servers::new(&config.mcp));
        name.into_iter().try_for_each(|name| conversation.record(name))?;
        let agent = Agent {
            client,
            conversation,
            system: String::new(),
            secrets: secrets.clone(),
            max_iterations: options.max_iterations.unwrap_or(config.agent.max_iterations).get(),
            debug: options.debug || config.agent.debug,
        };
        let jail_is_read_only = Some(mode.is_read_only());
        let mut session = Self {
            id,
            settings,
            jail,
            work_area,
            toolbox,
            agent,
            jail_is_read_only,
            prompt_is_stale: true,
            used: Usage::default(),
        };
        for restriction in session.agent.conversation.restrictions().to_vec() {
            session
                .toolbox
                .restrict(&restriction, &mut session.jail, observer)?
                .inspect(|news| observer.notice(news));
        }
        session.announce(observer);
        Ok(session)
    }

    /// One task, from its first word to its last hook. After an error the session can go on.
    pub fn run(&mut self, task: Task, observer: &mut dyn Observer) -> Result<String> {
        let answer = self.work_on(task, observer);
        self.after_task(&answer, observer);
        let recorded = self.work_area.end_task(&std::mem::take(&mut self.toolbox.pauses), observer);
        answer.and_then(|answer| recorded.map(|()| answer))
    }

    /// As [`Self::run`] and [`Self::close`], but what the task's jobs write until they end counts as its own.
    pub fn run_and_close(mut self, task: Task, observer: &mut dyn Observer) -> (Result<String>, Usage) {
        let answer = self.work_on(task, observer);
        self.after_task(&answer, observer);
        let (used, closed) = (self.used, self.end(answer.is_ok(), observer));
        (answer.and_then(|answer| closed.map(|()| answer)), used)
    }

    /// Starts a fresh jail if the workspace becomes read-only or writable, which ends background jobs.
    pub fn set_mode(&mut self, mode: Mode, observer: &mut dyn Observer) -> Result<()> {
        if self.jail.broker.backend().is_none() {
            mode.refuse_without_jail()?;
        }
        let classifier = classifier_for(mode, &self.settings, self.endpoint(), &self.jail.stop)?;
        if self.jail_is_read_only != Some(mode.is_read_only()) {
            self.end_jail(observer);
            self.jail.restart(&self.spec_in(mode)?, observer)?;
            self.jail_is_read_only = Some(mode.is_read_only());
        }
        self.prompt_is_stale |= mode.is_read_only() || self.mode().is_read_only();
        self.count_usage();
        self.toolbox.authorizer.set_mode(mode, classifier);
        self.announce(observer);
        Ok(())
    }

    /// What `wish` leaves open stays as it is, bar the model if the provider changes.
    pub fn set_model(&mut self, wish: ModelChoice, observer: &mut dyn Observer) -> Result<()> {
        let (Settings { options, config, .. }, now) = (&self.settings, self.endpoint());
        let wish = ModelChoice {
            model: wish.model.or(wish.provider.is_none().then(|| now.model.clone())),
            provider: wish.provider.or(Some(now.name.clone())),
            temperature: wish.temperature.or(options.model.temperature),
            thinking: wish.thinking.or(options.model.thinking),
        };
        let (client, notices) = Client::connect(&options.host, config, &wish, &self.jail.stop)?;
        let classifier = classifier_for(self.mode(), &self.settings, client.endpoint(), &self.jail.stop)?;
        notices.iter().for_each(|notice| observer.notice(notice));
        self.count_usage();
        self.toolbox.authorizer.set_mode(self.mode(), classifier);
        (self.agent.client, self.settings.options.model) = (client, wish);
        self.announce(observer);
        Ok(())
    }

    /// Replaces the conversation with a summary. Says whether there was anything to summarise.
    pub fn compact(&mut self, observer: &mut dyn Observer) -> Result<bool> {
        let compacted = self.agent.compact_all(&self.toolbox.specs(), &self.jail.stop, observer);
        self.count_usage();
        compacted
    }

    pub fn rename(&mut self, name: &str) -> Result<()> {
        self.agent.conversation.record(store::name_entry(name)?)
    }

    /// Ends the jail, and saves what was approved for always.
    pub fn close(self, observer: &mut dyn Observer) -> Result<()> {
        self.end(true, observer)
    }

    fn end(mut self, succeeded: bool, observer: &mut dyn Observer) -> Result<()> {
        self.end_jail(observer);
        let recorded = self.work_area.end_task(&std::mem::take(&mut self.toolbox.pauses), observer);
        self.work_area.finish(succeeded, observer).and(recorded)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn mode(&self) -> Mode {
        self.toolbox.authorizer.permissions().mode()
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.agent.client.endpoint()
    }

    pub fn workspace(&self) -> &Workspace {
        &self.jail.workspace
    }

    pub fn messages(&self) -> &[Message] {
        self.agent.conversation.messages()
    }

    /// Since it was opened, summaries and the classifier included.
    pub fn usage(&self) -> Usage {
        self.used
    }

    /// About how many tokens the conversation takes, and how many the model has room for.
    pub fn context_use(&self) -> (u64, u64) {
        (self.agent.tokens(&self.toolbox.specs()), self.agent.client.window())
    }

    /// The present jail, read-only or not as `mode` has it.
    fn spec_in(&self, mode: Mode) -> Result<JailSpec> {
        let spec = self.jail.broker.spec();
        if mode.is_read_only() {
            spec.narrow([Narrowing::ReadOnly])
        } else {
            spec.widen([Widening::Writable])
        }
    }

    fn require_jail(&self) -> Result<()> {
        ensure!(self.jail_is_read_only.is_some(), "no jail is running; set the mode again to start one");
        Ok(())
    }

    fn work_on(&mut self, mut task: Task, observer: &mut dyn Observer) -> Result<String> {
        self.require_jail()?;
        if !self.mode().is_read_only() {
            self.work_area.begin_task(
                &self.settings.secrets.redact(&task.text),
                &self.jail.stop,
                observer,
            )?;
        }
        self.equip(&mut task, observer)?;
        self.agent.conversation.record(SessionEntry::Task { at: Timestamp::now(), task })?;
        if self.prompt_is_stale {
            self.agent.system = self.settings.secrets.redact(&self.system_prompt(observer)?);
            self.prompt_is_stale = false;
            self.agent.trace(observer, || format!("the system prompt is:\n{}", self.agent.system));
        }
        let answer = self.agent.run(&mut self.toolbox, &mut self.jail, observer)?;
        if answer.trim().is_empty() {
            observer.notice("the model finished without an answer");
        } else if self.mode() == Mode::Plan {
            match store::save_plan(
                &self.settings.options.host,
                &self.id,
                &self.settings.secrets.redact(&answer),
            ) {
                Ok(path) => observer.observe(Event::Plan { path: path.to_string_lossy().into() }),
                Err(error) => observer.notice(&format!("the plan could not be saved: {error}")),
            }
        }
        Ok(answer)
    }

    /// Finds the skills, loads those that `task` names, and starts the MCP servers.
    fn equip(&mut self, task: &mut Task, observer: &mut dyn Observer) -> Result<()> {
        let (skills, broker) = (&mut self.toolbox.skills, &self.jail.broker);
        let listed = skills.listing();
        skills.begin_task(broker).iter().for_each(|problem| observer.notice(problem));
        self.prompt_is_stale |= skills.listing() != listed;
        task.skills = skills.activate_named(&task.text, broker);
        self.agent
            .apply_skill_restrictions(&mut self.toolbox, &mut self.jail, observer)?
            .iter()
            .for_each(|news| observer.notice(news));
        let notices = self.toolbox.servers.start(self.jail.context())?;
        notices.iter().for_each(|notice| observer.notice(notice));
        Ok(())
    }

    fn after_task(&mut self, answer: &Result<String>, observer: &mut dyn Observer) {
        self.count_usage();
        // A task that has run out of time still gets its hook, which has a limit of its own.
        let stop = &self.jail.stop.without_clock();
        let (hooks, context) = (&mut self.toolbox.hooks, ToolContext { stop, ..self.jail.context() });
        match answer {
            Ok(_) => hooks.notify(HookEvent::OnComplete, &[], context, observer),
            Err(error) if matches!(error.downcast_ref(), Some(Stopped::Signal(_))) => {}
            Err(error) => {
                let error = self.settings.secrets.redact(&format!("{error:#}")).replace('\0', " ");
                hooks.notify(
                    HookEvent::OnError,
                    &[("AUTOHAND_EXIT_CODE", "1"), ("AUTOHAND_ERROR", &error)],
                    context,
                    observer,
                );
            }
        }
    }

    fn system_prompt(&self, observer: &mut dyn Observer) -> Result<String> {
        let Settings { options, .. } = &self.settings;
        let appended = match &options.prompt {
            SystemPrompt::Replace(prompt) => return Ok(prompt.clone()),
            SystemPrompt::Default(appended) => {
                appended.as_ref().map(|text| format!("\n\n{text}")).unwrap_or_default()
            }
        };
        let (sandbox, excluded) =
            (self.jail.broker.summary(), self.jail.broker.spec().grants().excluded.patterns());
        let own = agent::system_prompt(&self.jail.workspace, self.mode(), &sandbox, excluded);
        let permissions = self.toolbox.authorizer.permissions();
        let instructions =
            agent::gather_instructions(&options.host, permissions, self.jail.context(), observer)?;
        let resumed = if matches!(options.history, ConversationChoice::Latest | ConversationChoice::Named(_))
        {
            RESUMED
        } else {
            ""
        };
        Ok([own, resumed.into(), instructions, self.toolbox.skills.listing(), appended].concat())
    }

    fn announce(&self, observer: &mut dyn Observer) {
        let endpoint = self.endpoint();
        observer.observe(Event::Start {
            provider: endpoint.name.clone(),
            address: endpoint.origin(),
            model: endpoint.model.clone(),
            workspace: self.jail.workspace.root.to_string_lossy().into(),
            mode: self.mode().to_string(),
            sandbox: self.jail.broker.summary(),
            session: self.id.clone(),
        });
        self.jail.broker.take_notices().iter().for_each(|notice| observer.notice(notice));
    }

    fn count_usage(&mut self) {
        self.used += self.agent.client.take_usage();
        self.used += self.toolbox.authorizer.take_usage();
    }

    fn end_jail(&mut self, observer: &mut dyn Observer) {
        self.toolbox.servers.stop().iter().for_each(|notice| observer.notice(notice));
        self.jail.broker.close().iter().for_each(|notice| observer.notice(notice));
        self.jail_is_read_only = None;
        self.toolbox.jobs.forget();
        // Only now can nothing in the jail race the write, or its guard take the write for a plant.
        let rules = self.toolbox.authorizer.take_unsaved();
        if !rules.is_empty() {
            let approvals: Vec<_> = rules.iter().map(|rule| Setting::approval(rule)).collect();
            let saved =
                trust::save_approvals(&self.settings.options.host, &self.settings.workspace.root, &approvals);
            observer.notice(&match saved {
                Ok(()) => {
                    format!("always allowed now, in .autohand/settings.local.json: {}", rules.join(", "))
                }
                Err(error) => format!("the approvals were not saved: {error:#}"),
            });
        }
    }
}

fn classifier_for(
    mode: Mode,
    settings: &Settings,
    agent: &Endpoint,
    stop: &Stop,
) -> Result<Option<Classifier>> {
    let Settings { options, config, .. } = settings;
    let agent = ModelChoice {
        provider: Some(agent.name.clone()),
        model: Some(agent.model.clone()),
        ..ModelChoice::default()
    };
    let start = || Classifier::new(&options.host, config, options.sandbox.config.as_deref(), &agent, stop);
    (mode == Mode::Auto).then(start).transpose()
}
