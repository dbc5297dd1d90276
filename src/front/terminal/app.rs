//! All that is shown, and the work that waits its turn.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::Result;
use autohand_sandbox::Network;

use super::appearance::{Appearance, BOLD};
use super::call::CallView;
use super::completion::{Completion, Completions};
use super::denials::ShownDenials;
use super::dialog::DialogFor;
use super::editor::Editor;
use super::images::Clipboard;
use super::input_history::InputHistory;
use super::modes::Modes;
use super::relay::Relay;
use super::status::SessionStatus;
use super::subagents::SubagentView;
use super::text::{Para, span, start_of};
use super::transcript::Transcript;
use super::worker::{JobEnding, Worker, WorkerJob, WorkerMessage};
use crate::base::host::Host;
use crate::base::stop::Stop;
use crate::config::UiSettings;
use crate::protocol::Status;
use crate::provider::Message;
use crate::session::Session;

/// A question waits for this long a pause in typing, so that no key meant for the editor answers it.
const TYPING_PAUSE: Duration = Duration::from_millis(1000);
/// Work that ends sooner gives no alert, since the user is probably still watching.
const ALERT_AFTER: Duration = Duration::from_secs(2);
const MAX_REPLAYED_MESSAGES: usize = 20;
const MAX_ECHOED_LETTERS: usize = 4000;

pub type Dialog = DialogFor<App>;

pub struct Work {
    /// As the user typed it. `None` for what a key or an answer set off.
    pub typed: Option<String>,
    job: WorkerJob,
}

pub struct App {
    pub host: Host,
    pub config_file: Option<PathBuf>,
    pub ui: UiSettings,
    pub queues_requests: bool,
    pub appearance: Appearance,
    pub status: SessionStatus,
    pub transcript: Transcript,
    pub call: Option<CallView>,
    pub subagents: Vec<SubagentView>,
    pub editor: Editor,
    pub input_history: InputHistory,
    /// Those of the request that is being typed, each with the name that stands for it in the text.
    pub images: Vec<(String, Vec<u8>)>,
    pub images_pasted: usize,
    pub clipboard: Clipboard,
    pub relay: Relay,
    pub index: Completions,
    pub completion: Option<Completion>,
    pub dialogs: VecDeque<Dialog>,
    pub queue: VecDeque<Work>,
    pub modes: Modes,
    pub denials: ShownDenials,
    /// The hosts that the user has allowed always. They are kept here because a new jail has a new proxy,
    /// which asks again.
    pub allowed_hosts: BTreeSet<String>,
    /// `None` if the settings have the network off, so that a host saved there would allow nothing.
    pub hosts_to_save: Option<BTreeSet<String>>,
    pub busy_since: Option<Instant>,
    pub typed_at: Option<Instant>,
    /// What pressing the same key again would do, and since when.
    pub hint: Option<(&'static str, Instant)>,
    pub alert: Option<&'static str>,
    pub is_quitting: bool,
    has_answered: bool,
    /// How often the index was requested since it last arrived. Only the first request was sent to the
    /// worker.
    index_requests: usize,
    worker_messages: Sender<WorkerMessage>,
    stop: Stop,
}

impl App {
    pub fn new(session: &Session, worker_messages: Sender<WorkerMessage>, relay: Relay, stop: Stop) -> Self {
        let settings = session.settings();
        let (appearance, notices) = Appearance::new(&settings.config.ui, &settings.options.host);
        let (status, input_history) = (SessionStatus::of(session), InputHistory::of(settings));
        let mut lines = input_history.read();
        lines.retain(|line| !session.requests().contains(line));
        let mut app = Self {
            host: settings.options.host.clone(),
            config_file: settings.options.sandbox.config.clone(),
            ui: settings.config.ui.clone(),
            queues_requests: settings.config.agent.enable_request_queue,
            appearance,
            transcript: Transcript::default(),
            call: None,
            subagents: Vec::new(),
            editor: Editor::with_history([&lines, session.requests()].concat()),
            input_history,
            images: Vec::new(),
            images_pasted: 0,
            clipboard: Clipboard::find(session.broker()),
            relay,
            index: Completions::default(),
            completion: None,
            dialogs: VecDeque::new(),
            queue: VecDeque::new(),
            modes: Modes::of(session),
            denials: ShownDenials::default(),
            allowed_hosts: BTreeSet::new(),
            hosts_to_save: (status.jail.network != Network::Off).then(BTreeSet::new),
            status,
            busy_since: None,
            typed_at: None,
            hint: None,
            alert: None,
            is_quitting: false,
            has_answered: false,
            index_requests: 0,
            worker_messages,
            stop,
        };
        app.greet();
        notices.iter().for_each(|notice| app.warn(notice));
        app.replay(session);
        app.refresh_index();
        app
    }

