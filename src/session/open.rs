//! Opens a session.

use std::sync::OnceLock;

use anyhow::Result;

use super::options::Settings;
use super::{JailState, Session, grants, store};
use crate::agent::Agent;
use crate::base::stop::Stop;
use crate::broker::Broker;
use crate::protocol::{Approver, Observer, Usage};
use crate::provider::Client;
use crate::toolbox::hooks::Hooks;
use crate::toolbox::mcp::{Servers, written_by_servers};
use crate::toolbox::permissions::Authorizer;
use crate::toolbox::{CustomTool, Toolbox};
use crate::tools::SessionJail;
use crate::tools::recall::Recall;
use crate::undo::work_area::WorkArea;

impl Session {
    /// Checks all input before the jail starts, and starts the jail before the first request to the model.
    /// The run's timeout starts counting here.
    pub fn open(
        settings: Settings,
        approver: Box<dyn Approver>,
        stop: Stop,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let Settings { options, config, secrets, .. } = &settings;
        let (host, mode) = (&options.host, settings.mode());
        stop.start_clock(settings.run_timeout());
        options.token_budget.iter().for_each(|budget| stop.set_token_budget(budget.get()));
        let spec = settings.jail()?;
        let name = options.name.as_deref().map(store::name_entry).transpose()?;
        let (client, notices) = Client::connect(host, config, &options.model, &stop)?;
        notices.iter().for_each(|notice| observer.notice(notice));
        let classifier = settings.classifier(mode, client.endpoint(), &stop)?;

        let by_servers = written_by_servers(&config.mcp, &spec);
        let (mut work_area, spec) = WorkArea::prepare(&options.work_area, spec, by_servers, &stop, observer)?;
        let (id, mut conversation) = store::open(options, spec.lasting_root(), secrets, observer)?;
        let spec = grants::with_earlier(spec, conversation.grants().0, &settings, &mut work_area, observer);
        let workspace = spec.workspace().clone();
        let broker = Broker::start_asking(spec, options.askers.clone());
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
        let external = config.external_agents.paths.iter().filter(|_| config.external_agents.enabled);
        for path in
            external.filter(|path| jail.workspace.root.join(host.expand(path)).symlink_metadata().is_err())
        {
            observer.notice(&format!("externalAgents.paths: there is no {path}"));
        }
        let (custom, problems) = CustomTool::all(jail.context());
        problems.iter().for_each(|problem| observer.notice(problem));
        let (servers, recall) = (
            Servers::new(&config.mcp, custom.len()),
            Recall { host: host.clone(), flags: options.sandbox.clone() },
        );
        let mut toolbox =
            Toolbox::new(authorizer, hooks, servers, recall, secrets.clone(), options.reporting);
        toolbox.custom = custom;
        toolbox.answer_schema.clone_from(&options.answer_schema);
        name.into_iter().try_for_each(|name| conversation.record(name))?;
        let agent = Agent {
            client,
            conversation,
            system: String::new(),
            project_notes: String::new(),
            secrets: secrets.clone(),
            max_iterations: options.max_iterations.unwrap_or(config.agent.max_iterations).get(),
            debug: options.debug || config.agent.debug,
        };

        let mut session = Self {
            id,
            settings,
            jail,
            work_area,
            toolbox,
            agent,
            jail_state: JailState::running_in(mode),
            prompt_is_for: None,
            start: OnceLock::new(),
            unsaved_grants: Vec::new(),
            used: Usage::default(),
            registry: None,
        };
        for restriction in session.agent.conversation.restrictions().to_vec() {
            session
                .toolbox
                .restrict(&restriction, &mut session.jail, observer)?
                .inspect(|notice| observer.notice(notice));
        }
        let later = session.agent.conversation.grants().1;
        if later.is_empty() {
            session.announce(observer);
        } else {
            let narrow = session.jail.broker.spec().clone();
            let wide =
                grants::with_earlier(narrow, later, &session.settings, &mut session.work_area, observer);
            session.replace_jail(&wide, observer)?;
        }
        Ok(session)
    }
}
