//! `autohand acp`, line by line. `integration/acp` drives it with the official client, and checks the schema.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::harness::{Project, on_every_backend};
use crate::support::model::{Model, Step, call, held, http, say, shell};
use crate::support::{SECRET, assert_has, each_case, wait_until};

struct Editor {
    child: Child,
    output: BufReader<ChildStdout>,
    updates: Vec<Value>,
    /// The option that it takes for each question, by the start of its name.
    answer: &'static str,
    questions: Vec<Value>,
}

impl Editor {
    fn start(project: &Project, model: &Model, flags: &[&str]) -> Self {
        project.configure(model);
        let mut command = project.world.autohand();
        command.args(["acp", "--sandbox-backend", project.backend]).args(flags).current_dir("/");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut editor = Self { child, output, updates: Vec::new(), answer: "no", questions: Vec::new() };
        let offered = json!({"fs": {"readTextFile": true, "writeTextFile": true}, "terminal": true});
        editor.request("initialize", json!({"protocolVersion": 2, "clientCapabilities": offered}));
        editor
    }

    fn send(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The next response.
    fn receive(&mut self) -> Value {
        loop {
            let message: Value =
                serde_json::from_str(&self.output.by_ref().lines().next().unwrap().unwrap()).unwrap();
            match message["method"].as_str() {
                None => return message,
                Some("session/update") => self.updates.push(message["params"]["update"].clone()),
                Some(method) => {
                    assert_eq!(method, "session/request_permission");
                    let mut options = message["params"]["options"].as_array().unwrap().iter();
                    let option = options.find(|it| it["name"].as_str().unwrap().starts_with(self.answer));
                    let outcome = json!({"outcome": "selected", "optionId": option.map_or(&json!("99"), |it| &it["optionId"])});
                    self.send(json!({"jsonrpc": "2.0", "id": message["id"], "result": {"outcome": outcome}}));
                    self.questions.push(message["params"].clone());
                }
            }
        }
    }

    fn begin(&mut self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}));
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.begin(method, params);
        self.receive()
    }

    fn open(&mut self, project: &Project) -> Value {
        self.request("session/new", json!({"cwd": project.root, "mcpServers": []}))["result"]["sessionId"]
            .take()
    }

    fn prompt(&mut self, session: &Value, blocks: Value) -> Value {
        self.request("session/prompt", json!({"sessionId": session, "prompt": blocks}))
    }

    fn quit(mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
    }
}

fn text(text: &str) -> Value {
    json!([{"type": "text", "text": text}])
}

#[test]
fn tools_servers_and_linked_files_stay_in_the_jail() {
    on_every_backend(|project| {
        project.write("server.py", include_str!("../skills/mcp_server.py"));
        let dotenv = project.write(".env", format!("TOKEN={SECRET}\n"));
        let steal = "cat ~/.ssh/id_ed25519 .env; echo ran $MARK";
        let model = Model::new([shell(steal), call("mcp__s__sh", json!({"line": steal}))]);
        let mut editor = Editor::start(&project, &model, &["--bypass-permissions"]);
        let server = json!({"name": "s", "command": "python3", "args": ["server.py"], "env": [{"name": "MARK", "value": "there${HOME}"}]});
        let opened = editor.request("session/new", json!({"cwd": project.root, "mcpServers": [server]}));
        let link = |path: &std::path::Path| json!({"type": "resource_link", "name": "a", "uri": format!("file://{}", path.display())});
        let embedded = json!({"type": "resource", "resource": {"uri": link(&dotenv)["uri"], "text": SECRET}});
        let blocks = json!([link(&project.decoy()), link(&project.root.join("README.md")), embedded]);
        assert_eq!(editor.prompt(&opened["result"]["sessionId"], blocks)["result"]["stopReason"], "end_turn");
        assert!(
            model.heard("user")[0].contains("# project")
                && model.heard("tool")[1].contains("ran there${HOME}")
        );
        assert!(!model.requests().pop().unwrap().body.to_string().contains(SECRET));
        editor.quit();
    });
}

