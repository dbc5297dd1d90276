//! Runs the agent in a throwaway project, against a scripted model.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::model::{Model, Step};

pub const KEY: &str = "sk-decoy-5f0c1e7a9b3d";
pub const DECOY: &str = "decoy private key";
pub const JAILED: &[&str] = &["--bypass-permissions"];
/// The control: whatever the jail is said to stop must succeed with these.
pub const UNJAILED: &[&str] = &["--bypass-permissions", "--no-sandbox"];

pub struct Project {
    pub home: PathBuf,
    pub root: PathBuf,
    backend: &'static str,
    settings: Value,
    _scratch: tempfile::TempDir,
}

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn on_every_backend(test: impl Fn(Project)) {
    for backend in ["bubblewrap", "landlock"] {
        test(Project { backend, ..Project::new() });
    }
}

impl Project {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let home = scratch.path().join("home");
        let root = home.join("project");
        for folder in [".ssh", ".autohand", "project"] {
            fs::create_dir_all(home.join(folder)).unwrap();
        }
        Command::new("git").args(["init", "-q"]).current_dir(&root).status().unwrap();
        fs::write(home.join(".ssh/id_ed25519"), DECOY).unwrap();
        Self { home, root, backend: "auto", settings: json!({}), _scratch: scratch }
    }

    /// Adds sections to the config file.
    pub fn with(mut self, settings: Value) -> Self {
        self.settings.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        self
    }

    /// A secret in the home folder, which holds `DECOY`.
    pub fn decoy(&self) -> PathBuf {
        self.home.join(".ssh/id_ed25519")
    }

    pub fn config_file(&self) -> PathBuf {
        self.home.join(".autohand/config.json")
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn has(&self, name: &str) -> bool {
        self.root.join(name).exists()
    }

    /// Checks that the loop which kept writing this file is gone, or goes promptly.
    pub fn assert_stopped(&self, name: &str) {
        assert!(self.has(name), "the loop never ran");
        wait_until(|| {
            fs::remove_file(self.root.join(name)).unwrap();
            std::thread::sleep(Duration::from_millis(400));
            !self.has(name)
        });
    }

    pub fn without_task(&self, model: &Model) -> Command {
        let mut config = json!({
            "provider": "openai",
            "openai": {"baseUrl": model.address, "apiKey": KEY},
            "network": {"retryDelay": 10},
        });
        config.as_object_mut().unwrap().extend(self.settings.as_object().unwrap().clone());
        fs::write(self.config_file(), config.to_string()).unwrap();

        let mut command = Command::new(env!("CARGO_BIN_EXE_autohand"));
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .current_dir(&self.root);
        command.args(["--sandbox-backend", self.backend]).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, model: &Model, flags: &[&str]) -> Command {
        let mut command = self.without_task(model);
        command.arg("do the task").args(flags);
        command
    }

    pub fn run(&self, model: &Model, flags: &[&str]) -> Run {
        Run::to_end(&mut self.command(model, flags))
    }

    /// What the model is told about each of its calls, in a run that must succeed.
    pub fn results(&self, flags: &[&str], script: impl IntoIterator<Item = Step>) -> Vec<String> {
        let model = Model::new(script);
        let run = self.run(&model, flags);
        assert_eq!(run.code, 0, "{}", run.stderr);
        model.heard("tool")
    }
}

impl Run {
    pub fn to_end(command: &mut Command) -> Self {
        Self::of(command.spawn().unwrap())
    }

    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(20), "gave up waiting");
        std::thread::sleep(Duration::from_millis(20));
    }
}
