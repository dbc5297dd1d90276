//! A server on loopback that follows a script. The helpers speak Chat Completions.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n";

/// The answer to one request for a completion.
#[derive(Clone, Debug)]
pub enum Step {
    /// Sent as it is, after which the connection closes.
    Raw(String),
    /// A slow server.
    After(Duration, Box<Step>),
    /// Sent once the cell is set. See [`held`].
    Held(Arc<OnceLock<()>>, Box<Step>),
    /// Holds the connection open and says nothing.
    Hang,
    /// A stream that repeats this text until the client leaves.
    Endless(String),
    /// A stream that sends this text and then says nothing.
    Stall(String),
}

/// A step that the server holds back, and the function that releases it.
pub fn held(step: Step) -> (Step, impl FnOnce()) {
    let released = Arc::new(OnceLock::new());
    (Step::Held(Arc::clone(&released), step.into()), move || released.set(()).unwrap())
}

pub fn event(delta: Value, finish_reason: Option<&str>) -> String {
    format!(
        "data: {}\n\n",
        json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})
    )
}

pub fn stream(events: &str) -> Step {
    Step::Raw(format!("{STREAM_HEAD}{events}"))
}

/// Events framed as llama-server frames them, with a comment as OpenRouter adds.
pub fn reply(events: &str, finish_reason: &str) -> Step {
    let (start, end) =
        (event(json!({"role": "assistant", "content": null}), None), event(json!({}), Some(finish_reason)));
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 4}});
    stream(&format!(": working\n\n{start}{events}{end}data: {usage}\n\ndata: [DONE]\n\n"))
}

pub fn text_events(text: &str) -> String {
    text.split_inclusive(' ').map(|word| event(json!({ "content": word }), None)).collect()
}

/// A call whose arguments come in two fragments.
pub fn call_events(index: usize, name: &str, arguments: &str) -> String {
    let (start, end) = arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2));
    let first =
        json!({"index": index, "id": format!("id{index}"), "function": {"name": name, "arguments": start}});
    let second = json!({"index": index, "function": {"arguments": end}});
    [first, second].map(|fragment| event(json!({"tool_calls": [fragment]}), None)).concat()
}

pub fn say(text: &str) -> Step {
    reply(&text_events(text), "stop")
}

pub fn call(name: &str, arguments: Value) -> Step {
    reply(&call_events(0, name, &arguments.to_string()), "tool_calls")
}

/// One reply that gives each subagent its task.
pub fn delegate(tasks: &[(&str, &str)]) -> Step {
    let events = |(index, (agent, task)): (usize, &(&str, &str))| {
        call_events(index, "delegate", &json!({"agent": agent, "task": task}).to_string())
    };
    reply(&tasks.iter().enumerate().map(events).collect::<String>(), "tool_calls")
}

pub fn shell(command: &str) -> Step {
    call("run_command", json!({ "command": command }))
}

/// A shell command as one of the calls for [`Model::calling`].
pub fn command_call(line: &str) -> (&'static str, Value) {
    ("run_command", json!({ "command": line }))
}

/// `head` is the status, and any header lines after it.
pub fn http(head: &str, body: Value) -> Step {
    let body = body.to_string();
    let length = body.len();
    Step::Raw(format!(
        "HTTP/1.1 {head}\r\nContent-Type: application/json\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    ))
}

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: Value,
    pub at: Instant,
}

impl Request {
    pub fn said_by(&self, role: &str) -> Vec<String> {
        let messages =
            self.body["messages"].as_array().unwrap().iter().filter(|message| message["role"] == role);
        messages.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
    }

    pub fn tools(&self) -> Vec<&str> {
        self.body["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["function"]["name"].as_str())
            .collect()
    }

    fn task(&self) -> &str {
        self.body["messages"][1]["content"].as_str().unwrap_or_default()
    }
}

struct State {
    script: VecDeque<Step>,
    /// By the conversation's first request.
    by_task: Vec<(&'static str, VecDeque<Step>)>,
    requests: Vec<Request>,
    other_paths: Step,
    routes: Vec<(&'static str, Step)>,
}

pub struct Model {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Model {
    /// Past the end of its script it answers "done".
    pub fn new(script: impl IntoIterator<Item = Step>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let other_paths = http("404 Not Found", json!({}));
        let state = State {
            script: script.into_iter().collect(),
            by_task: Vec::new(),
            requests: Vec::new(),
            other_paths,
            routes: Vec::new(),
        };
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::clone(&state);
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let state = Arc::clone(&shared);
                std::thread::spawn(move || serve(connection, &state));
            }
        });
        Self { address, state }
    }

    /// A model that calls each of these tools in turn.
    pub fn calling(calls: &[(&str, Value)]) -> Self {
        Self::new(calls.iter().map(|(name, arguments)| call(name, arguments.clone())))
    }

    /// Writes the user's config: these sections, and this model as the provider.
    pub fn configure(&self, world: &super::World, mut config: Value) {
        (config["provider"], config["llamacpp"]) = ("llamacpp".into(), json!({"baseUrl": self.address}));
        world.write(".autohand/config.json", config.to_string());
    }

    /// Sets the answer to every GET.
    pub fn otherwise(self, step: Step) -> Self {
        self.state.lock().unwrap().other_paths = step;
        self
    }

    /// Sets the answer to every request for this path, which the script then never sees.
    pub fn on(self, path: &'static str, step: Step) -> Self {
        self.state.lock().unwrap().routes.push((path, step));
        self
    }

    /// Gives the conversation that starts with `task`, such as a subagent's, a script of its own.
    pub fn for_task(self, task: &'static str, script: impl IntoIterator<Item = Step>) -> Self {
        self.state.lock().unwrap().by_task.push((task, script.into_iter().collect()));
        self
    }

    pub fn requests_for(&self, task: &str) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.task().starts_with(task)).collect()
    }

    /// The requests for a completion.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// What the last request's messages of this role say.
    pub fn heard(&self, role: &str) -> Vec<String> {
        self.requests().pop().expect("the model was never asked").said_by(role)
    }
}

fn serve(connection: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let mut reader = BufReader::new(&connection);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
    let length =
        head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;

    let mut state = state.lock().unwrap();
    let route = state.routes.iter().find(|(path, _)| head.split(' ').nth(1) == Some(path));
    let step = if let Some((_, step)) = route {
        step.clone()
    } else if head.starts_with("POST") {
        let (request, state) =
            (Request { head, body: serde_json::from_slice(&body)?, at: Instant::now() }, &mut *state);
        let own = state.by_task.iter_mut().find(|(task, _)| request.task().starts_with(task));
        state.requests.push(request);
        own.map_or(&mut state.script, |(_, script)| script).pop_front().unwrap_or_else(|| say("done"))
    } else {
        state.other_paths.clone()
    };
    drop(state);
    play(&step, &connection)
}

fn play(step: &Step, mut connection: &TcpStream) -> std::io::Result<()> {
    match step {
        Step::Raw(text) => connection.write_all(text.as_bytes()),
        Step::After(delay, step) => {
            std::thread::sleep(*delay);
            play(step, connection)
        }
        Step::Held(released, step) => {
            released.wait();
            play(step, connection)
        }
        Step::Hang => connection.read(&mut [0]).map(drop),
        Step::Stall(text) => {
            connection.write_all(format!("{STREAM_HEAD}{text}").as_bytes())?;
            play(&Step::Hang, connection)
        }
        Step::Endless(text) => {
            connection.write_all(STREAM_HEAD.as_bytes())?;
            loop {
                connection.write_all(text.as_bytes())?;
            }
        }
    }
}
