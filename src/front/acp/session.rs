//! The thread that owns one of the editor's sessions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::{Value, json};

use super::rpc::{Answer, ErrorCode, Peer, RpcError};
use super::updates::Updates;
use crate::agent::CutShort;
use crate::base::stop::{Stop, Stopped};
use crate::broker::NoJail;
use crate::config::Mode;
use crate::config::mcp::ServerSettings;
use crate::front::questions::{Person, Prompter};
use crate::protocol::{Draft, Observer};
use crate::provider::NoProvider;
use crate::session::{ConversationChoice, Options, OutOfIterations, Session, Settings};
use crate::toolbox::Reporting;

const COMPACT: &str = "compact";
const REVIEW: &str = "review";

pub enum Job {
    Prompt(Draft),
    SetMode(Mode),
}

/// Dropping it cancels the prompt, and waits until the jail has ended.
pub struct SessionThread {
    /// Each with the id of its request. `None` ends the thread.
    jobs: Sender<Option<(Value, Job)>>,
    stop: Stop,
    has_prompt: Arc<AtomicBool>,
    updates: Updates,
    thread: Option<JoinHandle<()>>,
}

impl SessionThread {
    /// Returns the session's id too. Unless it fails, the thread responds to `request`.
    pub fn open(
        request: &Value,
        options: Options,
        servers: Vec<(String, ServerSettings)>,
        peer: Peer,
        shows_notices: bool,
    ) -> Result<(String, Self), RpcError> {
        let ((jobs, inbox), (opened, id)) = (mpsc::channel(), mpsc::channel());
        let (request, stop, has_prompt) = (request.clone(), Stop::default(), Arc::default());
        let updates = Updates::new(peer, shows_notices);
        let (its_stop, its_prompt, its_updates) = (stop.clone(), Arc::clone(&has_prompt), updates.clone());
        // A jail belongs to the thread that has started it.
        let run = move || match Worker::open(options, servers, its_updates, its_stop) {
            Ok(mut worker) => {
                let _ = opened.send(Ok(worker.session.id().to_owned()));
                worker.greet(request);
                worker.serve(&inbox, &its_prompt);
            }
            Err(error) => _ = opened.send(Err(error)),
        };
        let thread = std::thread::Builder::new().spawn(run).map_err(anyhow::Error::from);
        let started =
            thread.and_then(|thread| Ok((id.recv().context("the session did not open")??, Some(thread))));
        started.map(|(id, thread)| (id, Self { jobs, stop, has_prompt, updates, thread })).map_err(|error| {
            let code = match () {
                () if error.is::<NoProvider>() => ErrorCode::AuthRequired,
                () if error.is::<NoJail>() => ErrorCode::Internal,
                () => ErrorCode::InvalidParams,
            };
            RpcError(code, format!("{error:#}"))
        })
    }

    pub fn give(&self, request: &Value, job: Job) -> Result<(), RpcError> {
        let is_prompt = matches!(job, Job::Prompt(_));
        match self.has_prompt.fetch_or(is_prompt, Ordering::SeqCst) {
            true if is_prompt => {
                return Err(RpcError(ErrorCode::InvalidRequest, "a prompt is running".into()));
            }
            true => {}
            // Here, so that a cancellation which follows at once is not forgotten.
            false => self.stop.reset(),
        }
        let sent = self.jobs.send(Some((request.clone(), job)));
        sent.map_err(|_| RpcError(ErrorCode::Internal, "the session has ended".into()))
    }

    /// During a prompt it holds from the model's next call on. `None` if the thread will respond.
    pub fn set_mode(&self, request: &Value, name: &str) -> Result<Option<Value>, RpcError> {
        let mut state = self.updates.state();
        let mode = state.modes.iter().copied().find(|mode| mode.to_string() == name);
        let mode = mode.ok_or_else(|| {
            RpcError(ErrorCode::InvalidParams, format!("{name:.100} is not an offered mode"))
        })?;
        if self.has_prompt.load(Ordering::SeqCst) {
            state.wanted_mode = Some(mode);
            return Ok(Some(json!({})));
        }
        self.give(request, Job::SetMode(mode)).map(|()| None)
    }

    pub fn cancel(&self) {
        if self.has_prompt.load(Ordering::SeqCst) {
            self.stop.interrupt();
        }
    }
}

impl Drop for SessionThread {
    fn drop(&mut self) {
        self.cancel();
        let _ = self.jobs.send(None);
        self.thread.take().map(JoinHandle::join);
    }
}

struct Worker {
    session: Session,
    updates: Updates,
    stop: Stop,
}

impl Worker {
    fn open(
        options: Options,
        servers: Vec<(String, ServerSettings)>,
        mut updates: Updates,
        stop: Stop,
    ) -> Result<Self> {
        let options =
            Options { askers: updates.askers(), reporting: Reporting::LiveOutputAndPreviews, ..options };
        let mut settings = Settings::load(options, &mut updates)?;
        for (name, server) in servers {
            // The settings say what a server's jail may reach, so their entry wins.
            settings.config.mcp.servers.entry(name).or_insert(server);
        }
        let session =
            Session::open(settings, Box::new(Person::at(updates.clone())), stop.clone(), &mut updates)?;
        Ok(Self { session, updates, stop })
    }

