//! Something to run, and the handle on it once it has started.

use std::path::PathBuf;
use std::sync::Arc;

use autohand_sandbox::{Command, Process, Program, Reads, Streams};

use super::environment::Variables;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Jail,
    Outside,
}

pub struct Request {
    pub program: Program,
    pub directory: PathBuf,
    pub place: Place,
    pub streams: Streams,
    pub about: Purpose,
    /// The broker supervises native reads too while anything is masked.
    pub reads: Reads,
}

/// What a request is for, as it is logged and explained.
#[derive(Clone, Debug)]
pub enum Purpose {
    Command(String),
    Read(PathBuf),
    Write(PathBuf),
}

impl Request {
    pub(super) fn into_command(self, env: &Variables) -> Command {
        let mut env = env.clone();
        env.insert("PWD".into(), self.directory.clone().into());
        Command {
            program: self.program,
            directory: self.directory,
            env,
            streams: self.streams,
            reads: self.reads,
        }
    }
}

/// Tells a request from the broker's others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub(super) u64);

#[derive(Clone)]
pub struct Spawned {
    pub id: RequestId,
    pub process: Arc<Process>,
}
