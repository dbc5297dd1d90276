//! The thread that owns the session.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::Receiver;

use anyhow::{Result, bail};
use serde_json::json;

use super::call::CallView;
use super::completion::Completions;
use super::relay::Relay;
use super::status::SessionStatus;
use crate::agent::Task;
use crate::base::stop::Stopped;
use crate::config::{Setting, trust};
use crate::protocol::{Discard, Draft, Observer, Tool};
use crate::session::{ConversationChoice, Session};
use crate::tools::memory::Note;

/// The request that is sent in the user's name when they choose to retry.
pub const RETRY_CALL: &str =
    "I approve the denied call that follows, once. Make it again with the same arguments, and go on.";
const MAX_USER_ACTIONS: usize = 8;

pub type WorkerJob = Box<dyn FnOnce(&mut Worker) -> Result<()> + Send>;

pub enum WorkerMessage {
    /// The app counts as busy until the worker reports how the job ended.
    Work(WorkerJob),
    /// Asks for the completions. With the folder being completed, which a large project's listing may leave
    /// out.
    Index(String),
    /// With the hosts that were allowed always.
    Close(BTreeSet<String>),
}

pub enum JobEnding {
    Done,
    Interrupted,
    Failed(String),
}

pub struct Worker {
    pub session: Session,
    pub relay: Relay,
    /// For each checkpoint of this conversation, by number: the index of the request that it was taken for.
    pub request_of_checkpoint: BTreeMap<u64, usize>,
    /// What the user did between tasks, which the model is told with the next task.
    pub user_actions: Vec<String>,
    /// The next request names these too.
    pub wanted_skills: BTreeSet<String>,
    /// As `/memory` has listed them.
    pub notes: Vec<Note>,
}

impl Worker {
    pub fn new(session: Session, relay: Relay) -> Self {
        let (request_of_checkpoint, user_actions, wanted_skills, notes) = Default::default();
        Self { session, relay, request_of_checkpoint, user_actions, wanted_skills, notes }
    }

    /// Until the app leaves.
    pub fn serve(mut self, worker_messages: &Receiver<WorkerMessage>) -> Result<()> {
        loop {
            match worker_messages.recv().unwrap_or(WorkerMessage::Close(BTreeSet::new())) {
                WorkerMessage::Work(job) => self.work(job),
                WorkerMessage::Index(folder) => self.index(&folder),
                WorkerMessage::Close(hosts) => return self.close(hosts),
            }
        }
    }

    fn work(&mut self, job: WorkerJob) {
        let ending = match job(self) {
            Ok(()) => JobEnding::Done,
            Err(error) if matches!(error.downcast_ref(), Some(Stopped::Signal(_))) => JobEnding::Interrupted,
            Err(error) => JobEnding::Failed(self.session.settings().secrets.redact(&format!("{error:#}"))),
        };
        let status = SessionStatus::of(&self.session);
        self.relay.tell(|app| app.end_work(ending, status));
    }

    fn close(self, hosts: BTreeSet<String>) -> Result<()> {
        let Self { session, mut relay, .. } = self;
        let settings = session.settings();
        let (host, root) = (settings.options.host.clone(), settings.workspace.root.clone());
        let is_kept = !session.requests().is_empty()
            && !matches!(settings.options.history, ConversationChoice::Unsaved);
        let id = is_kept.then(|| session.id().to_owned());
        let closed = session.close(&mut relay);
        let approvals: Vec<_> = hosts.iter().map(|host| Setting::allowed_domain(host)).collect();
        if !approvals.is_empty() {
            relay.notice(&match trust::save_approvals(&host, &root, &approvals) {
                Ok(()) => format!(
                    "always allowed now, in .autohand/settings.local.json: {}",
                    Vec::from_iter(hosts).join(", ")
                ),
                Err(error) => format!("the hosts that you allowed always were not saved: {error:#}"),
            });
        }
        id.iter().for_each(|id| relay.notice(&format!("to go on: autohand --resume {id}")));
        closed
    }

