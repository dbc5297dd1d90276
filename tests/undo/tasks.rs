//! Runs tasks that are one shell script, and looks at what they leave.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::harness::{Project, finish};
use crate::support::model::{Model, Step, held, say, shell};
use crate::support::{Ran, on_macos, send_signal, wait_until};

/// Each path's type and mode, with its contents or its target.
pub type State = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub fn state(folder: &Path) -> State {
    let (mut state, mut pending) = (State::new(), vec![folder.to_path_buf()]);
    while let Some(path) = pending.pop() {
        let metadata = path.symlink_metadata().unwrap();
        let mut contents = Vec::new();
        if metadata.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if metadata.is_symlink() {
            contents = path.read_link().unwrap().into_os_string().into_vec();
        } else if metadata.is_file() {
            contents = fs::read(&path).unwrap();
        }
        state.insert(path.strip_prefix(folder).unwrap().into(), (metadata.mode(), contents));
    }
    state
}

/// Objects that a task has added to the repository may stay.
#[track_caller]
pub fn assert_back(folder: &Path, wanted: &State) {
    let mut found = state(folder);
    found.retain(|path, _| wanted.contains_key(path) || !path.starts_with(".git/objects"));
    assert_same(&found, wanted);
}

#[track_caller]
pub fn assert_same(found: &State, wanted: &State) {
    let differing = found.keys().chain(wanted.keys()).filter(|path| found.get(*path) != wanted.get(*path));
    let mode = |state: &State, path| {
        state.get(path).map(|(mode, contents)| format!("{mode:o}, {} bytes", contents.len()))
    };
    let differing: BTreeMap<_, _> =
        differing.map(|path| (path, (mode(found, path), mode(wanted, path)))).collect();
    assert!(differing.is_empty(), "(found, wanted): {differing:?}");
}

/// As Ctrl-C does.
pub fn interrupt(task: Child) -> Ran {
    send_signal(&task, Signal::SIGINT);
    finish(task)
}

impl Project {
    /// Runs `script` on the host, as the user.
    #[track_caller]
    pub fn user(&self, script: &str) -> String {
        self.world.host(&format!("set -e; {script}")).succeeded().stdout
    }

    #[track_caller]
    pub fn task(&self, script: &str) -> Ran {
        self.task_with(&["--yes"], script)
    }

    /// The script must get to its end.
    #[track_caller]
    pub fn task_with(&self, flags: &[&str], script: &str) -> Ran {
        let model = Model::new([shell(&format!("set -e; {script}\necho reached-$((1+1))"))]);
        let ran = self.run(&model, flags).succeeded();
        assert!(model.heard("tool")[0].contains("reached-2"), "{:?}\n{ran:?}", model.heard("tool"));
        ran
    }

    /// Returns once the script has run, with the task waiting for the model.
    pub fn unfinished_task(&self, flags: &[&str], script: &str) -> Child {
        let model = Model::new([shell(script), Step::Hang]);
        let mut child = self.command(&model, flags).spawn().unwrap();
        wait_until("the script has run", || {
            model.requests().len() == 2 || child.try_wait().unwrap().is_some()
        });
        assert!(child.try_wait().unwrap().is_none(), "{:?}", finish(child));
        child
    }

    /// The user's script runs after the task's, while the task waits for the model.
    pub fn side_by_side(&self, flags: &[&str], tasks: &str, users: &str) {
        self.by_turns(flags, &[(tasks, users)]);
    }

    /// One task, in which each script of the task's is followed by one of the user's.
    pub fn by_turns(&self, flags: &[&str], turns: &[(&str, &str)]) {
        let later = turns.iter().skip(1).map(|(tasks, _)| shell(tasks)).chain([say("done")]);
        let (steps, releases): (Vec<_>, Vec<_>) = later.map(held).unzip();
        let model = Model::new([shell(turns[0].0)].into_iter().chain(steps));
        let task = self.command(&model, flags).spawn().unwrap();
        for (turn, ((_, users), release)) in turns.iter().zip(releases).enumerate() {
            wait_until("the task waits", || model.requests().len() == turn + 2);
            // Older kernels give two writes in one tick the same time.
            self.world.let_file_times_advance(Duration::from_millis(10));
            self.user(users);
            release();
        }
        finish(task).succeeded();
    }

    /// A checkpoint trusts a file's timestamps only once they are 20 ms old.
    pub fn let_files_settle(&self) {
        self.world.let_file_times_advance(Duration::from_millis(100));
    }

    pub fn killed_task(&self, flags: &[&str], script: &str) {
        let mut child = self.unfinished_task(flags, script);
        child.kill().unwrap();
        child.wait().unwrap();
    }

    pub fn enter(&self, line: &str) -> Ran {
        Ran::of(self.world.autohand().args(line.split(' ')))
    }

    #[track_caller]
    pub fn undo(&self) -> String {
        // Seatbelt keeps no ledger.
        self.enter(if on_macos() { "undo --yes" } else { "undo" }).succeeded().stdout
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap_or_else(|error| format!("{name}: {error}"))
    }

    /// The folder that holds this project's checkpoints.
    pub fn checkpoints(&self) -> PathBuf {
        self.home.join(".autohand/checkpoints").join(autohand::base::digest::of_path(&self.root))
    }

    #[track_caller]
    pub fn apply(&self, patch: impl AsRef<[u8]>) {
        self.world.write("changes.patch", patch);
        self.user("git apply --whitespace=nowarn ~/changes.patch");
    }
}