    /// Tells the worker to close the session. Each question that is still open gets a no.
    pub fn leave(self) {
        let _ = self.worker_messages.send(WorkerMessage::Close(self.hosts_to_save.unwrap_or_default()));
    }

    fn greet(&mut self) {
        let (appearance, cwd) = (self.appearance, &self.status.cwd);
        let place = cwd
            .strip_prefix(&self.host.home)
            .map_or(cwd.display().to_string(), |it| format!("~/{}", it.display()));
        if !self.host.is_on("AUTOHAND_NO_BANNER") {
            let about = span(format!("{}  {place}", env!("CARGO_PKG_VERSION")), appearance.faint);
            self.transcript.add(Para::new(span("autohand ", BOLD), vec![about]));
        }
        if self.status.jail.backend.is_none() {
            self.transcript.add(Para::styled("", &self.status.jail.summary, appearance.alarm()));
        }
    }

    /// The end of a resumed conversation.
    fn replay(&mut self, session: &Session) {
        let messages = session.messages();
        for message in &messages[messages.len().saturating_sub(MAX_REPLAYED_MESSAGES)..] {
            match message {
                Message::User(text) => {
                    session.request_in(text).into_iter().for_each(|request| self.echo(request))
                }
                Message::Assistant(reply) => {
                    self.transcript.stream(&reply.text, &self.appearance);
                    self.transcript.end_reply(&self.appearance);
                    for call in &reply.calls {
                        let call = CallView::new(
                            &call.name,
                            serde_json::from_str(&call.arguments).unwrap_or_default(),
                        );
                        self.transcript.add(call.heading(span("• ", self.appearance.faint)));
                    }
                }
                Message::ToolResult(_) | Message::Image(_) => {}
            }
        }
    }

    pub fn echo(&mut self, typed: &str) {
        let shown = start_of(typed, MAX_ECHOED_LETTERS);
        let more = if shown.len() < typed.len() { " …" } else { "" };
        self.transcript.end_reply(&self.appearance);
        self.transcript.gap();
        self.transcript.add(Para::styled("› ", format!("{shown}{more}"), self.appearance.accent.bold()));
    }

    pub fn note(&mut self, text: &str) {
        self.transcript.end_reply(&self.appearance);
        self.transcript.add(Para::styled("  ", text, self.appearance.faint));
    }

    pub fn warn(&mut self, text: &str) {
        self.transcript.end_reply(&self.appearance);
        self.transcript.add(Para::styled("! ", text, self.appearance.warning));
    }

    pub fn fail(&mut self, text: &str) {
        self.transcript.end_reply(&self.appearance);
        self.transcript.add(Para::styled("✗ ", text, self.appearance.bad));
    }

    /// Behind what is already waiting.
    pub fn enqueue(&mut self, typed: &str, job: impl FnOnce(&mut Worker) -> Result<()> + Send + 'static) {
        self.queue.push_back(Work { typed: Some(typed.into()), job: Box::new(job) });
    }

    /// Ahead of all that is waiting.
    pub fn do_next(&mut self, job: impl FnOnce(&mut Worker) -> Result<()> + Send + 'static) {
        self.queue.push_front(Work { typed: None, job: Box::new(job) });
    }

    /// Opens the next question, or starts the next work, if its time has come.
    pub fn advance(&mut self) {
        if let Some(dialog) = self.dialogs.front_mut() {
            let has_paused = self.typed_at.is_none_or(|at| at.elapsed() > TYPING_PAUSE);
            if has_paused && dialog.should_ring() {
                self.alert = self.alert.or(Some(self.appearance.say("waiting for you", "等待你的回答")));
            }
            // A question never opens over a draft, since the draft's next letter could be taken for an
            // answer.
            if !dialog.is_open() && self.editor.text().is_empty() && (has_paused || dialog.is_requested) {
                dialog.open(&mut self.transcript);
            }
            return;
        }
        if self.busy_since.is_some() {
            return;
        }
        self.apply_wanted_mode();
        let Some(Work { typed, job }) = self.queue.pop_front() else { return };
        typed.iter().for_each(|typed| self.echo(typed));
        self.stop.reset();
        self.busy_since = Some(Instant::now());
        let _ = self.worker_messages.send(WorkerMessage::Work(job));
    }

