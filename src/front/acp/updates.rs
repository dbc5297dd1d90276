//! Turns a session's events into `session/update` notifications.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use super::call::{ShownCall, fenced};
use super::rpc::Peer;
use crate::base::text::inert;
use crate::config::Mode;
use crate::protocol::{Detail, Event, Observer, Status};
use crate::provider::Message;
use crate::session::Session;

/// Clones share one session's state.
#[derive(Clone)]
pub struct Updates {
    pub peer: Peer,
    shows_notices: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// `None` while the editor does not know the session.
    pub session_id: Option<String>,
    pub cwd: PathBuf,
    /// As the editor knows it.
    pub mode: String,
    pub modes: Vec<Mode>,
    /// Chosen during a prompt, and not applied yet.
    pub wanted_mode: Option<Mode>,
    /// The running calls, by the model's ids for their subagent and for them.
    pub calls: BTreeMap<(String, String), ShownCall>,
    last_id: u64,
    held_back: Vec<String>,
}

impl State {
    pub fn new_id(&mut self) -> String {
        self.last_id += 1;
        format!("call-{}", self.last_id)
    }
}

impl Updates {
    pub fn new(peer: Peer, shows_notices: bool) -> Self {
        Self { peer, shows_notices, state: Arc::default() }
    }

    /// Returns the notices so far.
    pub fn begin(&self, session: &Session) -> Vec<String> {
        let mut state = self.state();
        (state.session_id, state.mode) = (Some(session.id().into()), session.mode().to_string());
        state.modes = session.offered_modes();
        state.cwd.clone_from(&session.workspace().cwd);
        std::mem::take(&mut state.held_back)
    }

    pub fn end(&self) {
        self.state().session_id = None;
    }

    pub fn replay(&self, session: &Session) {
        for message in session.messages() {
            match message {
                Message::User(text) => {
                    session.request_in(text).into_iter().for_each(|it| self.chunk("user_message_chunk", it));
                }
                Message::Assistant(reply) => {
                    self.chunk("agent_message_chunk", &reply.text);
                    for call in &reply.calls {
                        let (id, name, arguments) =
                            (call.id.clone(), call.name.clone(), call.parsed_arguments());
                        self.show(None, Event::ToolCall { id, name, arguments });
                    }
                }
                Message::ToolResult(result) => {
                    let status = if result.failed { Status::Failed } else { Status::Ok };
                    self.end_call(&(String::new(), result.call_id.clone()), status, &result.output);
                }
                Message::Image(_) => {}
            }
        }
    }

    /// Fails the calls that have no result.
    pub fn end_turn(&self) {
        let open = Vec::from_iter(self.state().calls.keys().cloned());
        open.iter().for_each(|key| self.end_call(key, Status::Failed, "It has no result."));
    }

    pub fn show_mode(&self, mode: Mode) {
        self.show_mode_named(mode.to_string());
    }

    fn show_mode_named(&self, mode: String) {
        if std::mem::replace(&mut self.state().mode, mode.clone()) != mode {
            self.send("current_mode_update", json!({"currentModeId": mode}));
        }
    }

    pub fn send(&self, kind: &str, mut update: Value) {
        let Some(id) = self.state().session_id.clone() else { return };
        update["sessionUpdate"] = kind.into();
        self.peer.notify("session/update", json!({"sessionId": id, "update": update}));
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn chunk(&self, kind: &str, text: &str) {
        if !text.is_empty() {
            self.send(kind, json!({"content": {"type": "text", "text": text}}));
        }
    }

    fn warn(&self, text: String) {
        // Stderr is the editor's log.
        let _ = writeln!(std::io::stderr(), "autohand: {}", inert(&text));
        let mut state = self.state();
        if state.session_id.is_none() {
            return state.held_back.push(text);
        }
        drop(state);
        match self.shows_notices {
            true => self.send("notice", json!({"severity": "warning", "title": inert(&text)})),
            false => {
                self.chunk("agent_message_chunk", &format!("\n{}\n", fenced(&format!("autohand: {text}"))))
            }
        }
    }

    /// `subagent` has the id of its `delegate` call, and its name.
    fn show(&self, subagent: Option<(&str, &str)>, event: Event) {
        let owner = subagent.map_or("", |(id, _)| id).to_owned();
        match event {
            Event::Subagent { id, agent, event } => self.show(Some((&id, &agent)), *event),
            Event::Text { text } => self.chunk("agent_message_chunk", &text),
            Event::Reasoning { text } => self.chunk("agent_thought_chunk", &text),
            Event::Start { is_jailed: false, sandbox: message, .. } | Event::Notice { message } => {
                self.warn(message)
            }
            Event::Retry { cause, .. } => self.warn(format!("{cause}; the reply starts over")),
            Event::Compacted { tokens_before, tokens_after } => {
                self.warn(format!("compacted from about {tokens_before} to {tokens_after} tokens"));
            }
            Event::Debug { message } => _ = writeln!(std::io::stderr(), "debug: {}", inert(&message)),
            Event::ToolCall { id, name, arguments } => {
                let mut state = self.state();
                let call = ShownCall::new(state.new_id(), name, arguments);
                let update = call.announcement(subagent.map(|(_, name)| name), &state.cwd);
                state.calls.insert((owner, id), call);
                drop(state);
                self.send("tool_call", update);
            }
            Event::ToolOutput { id, text } => {
                let update = self.state().calls.get_mut(&(owner, id)).map(|call| call.progress(&text));
                update.into_iter().for_each(|update| self.send("tool_call_update", update));
            }
            Event::ToolResult { id, status, output, .. } => self.end_call(&(owner, id), status, &output),
            Event::Detail(Detail::Replacing(old)) => {
                for (_, call) in self.state().calls.iter_mut().filter(|((its, _), _)| *its == owner) {
                    call.old = old.clone().map_or_else(
                        |why| Some(format!("[{why}]")),
                        |old| Some(old).filter(|it| !it.is_empty()),
                    );
                }
            }
            Event::Detail(Detail::Changed { mode, .. }) => self.show_mode_named(mode),
            _ => {}
        }
    }

    fn end_call(&self, key: &(String, String), status: Status, output: &str) {
        let mut state = self.state();
        let (Some(call), cwd) = (state.calls.remove(key), state.cwd.clone()) else { return };
        drop(state);
        self.send("tool_call_update", call.ending(status, output, &cwd));
        // A subagent's checklist would replace the session's.
        if let Some(entries) = call.plan(&cwd).filter(|_| status == Status::Ok && key.0.is_empty()) {
            self.send("plan", json!({"entries": entries}));
        }
    }
}

impl Observer for Updates {
    fn observe(&mut self, event: Event) {
        self.show(None, event);
    }
}