    /// A loaded conversation is shown before the response, and all else after it, when the editor knows the session.
    fn greet(&mut self, request: Value) {
        let Self { session, updates, .. } = self;
        let held_back = updates.begin(session);
        let listed = session.offered_modes().into_iter().map(|mode| {
            let about = mode.to_possible_value().and_then(|it| it.get_help().map(ToString::to_string));
            json!({"id": mode.to_string(), "name": mode.to_string(), "description": about})
        });
        let modes =
            json!({"currentModeId": session.mode().to_string(), "availableModes": Vec::from_iter(listed)});
        let result = match session.settings().options.history {
            ConversationChoice::Named(_) => json!({"modes": modes}),
            _ => json!({"sessionId": session.id(), "modes": modes}),
        };
        updates.replay(session);
        updates.peer.respond(request, Ok(result));
        held_back.iter().for_each(|notice| updates.notice(notice));

        let custom = session.custom_commands(updates).into_iter().map(|it| (it.name, it.description));
        let skills = Vec::from_iter(
            session.skills().all().map(|it| (it.name.clone(), it.manifest.description.clone())),
        );
        let commands = [
            (COMPACT.into(), "Summarise the conversation".into()),
            (REVIEW.into(), "Have the last task reviewed".into()),
        ]
        .into_iter()
        .chain(custom)
        .chain(skills);
        let commands =
            commands.map(|(name, about)| json!({"name": name, "description": about, "input": {"hint": ""}}));
        updates.send("available_commands_update", json!({"availableCommands": Vec::from_iter(commands)}));
    }

    fn serve(mut self, inbox: &Receiver<Option<(Value, Job)>>, has_prompt: &AtomicBool) {
        while let Ok(Some((request, job))) = inbox.recv() {
            let answer = match job {
                Job::SetMode(mode) => self.set_mode(mode),
                Job::Prompt(draft) => {
                    let answer = self.prompt(draft);
                    self.stop.reset();
                    has_prompt.store(false, Ordering::SeqCst);
                    let too_late_for_it = self.updates.take_wanted_mode();
                    too_late_for_it.map(|mode| self.set_mode(mode)).transpose().and(answer)
                }
            };
            self.updates.peer.respond(request, answer);
        }
        // The editor no longer knows the session.
        self.updates.end();
        if let Err(error) = self.session.close(&mut self.updates) {
            self.updates.notice(&format!("{error:#}"));
        }
    }

    fn set_mode(&mut self, mode: Mode) -> Answer {
        self.session.set_mode(mode, &mut self.updates).map_err(|error| self.failure(&error))?;
        self.updates.show_mode(self.session.mode());
        Ok(json!({}))
    }

    fn prompt(&mut self, draft: Draft) -> Answer {
        let ended = self.work(draft);
        let (used, size) = self.session.context_use();
        self.updates.end_turn();
        self.updates.show_mode(self.session.mode());
        self.updates.send("usage_update", json!({"used": used, "size": size}));
        let reason = match ended {
            _ if matches!(self.stop.check(), Err(Stopped::Signal(_))) => "cancelled",
            Ok(()) => "end_turn",
            Err(error) => match (error.downcast_ref(), error.downcast_ref()) {
                (Some(Stopped::OutOfTokens { .. }), _) | (_, Some(CutShort::ByTokenLimit)) => "max_tokens",
                (_, Some(CutShort::ByFilter)) => "refusal",
                _ if error.is::<OutOfIterations>() => "max_turn_requests",
                _ => return Err(self.failure(&error)),
            },
        };
        Ok(json!({"stopReason": reason}))
    }

    fn work(&mut self, mut draft: Draft) -> Result<()> {
        let Self { session, updates, .. } = self;
        if let Some(line) = draft.text.strip_prefix('/') {
            let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            if name.eq_ignore_ascii_case(COMPACT) {
                return session.compact(updates).map(drop);
            }
            let request = match &*name.to_lowercase() {
                REVIEW if !session.has_command(REVIEW) => {
                    session.review_request(arguments.trim(), updates)?
                }
                name => session
                    .request_for(name, arguments.trim(), updates)?
                    .or_else(|| Some((&*draft.text).into())),
            };
            let Some(Draft { text, input, .. }) = request else { return Ok(()) };
            draft.text = text;
            input.iter().for_each(|input| draft.add_input(input));
        }
        let task = session.task_from(draft, updates)?;
        session.run(task, updates).map(drop)
    }

    fn failure(&self, error: &anyhow::Error) -> RpcError {
        RpcError(ErrorCode::Internal, self.session.settings().secrets.redact(&format!("{error:#}")))
    }
}