    fn index(&mut self, folder: &str) {
        let (commands, skills) = (self.session.custom_commands(&mut Discard), self.session.skills());
        let mut paths = self.session.paths(".").unwrap_or_default();
        if paths.iter().any(|path| path == folder) {
            paths.extend(self.session.paths(folder).unwrap_or_default());
            paths.sort();
            paths.dedup();
        }
        let index = Completions {
            paths,
            skills: skills.all().map(|it| (it.name.clone(), it.manifest.description.clone())).collect(),
            commands: commands.into_iter().map(|it| (it.name, it.description)).collect(),
        };
        self.relay.tell(|app| app.set_index(index));
    }

    pub fn task(&mut self, draft: impl Into<Draft>) -> Result<()> {
        let mut task = self.session.task_from(draft.into(), &mut self.relay)?;
        task.text.extend(std::mem::take(&mut self.wanted_skills).iter().map(|name| format!(" ${name}")));
        let inputs = Vec::from_iter(task.input.into_iter().chain(self.user_actions.drain(..)));
        task.input = (!inputs.is_empty()).then(|| inputs.join("\n"));
        self.recording(|session, relay| session.run(task, relay))
    }

    /// A task in which the user has approved `call` beforehand.
    pub fn retry(&mut self, call: CallView) -> Result<()> {
        let CallView { name, arguments, .. } = call;
        // The arguments are the model's words, so they do not go where the user's own are read.
        let input = Some(format!("{name} {arguments}"));
        let task = Task { input, ..Task::from(RETRY_CALL) };
        self.recording(|session, relay| {
            session.with_preapproved_call(name, arguments, |session| session.run(task, relay))
        })
    }

    /// Runs a task, records its first checkpoint's number, and tells the app if it gave an answer.
    fn recording(&mut self, run: impl FnOnce(&mut Session, &mut Relay) -> Result<String>) -> Result<()> {
        let (request, earlier) = (self.session.requests().len(), self.latest_checkpoint());
        let answer = run(&mut self.session, &mut self.relay);
        let numbers = self.checkpoints().unwrap_or_default().into_iter().map(|listed| listed.number);
        let checkpoint = numbers.filter(|number| Some(*number) > earlier).min();
        self.request_of_checkpoint.extend(checkpoint.map(|number| (number, request)));
        if !answer?.trim().is_empty() {
            self.relay.tell(|app| app.note_answer());
        }
        Ok(())
    }

    /// `/name`, where that is no built-in command.
    pub fn custom_command(&mut self, name: &str, arguments: &str) -> Result<()> {
        let Some(request) = self.session.request_for(name, arguments, &mut self.relay)? else {
            bail!("there is no command /{name}; /help lists those there are");
        };
        let shown = request.input.clone().unwrap_or_else(|| request.text.clone());
        self.relay.tell(move |app| app.note(&shown));
        self.task(request)
    }

    /// `!line`
    pub fn shell(&mut self, line: &str) -> Result<()> {
        let mut call = CallView::new(Tool::RunCommand.name(), json!({ "command": line }));
        call.is_users = true;
        self.relay.tell(|app| app.call = Some(call));
        let outcome = self.session.run_line(line, &mut self.relay)?;
        self.note_user_action(format!("<user_ran command={line:?}>\n{}\n</user_ran>", outcome.output));
        let (status, output) = (outcome.status, outcome.output);
        self.relay.tell(move |app| app.end_call(status, &output));
        outcome.notices.iter().for_each(|notice| self.relay.notice(notice));
        outcome.ending.map_or(Ok(()), Err)?;
        if self.offer_grants(&outcome.denials)? { self.shell(line) } else { Ok(()) }
    }

    pub fn note_user_action(&mut self, text: String) {
        self.user_actions.push(text);
        self.user_actions.drain(..self.user_actions.len().saturating_sub(MAX_USER_ACTIONS));
    }
}