    pub fn note_answer(&mut self) {
        self.has_answered = true;
    }

    pub fn end_work(&mut self, ending: JobEnding, status: SessionStatus) {
        let (has_answered, took) =
            (std::mem::take(&mut self.has_answered), self.busy_since.take().map(|it| it.elapsed()));
        self.stop.reset();
        self.transcript.end_reply(&self.appearance);
        self.dialogs.retain(|dialog| !dialog.blocks_work);
        (self.status, self.call, self.subagents) = (status, None, Vec::new());
        self.requeue_messages();
        match ending {
            JobEnding::Done => {}
            JobEnding::Interrupted => self.warn(self.appearance.say("Interrupted.", "已中断。")),
            JobEnding::Failed(error) => {
                self.fail(&error);
                // What was queued may count on what has failed, such as a change of mode.
                self.unqueue();
            }
        }
        self.modes.coming = None;
        if (has_answered || took > Some(ALERT_AFTER)) && self.queue.is_empty() && self.dialogs.is_empty() {
            self.alert = Some(self.appearance.say("finished", "已完成"));
        }
    }

    /// What came too late for the work that has ended is a task of its own.
    fn requeue_messages(&mut self) {
        for draft in self.relay.inbox.take().into_iter().rev() {
            let typed = Some(draft.text.clone());
            // In case its text goes back into the editor.
            self.images.extend(draft.images.iter().cloned());
            self.queue.push_front(Work { typed, job: Box::new(|worker| worker.task(draft)) });
        }
    }

    pub fn end_call(&mut self, status: Status, output: &str) {
        let Some(call) = self.call.take() else { return };
        call.record(status, output, self.ui.read_file_char_limit, &self.appearance, &mut self.transcript);
        if status == Status::Denied {
            self.denials.add_call(call, output);
        }
    }

    pub fn interrupt(&mut self) {
        if self.busy_since.is_some() {
            self.stop.interrupt();
        }
        self.dialogs.retain(|dialog| !dialog.blocks_work);
        self.unqueue();
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.check().is_err()
    }

    /// Puts the queued requests back into the editor. `!` and `/` lines are left out, since the lines after
    /// one would become its argument.
    fn unqueue(&mut self) {
        self.requeue_messages();
        let (commands, mut texts): (Vec<_>, Vec<_>) = self
            .queue
            .drain(..)
            .filter_map(|work| work.typed)
            .partition(|typed| typed.starts_with(['!', '/']));
        for command in commands {
            let note = self.appearance.say("Not run; ↑ brings it back:", "未运行，按 ↑ 可找回：");
            self.note(&format!("{note} {}", start_of(&command, MAX_ECHOED_LETTERS)));
        }
        if !texts.is_empty() {
            texts.extend(Some(self.editor.text().to_owned()).filter(|draft| !draft.is_empty()));
            self.editor.replace(0..self.editor.text().len(), &texts.join("\n"));
        }
    }

    pub fn refresh_index(&mut self) {
        self.index_requests += 1;
        if self.index_requests == 1 {
            if self.busy_since.is_none() {
                self.stop.reset();
            }
            let folder = self.editor.before_cursor().rsplit_once('@').map(|(_, folder)| folder.to_owned());
            let _ = self.worker_messages.send(WorkerMessage::Index(folder.unwrap_or_default()));
        }
    }

    pub fn set_index(&mut self, index: Completions) {
        self.index = index;
        if std::mem::take(&mut self.index_requests) > 1 {
            self.refresh_index();
        }
        if let Some(old) = self.completion.take() {
            self.completion = self.completion_for(self.editor.before_cursor()).map(|new| {
                let same = new.offers.iter().position(|offer| Some(offer) == old.offers.get(old.selected));
                Completion { selected: same.filter(|_| old.selected > 0).unwrap_or(0), ..new }
            });
        }
    }
}
