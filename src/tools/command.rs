//! A shell line, from its start to its end.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::capture::Capture;
use super::context::ToolContext;
use crate::base::stop::{Stop, Stopped, TICK};
use crate::broker::{
    Broker, Exit, Place, Process, Program, Purpose, Reads, Request, RequestId, Spawned, Stream, Streams,
};
use crate::protocol::{Outcome, Status, ToolError};

const MAX_OUTPUT_BYTES: usize = 30_000;
/// As `timeout` reports it.
const TIMED_OUT: i32 = 124;
/// For traps to run after a signal, and for a killed tree to be gone.
pub const GRACE: Duration = Duration::from_secs(2);

pub struct RunningCommand {
    pub request: RequestId,
    pub process: Arc<Process>,
    pub line: String,
    /// Stdout and stderr share one pipe, which keeps them in order.
    output: Capture,
}

impl RunningCommand {
    pub fn start(broker: &Broker, line: &str, directory: PathBuf, place: Place) -> Result<Self, ToolError> {
        Self::start_with(broker, &[], line, directory, place)
    }

    /// A job may still run when the user creates a secret file, so its reads are supervised.
    pub fn start_job(
        broker: &Broker,
        line: &str,
        directory: PathBuf,
        place: Place,
    ) -> Result<Self, ToolError> {
        let words = [broker.shell(), vec![line.into()]].concat();
        Self::exec(broker, words, line, directory, place, Reads::Supervised)
    }

    /// The shell finds `variables` in its environment, so they are never read as code.
    pub fn start_with(
        broker: &Broker,
        variables: &[(&str, &str)],
        line: &str,
        directory: PathBuf,
        place: Place,
    ) -> Result<Self, ToolError> {
        let setter = variables.first().map(|_| "/usr/bin/env".into());
        let variables = variables.iter().map(|(name, value)| format!("{name}={value}").into());
        let words = setter.into_iter().chain(variables).chain(broker.shell()).chain([line.into()]);
        Self::exec(broker, words.collect(), line, directory, place, Reads::Native)
    }

    /// `line` describes the command in the log.
    pub fn exec(
        broker: &Broker,
        words: Vec<OsString>,
        line: &str,
        directory: PathBuf,
        place: Place,
        reads: Reads,
    ) -> Result<Self, ToolError> {
        let (output, writer) = Capture::start(MAX_OUTPUT_BYTES)?;
        let streams =
            Streams { stdin: Stream::Null, stdout: writer.try_clone()?.into(), stderr: writer.into() };
        let program = Program::Exec(words);
        let Spawned { id, process } = broker.spawn(Request {
            program,
            directory,
            place,
            streams,
            about: Purpose::Command(line.into()),
            reads,
        })?;
        Ok(Self { request: id, process, line: line.into(), output })
    }

    /// The model can shorten the user's limit, but not lengthen it. `show` gets lines as they come.
    pub fn finish(
        self,
        context: ToolContext<'_>,
        timeout: Option<Duration>,
        show: &mut dyn FnMut(&str),
    ) -> Result<Outcome, ToolError> {
        let limit = timeout.unwrap_or(Duration::MAX).min(context.time_limit);
        let exit = match wait(&self.process, context.stop, limit, &mut || show(&self.output.peek_lines())) {
            Ok(exit) => exit,
            Err(problem) => return self.abandon(problem),
        };
        let timed_out = || {
            format!(
                "timed out after {} s and was killed; use `background` for what takes longer",
                limit.as_secs()
            )
        };
        let status = if exit == Some(Exit::Code(0)) { Status::Ok } else { Status::Failed };
        let exit_code = Some(exit.map_or(TIMED_OUT, Exit::code));
        Ok(Outcome { exit_code, ..self.outcome(status, &exit.map_or_else(timed_out, describe)) })
    }

    /// Kills the command after an error, and keeps what it had printed.
    fn abandon(self, problem: ToolError) -> Result<Outcome, ToolError> {
        if let ToolError::Fatal(error) = &problem
            && let Some(Stopped::Signal(signal)) = error.downcast_ref()
        {
            self.process.signal_group(*signal);
            _ = self.process.wait(GRACE);
        }
        self.process.kill_tree();
        let ToolError::Fatal(error) = problem else { return Err(problem) };
        let outcome = self.outcome(Status::Failed, &format!("stopped: {error:#}"));
        Ok(Outcome { ending: Some(error), ..outcome })
    }

    /// With the output that has not been reported yet, and then `state`.
    pub fn outcome(&self, status: Status, state: &str) -> Outcome {
        let output = self.output.take();
        let separator = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
        Outcome {
            request: Some(self.request),
            ..Outcome::new(status, format!("{output}{separator}[{state}]"))
        }
    }
}

/// `None` means that the time ran out, and that the process and all it started were killed.
pub fn wait(
    process: &Process,
    stop: &Stop,
    limit: Duration,
    meanwhile: &mut dyn FnMut(),
) -> Result<Option<Exit>, ToolError> {
    let start = Instant::now();
    while start.elapsed() < limit {
        let exit = process.wait(TICK)?;
        meanwhile();
        if exit.is_some() {
            return Ok(exit);
        }
        stop.check()?;
    }
    process.kill_tree();
    process.wait(GRACE)?;
    Ok(None)
}

pub fn describe(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exit status {code}"),
        Exit::Signal(number) => match Signal::try_from(number) {
            Ok(signal) => format!("killed by {signal}"),
            Err(_) => format!("killed by signal {number}"),
        },
    }
}
