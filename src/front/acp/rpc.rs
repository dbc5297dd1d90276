//! JSON-RPC 2.0 on stdio, one message a line. Nothing else writes to stdout.

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::base::stop::TICK;

/// Room for a few large images.
const MAX_MESSAGE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub enum ErrorCode {
    Parse = -32700,
    InvalidRequest = -32600,
    MethodNotFound = -32601,
    InvalidParams = -32602,
    Internal = -32603,
    AuthRequired = -32000,
}

pub struct RpcError(pub ErrorCode, pub String);

pub type Answer = Result<Value, RpcError>;

pub enum Message {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    /// An error has the result null.
    Response {
        id: Value,
        result: Value,
    },
    Malformed {
        id: Value,
        error: RpcError,
    },
}

impl Message {
    /// `None` at the end of the input.
    pub fn read(input: &mut impl BufRead) -> Option<Self> {
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() {
            line.clear();
            let length =
                input.take(MAX_MESSAGE_BYTES + 1).read_until(b'\n', &mut line).ok().filter(|it| *it > 0)?;
            if length as u64 > MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
                input.skip_until(b'\n').ok()?;
                let error = RpcError(ErrorCode::InvalidRequest, "a message may have 64 MiB".into());
                return Some(Self::Malformed { id: Value::Null, error });
            }
        }
        Some(Self::parse(crate::base::text::split_bom(&line).1))
    }

    fn parse(line: &[u8]) -> Self {
        let malformed = |id, code, text: &str| Self::Malformed { id, error: RpcError(code, text.into()) };
        let mut fields = match serde_json::from_slice(line) {
            Ok(Value::Object(fields)) => fields,
            Ok(_) => {
                return malformed(
                    Value::Null,
                    ErrorCode::InvalidRequest,
                    "a message must be one JSON object",
                );
            }
            Err(error) => {
                return malformed(Value::Null, ErrorCode::Parse, &format!("it is not JSON: {error}"));
            }
        };
        let [version, id, method, params, result, error] =
            ["jsonrpc", "id", "method", "params", "result", "error"].map(|key| fields.remove(key));
        let params = params.filter(|it| !it.is_null()).unwrap_or(json!({}));
        match (id, method) {
            (Some(Value::Array(_) | Value::Object(_) | Value::Bool(_)), _) => {
                malformed(Value::Null, ErrorCode::InvalidRequest, "`id` must be a number or a string")
            }
            (id, _) if version != Some("2.0".into()) => {
                malformed(id.unwrap_or_default(), ErrorCode::InvalidRequest, "`jsonrpc` must be \"2.0\"")
            }
            (Some(id), Some(Value::String(method))) => Self::Request { id, method, params },
            (None, Some(Value::String(method))) => Self::Notification { method, params },
            (Some(id), None) if result.is_some() || error.is_some() => {
                Self::Response { id, result: result.unwrap_or_default() }
            }
            (id, _) => {
                malformed(id.unwrap_or_default(), ErrorCode::InvalidRequest, "`method` must be a string")
            }
        }
    }
}

pub fn typed<T: DeserializeOwned>(params: Value) -> Result<T, RpcError> {
    serde_path_to_error::deserialize(params)
        .map_err(|error| RpcError(ErrorCode::InvalidParams, error.to_string()))
}

/// The editor's end. Clones share the requests that wait for a response.
#[derive(Clone, Default)]
pub struct Peer(Arc<Mutex<Pending>>);

#[derive(Default)]
struct Pending {
    last_id: u64,
    waiting: HashMap<u64, Sender<Value>>,
}

impl Peer {
    pub fn respond(&self, id: Value, answer: Answer) {
        send(match answer {
            Ok(result) => json!({"id": id, "result": result}),
            Err(RpcError(code, message)) => {
                json!({"id": id, "error": {"code": code as i32, "message": message}})
            }
        });
    }

    pub fn notify(&self, method: &str, params: Value) {
        send(json!({"method": method, "params": params}));
    }

    /// `None` if the response is no longer awaited.
    pub fn request(&self, method: &str, params: Value, is_awaited: &dyn Fn() -> bool) -> Option<Value> {
        let ((reply, response), mut pending) = (mpsc::channel(), self.lock());
        pending.last_id += 1;
        let id = pending.last_id;
        pending.waiting.insert(id, reply);
        drop(pending);
        send(json!({"id": id, "method": method, "params": params}));
        loop {
            match response.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) if is_awaited() => {}
                result => break self.lock().waiting.remove(&id).map_or(result.ok(), |_| None),
            }
        }
    }

    pub fn take_response(&self, id: &Value, result: Value) {
        let waiting = id.as_u64().and_then(|id| self.lock().waiting.remove(&id));
        waiting.map(|reply| reply.send(result));
    }

    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An editor that has left closes stdin too, which ends the server.
fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    let _ = io::stdout().lock().write_all(format!("{message}\n").as_bytes());
}
