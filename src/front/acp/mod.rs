//! Version 1 of the Agent Client Protocol. The editor's own file and terminal calls are never used, since they act
//! outside the jail.

mod call;
mod params;
mod permission;
mod rpc;
mod session;
mod updates;

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{io, thread};

use anyhow::Result;
use serde_json::{Value, json};

use self::params::{Initialize, ListSessions, OpenSession, Prompt, SetMode};
use self::rpc::{Answer, ErrorCode, Message, Peer, RpcError, typed};
use self::session::{Job, SessionThread};
use crate::base::host::Host;
use crate::base::stop::{Stop, Stopped, TICK};
use crate::session::Options;

const VERSION: u16 = 1;
const MAX_SESSIONS: usize = 64;
const MAX_LISTED: usize = 200;

struct Server<'a> {
    host: &'a Host,
    /// As the command line has them.
    options: &'a dyn Fn() -> Result<Options>,
    peer: Peer,
    /// `None` until `initialize`.
    capabilities: Option<Value>,
    sessions: HashMap<String, SessionThread>,
}

/// Until stdin ends or a signal comes. Returns the exit status, once every jail has ended.
pub fn serve(host: &Host, options: &dyn Fn() -> Result<Options>) -> Result<u8> {
    let (signals, (sender, messages)) = (Stop::default(), mpsc::sync_channel(0));
    signals.catch_signals()?;
    thread::Builder::new().spawn(move || {
        std::iter::from_fn(|| Message::read(&mut io::stdin().lock())).try_for_each(|it| sender.send(it).ok())
    })?;
    let mut server =
        Server { host, options, peer: Peer::default(), capabilities: None, sessions: HashMap::new() };
    loop {
        match (messages.recv_timeout(TICK * 4), signals.check()) {
            (_, Err(Stopped::Signal(number))) => return Ok(128 + number as u8),
            (Err(RecvTimeoutError::Disconnected), _) => return Ok(0),
            (Err(RecvTimeoutError::Timeout), _) => {}
            (Ok(message), _) => server.take(message),
        }
    }
}

impl Server<'_> {
    fn take(&mut self, message: Message) {
        match message {
            Message::Request { id, method, params } => {
                if let Some(answer) = self.answer(&id, &method, params).transpose() {
                    self.peer.respond(id, answer);
                }
            }
            Message::Notification { method, params } if method == "session/cancel" => {
                self.session(&params).iter().for_each(|session| session.cancel());
            }
            Message::Notification { .. } => {}
            Message::Response { id, result } => self.peer.take_response(&id, result),
            Message::Malformed { id, error } => self.peer.respond(id, Err(error)),
        }
    }

    /// `None` if a session's thread will respond.
    fn answer(&mut self, id: &Value, method: &str, params: Value) -> Result<Option<Value>, RpcError> {
        let invalid = |error: anyhow::Error| RpcError(ErrorCode::InvalidParams, format!("{error:#}"));
        match method {
            "initialize" => Ok(Some(self.initialize(typed(params)?))),
            "session/new" => self.open(id, OpenSession::new(typed(params)?)).map(|()| None),
            "session/load" if params["sessionId"].is_string() => self.open(id, typed(params)?).map(|()| None),
            "session/load" => Err(RpcError(ErrorCode::InvalidParams, "missing field `sessionId`".into())),
            "session/list" => self.list(typed(params)?).map(Some),
            "session/prompt" => {
                let (session, prompt) = (self.session(&params)?, typed::<Prompt>(params)?);
                session.give(id, Job::Prompt(prompt.into_draft().map_err(invalid)?)).map(|()| None)
            }
            "session/set_mode" => {
                let (session, SetMode { mode_id }) = (self.session(&params)?, typed(params)?);
                session.set_mode(id, &mode_id)
            }
            "session/close" => {
                self.session(&params)?;
                self.sessions.retain(|id, _| params["sessionId"] != **id);
                Ok(Some(json!({})))
            }
            "authenticate" => Ok(Some(json!({}))),
            _ => Err(RpcError(ErrorCode::MethodNotFound, format!("there is no method {method:.100}"))),
        }
    }

    fn initialize(&mut self, Initialize { client_capabilities, .. }: Initialize) -> Value {
        let setup = json!({"type": "terminal", "id": "setup", "name": "Choose a model provider", "args": ["--setup"]});
        let logins = Vec::from_iter((client_capabilities["auth"]["terminal"] == true).then_some(setup));
        self.capabilities = Some(client_capabilities);
        json!({
            "protocolVersion": VERSION,
            "agentInfo": {"name": "autohand", "title": "Autohand", "version": env!("CARGO_PKG_VERSION")},
            "authMethods": logins,
            "agentCapabilities": {
                "loadSession": true,
                "promptCapabilities": {"image": true},
                "mcpCapabilities": {"http": true},
                "sessionCapabilities": {"list": {}, "close": {}, "additionalDirectories": {}},
            },
        })
    }

    fn open(&mut self, id: &Value, wanted: OpenSession) -> Result<(), RpcError> {
        let refuse = |text: String| RpcError(ErrorCode::InvalidRequest, text);
        let capabilities =
            self.capabilities.as_ref().ok_or_else(|| refuse("send `initialize` first".into()))?;
        let prepare = || anyhow::Ok((wanted.applied_to((self.options)()?)?, wanted.servers()?));
        let (options, servers) =
            prepare().map_err(|error| RpcError(ErrorCode::InvalidParams, format!("{error:#}")))?;
        let shows_notices = capabilities["session"]["notices"].is_object();
        // A session's file has one writer.
        self.sessions.retain(|id, _| Some(id) != wanted.session_id.as_ref());
        if self.sessions.len() == MAX_SESSIONS {
            return Err(refuse(format!("there are {MAX_SESSIONS} sessions already; close one")));
        }
        self.sessions.extend([SessionThread::open(id, options, servers, self.peer.clone(), shows_notices)?]);
        Ok(())
    }

    fn list(&self, ListSessions { cwd }: ListSessions) -> Answer {
        let workspace = cwd.map(|cwd| cwd.canonicalize().unwrap_or(cwd));
        let sessions = crate::session::list(self.host, workspace.as_deref()).flatten().take(MAX_LISTED).map(|it| {
            json!({"sessionId": it.id, "cwd": it.workspace, "title": it.name.unwrap_or(it.title), "updatedAt": it.updated})
        });
        Ok(json!({"sessions": Vec::from_iter(sessions)}))
    }

    fn session(&self, params: &Value) -> Result<&SessionThread, RpcError> {
        let found = params["sessionId"].as_str().and_then(|id| self.sessions.get(id));
        found.ok_or_else(|| RpcError(ErrorCode::InvalidParams, "`sessionId` names no open session".into()))
    }
}
