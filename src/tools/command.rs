//! A shell line, from its start to its end.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use autohand_sandbox::Terminal;
use nix::sys::signal::Signal;

use super::capture::Capture;
use super::context::ToolContext;
use crate::base::stop::{Stop, Stopped, TICK};
use crate::base::text::{from_terminal, without_colours};
use crate::broker::{
    Broker, Exit, Place, Process, Program, Purpose, Reads, Request, RequestId, Spawned, Stream, Streams,
};
use crate::protocol::{Outcome, Status, ToolError};

const MAX_OUTPUT_BYTES: usize = 30_000;
/// As `timeout` reports it.
const TIMED_OUT: i32 = 124;
/// For traps to run after a signal, and for a killed tree to be gone.
pub const GRACE: Duration = Duration::from_secs(2);

const TRAP_TIME: Duration = Duration::from_millis(300);
/// A job that prints nothing for this long has answered what was typed.
const SILENCE: Duration = Duration::from_millis(500);
const MAX_ANSWER_TIME: Duration = Duration::from_secs(5);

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
        Self::exec(broker, words, Purpose::Command(line.into()), directory, place, Reads::Supervised)
    }

    /// A job in the jail whose three streams are one terminal.
    pub fn start_on_terminal(broker: &Broker, line: &str, directory: PathBuf) -> Result<Self, ToolError> {
        let terminal = || Stream::Terminal(Terminal { rows: 40, columns: 120 });
        let Spawned { id, process } = broker.spawn(Request {
            program: Program::Exec([broker.shell(), vec![line.into()]].concat()),
            directory,
            place: Place::Jail,
            streams: Streams { stdin: terminal(), stdout: terminal(), stderr: terminal() },
            about: Purpose::Command(line.into()),
            reads: Reads::Supervised,
        })?;
        let master =
            process.terminal().ok_or(io::ErrorKind::NotFound.into()).and_then(|it| it.try_clone_to_owned());
        let output =
            master.and_then(|it| Capture::of(it, MAX_OUTPUT_BYTES)).inspect_err(|_| process.kill_tree())?;
        Ok(Self { request: id, process, line: line.into(), output })
    }

    /// Returns when the job has answered and fallen silent, or has not answered in time.
    pub fn type_in(&self, text: &str, stop: &Stop) -> Result<(), ToolError> {
        let fail = |reason: &str| ToolError::Failed(reason.into());
        let terminal = self
            .process
            .terminal()
            .ok_or_else(|| fail("that job has no terminal; start it with `terminal`"))?;
        let (start, mut rest) = (Instant::now(), text.as_bytes());
        let (mut length, mut changed) = (self.output.length(), start);
        while start.elapsed() < MAX_ANSWER_TIME && (!rest.is_empty() || changed.elapsed() < SILENCE) {
            rest = &rest[rustix::io::write(terminal, rest).unwrap_or(0)..];
            if self.process.wait(TICK)?.is_some() {
                break;
            }
            stop.check()?;
            let now = self.output.length();
            if std::mem::replace(&mut length, now) != now {
                changed = Instant::now();
            }
        }
        if rest.is_empty() { Ok(()) } else { Err(fail("the job has not read all of that, or has ended")) }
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
        Self::exec(broker, words.collect(), Purpose::Command(line.into()), directory, place, Reads::Native)
    }

    pub fn exec(
        broker: &Broker,
        words: Vec<OsString>,
        about: Purpose,
        directory: PathBuf,
        place: Place,
        reads: Reads,
    ) -> Result<Self, ToolError> {
        let (output, writer) = Capture::start(MAX_OUTPUT_BYTES)?;
        let streams =
            Streams { stdin: Stream::Null, stdout: writer.try_clone()?.into(), stderr: writer.into() };
        let (program, line) = (
            Program::Exec(words),
            if let Purpose::Command(line) = &about { line.clone() } else { String::new() },
        );
        let Spawned { id, process } =
            broker.spawn(Request { program, directory, place, streams, about, reads })?;
        Ok(Self { request: id, process, line, output })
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
                "timed out after {} s and was killed; use `background` or a longer --tool-timeout",
                limit.as_secs()
            )
        };
        let status = if exit == Some(Exit::Code(0)) { Status::Ok } else { Status::Failed };
        let exit_code = Some(exit.map_or(TIMED_OUT, Exit::code));
        Ok(Outcome { exit_code, ..self.outcome(status, &exit.map_or_else(timed_out, describe)) })
    }

    /// Runs a line in the jail to its end, and adds the broker's report on it to the outcome.
    pub fn run_and_settle(
        context: ToolContext<'_>,
        line: &str,
        directory: PathBuf,
        show: &mut dyn FnMut(&str),
    ) -> Result<Outcome, ToolError> {
        let running = Self::start(context.broker, line, directory, Place::Jail)?;
        let request = running.request;
        let mut outcome = running.finish(context, None, show)?;
        outcome.add_report(context.broker.settle(request, &outcome.output));
        Ok(outcome)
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

    pub fn unread_bytes(&self) -> u64 {
        self.output.length()
    }

    /// With the output that has not been reported yet, and then `state`.
    pub fn outcome(&self, status: Status, state: &str) -> Outcome {
        let plain = if self.process.terminal().is_some() { from_terminal } else { without_colours };
        let clipped = self.output.take_clipped();
        let (uncut, output) = (clipped.uncut().map(|it| plain(&it)), plain(&clipped.into_text()));
        let separator = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
        Outcome {
            request: Some(self.request),
            uncut,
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
    // So that traps run. The shell may end before its children have run theirs.
    process.signal_group(Signal::SIGTERM as i32);
    process.wait(GRACE)?;
    std::thread::sleep(TRAP_TIME);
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