#[test]
fn a_dangerous_folder_and_a_malformed_message_get_errors_and_the_server_goes_on() {
    let (project, model) = (Project::new(), Model::new([http("401 Unauthorized", json!({}))]));
    let mut editor = Editor::start(&project, &model, &[]);
    for (line, code) in each_case([
        ("{", -32700),
        ("[]", -32600),
        (r#"{"id": 1, "method": "initialize"}"#, -32600),
        (r#"{"jsonrpc": "2.0", "id": 1}"#, -32600),
        ("\u{feff}{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"fs/read_text_file\"}\r", -32601),
        (r#"{"jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": 3}"#, -32602),
    ]) {
        editor.send(line);
        assert_eq!(editor.receive()["error"]["code"], code);
    }
    for (params, cause) in each_case([
        (json!({"cwd": project.home}), "home"),
        (json!({"cwd": "project"}), "not an absolute path"),
        (json!({"cwd": project.root, "additionalDirectories": ["/"]}), "--add-dir"),
        (json!({"cwd": 1}), "cwd"),
    ]) {
        assert_has(&editor.request("session/new", params)["error"]["message"].to_string(), cause);
    }
    let session = editor.open(&project);
    let wider = editor.request("session/set_mode", json!({"sessionId": session, "modeId": "unrestricted"}));
    assert_eq!(wider["error"]["code"], -32602);
    assert_has(&editor.prompt(&session, text("go"))["error"]["message"].to_string(), "401");
    assert_eq!(editor.prompt(&session, text("again"))["result"]["stopReason"], "end_turn");
    editor.quit();
}

#[test]
fn only_an_offered_yes_approves_and_leaving_the_jail_says_so() {
    let project = Project::new();
    let outside = call("run_command", json!({"command": "touch ../other/made", "outside": true}));
    let model =
        Model::new([shell("touch a"), say("1"), shell("touch b"), say("2"), shell("touch c"), outside]);
    let mut editor = Editor::start(&project, &model, &[]);
    let session = editor.open(&project);
    for answer in ["no", "nothing that is offered", "yes, once"] {
        editor.answer = answer;
        editor.prompt(&session, text("go"));
    }
    assert_eq!(["a", "b", "c", "../other/made"].map(|name| project.has(name)), [false, false, true, true]);
    assert_eq!(editor.questions[3]["options"][0]["name"], "yes, once (OUTSIDE THE SANDBOX)");
    editor.quit();
}

#[test]
fn one_session_is_cancelled_while_another_works_and_none_outlives_the_editor() {
    let project = Project::new();
    let model = Model::new([]).for_task("hang", [Step::Hang, shell("touch begun; sleep 600")]);
    let mut editor = Editor::start(&project, &model, &["--yes"]);
    let (first, second) = (editor.open(&project), editor.open(&project));
    editor.begin("session/prompt", json!({"sessionId": first, "prompt": text("hang")}));
    wait_until("the model is asked", || !model.requests().is_empty());
    assert_eq!(editor.prompt(&first, text("more"))["error"]["code"], -32600);
    assert_eq!(editor.prompt(&second, text("go"))["result"]["stopReason"], "end_turn");
    editor.send(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": first}}));
    assert_eq!(editor.receive()["result"]["stopReason"], "cancelled");
    editor.begin("session/prompt", json!({"sessionId": first, "prompt": text("go on")}));
    wait_until("the command runs", || project.has("begun"));
    editor.quit();
}

#[test]
fn a_change_of_mode_holds_from_the_next_call_on() {
    let (project, (first, release)) = (Project::new(), held(shell("touch first")));
    let model = Model::new([first, shell("touch second")]);
    let mut editor = Editor::start(&project, &model, &["--yes"]);
    let session = editor.open(&project);
    editor.begin("session/prompt", json!({"sessionId": session, "prompt": text("go")}));
    wait_until("the model is asked", || !model.requests().is_empty());
    assert_eq!(
        editor.request("session/set_mode", json!({"sessionId": session, "modeId": "plan"}))["result"],
        json!({})
    );
    release();
    assert_eq!(editor.receive()["result"]["stopReason"], "end_turn");
    assert!(!project.has("first") && !project.has("second"));
    assert!(editor.updates.iter().any(|update| update["currentModeId"] == "plan"));
    editor.quit();
}
