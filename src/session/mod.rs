//! A session: one conversation in one jail, for as many tasks as there are.
//!
//! A session owns all that it needs and can move to another thread. A clone of its `Stop` interrupts the
//! current task from any thread, and `Stop::reset` readies it for the next task.

mod check;
mod commands;
mod grants;
mod jail;
mod mentions;
mod open;
mod options;
mod prompt;
mod review;
mod skills;
mod steering;
mod store;
mod task;

use std::sync::OnceLock;

use anyhow::Result;

pub use self::check::{Check, Unverified};
pub use self::options::{
    ConversationChoice, Options, Settings, SystemPrompt, with_environment, workspace_for,
};
pub use self::skills::SkillAdvice;
pub use self::store::{SessionSummary, list};
pub use self::task::{Ended, OutOfIterations};
use crate::agent::Agent;
use crate::broker::{Broker, Workspace};
use crate::config::{Mode, PermissionRule, Setting};
use crate::protocol::{Event, JobView, Observer, Usage};
use crate::provider::{Endpoint, Message};
use crate::toolbox::Toolbox;
use crate::toolbox::skills::Registry;
use crate::tools::SessionJail;
use crate::undo::checkpoint::ChangeList;
use crate::undo::work_area::WorkArea;

pub struct Session {
    id: String,
    settings: Settings,
    jail: SessionJail,
    work_area: WorkArea,
    toolbox: Toolbox,
    agent: Agent,
    jail_state: JailState,
    /// The mode that the system prompt describes. `None` if it has yet to be written for this jail.
    prompt_is_for: Option<Mode>,
    /// The date and git's state, as the model is told them.
    start: OnceLock<String>,
    /// What was granted for always. It is saved when no jail runs.
    unsaved_grants: Vec<Setting>,
    used: Usage,
    registry: Option<Registry>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum JailState {
    Writable,
    ReadOnly,
    /// The last jail was closed, and no other has started.
    Ended,
}

impl JailState {
    fn running_in(mode: Mode) -> Self {
        if mode.is_read_only() { Self::ReadOnly } else { Self::Writable }
    }
}

impl Session {
    /// Ends the jail, and saves what was approved for always.
    pub fn close(self, observer: &mut dyn Observer) -> Result<()> {
        self.end(true, None, observer)
    }

    fn end(
        mut self,
        succeeded: bool,
        changes: Option<&mut Option<ChangeList>>,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        self.end_jail(observer);
        let recorded = self.work_area.end_task(observer);
        self.work_area.finish(succeeded, changes, observer).and(recorded)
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

    /// Those that the provider lists.
    pub fn models(&self) -> Result<Vec<String>> {
        self.agent.client.models(&self.jail.stop)
    }

    pub fn workspace(&self) -> &Workspace {
        &self.jail.workspace
    }

    pub fn messages(&self) -> &[Message] {
        self.agent.conversation.messages()
    }

    /// The tokens used since the session was opened, including summaries and the classifier.
    pub fn usage(&self) -> Usage {
        self.used
    }

    /// The user's own words in `message`, without what went along. `None` for a note of autohand's.
    pub fn request_in(&self, message: &str) -> Option<&String> {
        self.requests().iter().filter(|it| message.starts_with(*it)).max_by_key(|it| it.len())
    }

    /// About how many tokens the conversation takes, and how many the model has room for.
    pub fn context_use(&self) -> (u64, u64) {
        (self.agent.tokens(&self.toolbox.specs()), self.agent.client.window())
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn broker(&self) -> &Broker {
        &self.jail.broker
    }

    /// The user's own words, oldest first.
    pub fn requests(&self) -> &[String] {
        self.agent.conversation.requests()
    }

    /// The first untrusted skill that the session has used, which has narrowed the jail.
    pub fn untrusted_skill(&self) -> Option<&str> {
        self.toolbox.authorizer.untrusted_skill()
    }

    /// The configured rules, and those that "always" answers have added.
    pub fn rules(&self) -> &[PermissionRule] {
        self.toolbox.authorizer.permissions().rules()
    }

    pub fn jobs(&self) -> Vec<JobView> {
        self.toolbox.jobs.views()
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
            is_jailed: self.jail.broker.backend().is_some(),
            session: self.id.clone(),
        });
        let broker = &self.jail.broker;
        broker.take_notices().iter().chain(&broker.masks_notice()).for_each(|notice| observer.notice(notice));
    }

    fn count_usage(&mut self) {
        self.used += self.agent.client.take_usage();
        self.used += self.toolbox.authorizer.take_usage();
    }
}
