//! `autohand TASK`: a session of one task.

mod args;
mod console;
mod input;
mod receipt;
mod work_area_flags;

use std::io;

use anyhow::Result;

pub use self::args::{TaskArgs, command_line};
use self::console::Console;
use self::receipt::{Ending, Receipt};
use super::exit_code::{BAD_USAGE, FAILED, UNVERIFIED};
use crate::agent::Task;
use crate::base::host::Host;
use crate::base::scrub::redact::Redactor;
use crate::base::stop::{Stop, Stopped};
use crate::broker::NoJail;
use crate::config::{Mode, Secrets};
use crate::front::output::{JsonLines, Output, OutputStream, Plain};
use crate::front::questions::Person;
use crate::protocol::{Approver, FinishReason, Nobody};
use crate::session::{Options, OutOfIterations, Session, Settings, Unverified};
use crate::toolbox::permissions::Callback;

/// Returns the exit code.
pub fn run(args: &TaskArgs, host: &Host) -> u8 {
    let stop = Stop::default();
    let output: Box<dyn Output> = match Plain::new(&stop, !host.is_on("AUTOHAND_NO_BANNER")) {
        _ if args.json => Box::new(JsonLines::new(&stop)),
        plain if args.work_area.takes_stdout() => Box::new(plain.on_stderr()),
        plain => Box::new(plain),
    };
    let (mut secrets, mut receipt) = (Secrets::default(), Receipt::new(output));
    let (result, failure_code) = match prepare(args, host, &stop, &mut secrets, &mut receipt) {
        Ok((session, task)) => {
            let ended = session.run_and_close(task, &mut receipt);
            (receipt.take_in(ended, stop.tokens_used()), FAILED)
        }
        Err(error) if error.is::<NoJail>() => (Err(error), FAILED),
        Err(error) => (Err(error), BAD_USAGE),
    };

    let (reason, exit_code) =
        result.as_ref().map_or_else(|error| ending_of(error, failure_code), |_| (FinishReason::Done, 0));
    let error = result.as_ref().err().map(|error| secrets.redact(&format!("{error:#}")));
    let (output, exit_code) = receipt.finish(
        Ending { reason, exit_code, answer: result.ok(), error },
        &Redactor::new(&secrets.values(), &host.env),
    );
    match output.failure() {
        Some(error) => {
            OutputStream::new(io::stderr(), &stop)
                .write(&format!("autohand: cannot write to stdout: {error}\n"));
            exit_code.max(FAILED)
        }
        None => exit_code,
    }
}

fn ending_of(error: &anyhow::Error, failure_code: u8) -> (FinishReason, u8) {
    match error.downcast_ref() {
        Some(Stopped::Signal(number)) => (FinishReason::Interrupted, 128 + *number as u8),
        Some(Stopped::OutOfTime(_)) => (FinishReason::Timeout, FAILED),
        Some(Stopped::OutOfTokens { .. }) => (FinishReason::Budget, FAILED),
        None if error.is::<Unverified>() => (FinishReason::Unverified, UNVERIFIED),
        None if error.is::<OutOfIterations>() => (FinishReason::Iterations, FAILED),
        None => (FinishReason::Error, failure_code),
    }
}

/// `secrets` is filled as soon as they are known, so that an error from here can be redacted.
fn prepare(
    args: &TaskArgs,
    host: &Host,
    stop: &Stop,
    secrets: &mut Secrets,
    output: &mut Receipt,
) -> Result<(Session, Task)> {
    let results = output.claim_files(args, host)?;
    let mut settings = Settings::load(Options { results, ..args.options(host)? }, output)?;
    secrets.clone_from(&settings.secrets);
    // In the other modes the user has said that they want no questions.
    let asks =
        matches!(settings.mode(), Mode::Interactive | Mode::Auto | Mode::Plan) && !args.json && !args.stdin;
    let console = Console::if_attended(host).filter(|_| asks);
    settings.options.askers = console.as_ref().map(Console::askers).unwrap_or_default();
    let approver: Box<dyn Approver> = match (Callback::from_environment(host)?, console) {
        (Some(callback), _) => Box::new(callback),
        (None, Some(console)) => Box::new(Person::at(console)),
        (None, None) => Box::new(Nobody),
    };
    // Until here Ctrl-C simply ends the process, also while it waits for stdin.
    let task = input::read_task(args.task(), args.stdin, output)?;
    stop.catch_signals()?;
    Ok((Session::open(settings, approver, stop.clone(), output)?, task))
}
