//! Runs the agent in a throwaway project, against a scripted model.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::model::{Model, Step};
use super::{Ran, World, backends, each_case};

pub const KEY: &str = "sk-decoy-5f0c1e7a9b3d";
pub const JAILED: &[&str] = &["--bypass-permissions"];
/// The control: whatever the jail is said to stop must succeed with these.
pub const UNJAILED: &[&str] = &["--bypass-permissions", "--no-sandbox"];

pub struct Project {
    pub home: PathBuf,
    pub root: PathBuf,
    pub backend: &'static str,
    settings: Value,
    pub world: World,
}

#[track_caller]
pub fn on_every_backend(test: impl Fn(Project)) {
    for backend in each_case(backends()) {
        test(Project { backend, ..Project::new() });
    }
}

impl Project {
    pub fn new() -> Self {
        let world = World::new();
        world.write(".autohand/config.json", "");
        Self {
            home: world.home.clone(),
            root: world.project.clone(),
            backend: "auto",
            settings: json!({}),
            world,
        }
    }

    /// Adds sections to the config file.
    pub fn with(mut self, settings: Value) -> Self {
        self.settings.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        self
    }

    /// A secret in the home folder, which holds `SECRET`.
    pub fn decoy(&self) -> PathBuf {
        self.home.join(".ssh/id_ed25519")
    }

    pub fn config_file(&self) -> PathBuf {
        self.home.join(".autohand/config.json")
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        self.world.write(&format!("project/{name}"), contents)
    }

    pub fn has(&self, name: &str) -> bool {
        self.root.join(name).exists()
    }

    pub fn configure(&self, model: &Model) {
        let mut config = json!({
            "provider": "openai",
            "openai": {"baseUrl": model.address, "api": "openai", "apiKey": KEY, "contextWindow": 100_000_000},
            "network": {"retryDelay": 10},
        });
        config.as_object_mut().unwrap().extend(self.settings.as_object().unwrap().clone());
        fs::write(self.config_file(), config.to_string()).unwrap();
    }

    /// A subcommand, with the config file as it is.
    pub fn autohand(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.world.autohand().args(arguments))
    }

    pub fn without_task(&self, model: &Model) -> Command {
        self.configure(model);
        let mut command = self.world.autohand();
        command.args(["--sandbox-backend", self.backend]).process_group(0);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, model: &Model, flags: &[&str]) -> Command {
        let mut command = self.without_task(model);
        command.arg("do the task").args(flags);
        command
    }

    pub fn run(&self, model: &Model, flags: &[&str]) -> Ran {
        Ran::of(&mut self.command(model, flags))
    }

    /// What the model is told about each of its calls, in a run that must succeed.
    pub fn results(&self, flags: &[&str], script: impl IntoIterator<Item = Step>) -> Vec<String> {
        let model = Model::new(script);
        let run = self.run(&model, flags);
        assert_eq!(run.code, 0, "{}", run.stderr);
        model.heard("tool")
    }
}

pub fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

/// The events of this type in the output of `--json`.
pub fn events(run: &Ran, kind: &str) -> Vec<Value> {
    let all = run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|event| event["type"] == kind).collect()
}

/// What providers demand: each call is followed by its result, and each result follows its call.
#[track_caller]
pub fn assert_paired(request: &super::model::Request) {
    let mut open: Vec<Value> = Vec::new();
    for message in request.body["messages"].as_array().unwrap() {
        if message["role"] == "tool" {
            assert_eq!(open.remove(0), message["tool_call_id"]);
        } else {
            assert!(open.is_empty(), "{:#}", request.body["messages"]);
            open.extend(
                message["tool_calls"].as_array().into_iter().flatten().map(|call| call["id"].clone()),
            );
        }
    }
    assert!(open.is_empty(), "{:#}", request.body["messages"]);
}
