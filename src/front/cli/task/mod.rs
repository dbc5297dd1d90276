//! `autohand TASK`: a session of one task.

mod args;
mod console;
mod input;
mod work_area_flags;

use std::io;

use anyhow::Result;

pub use self::args::TaskArgs;
use self::console::Console;
use super::exit_code::{BAD_USAGE, FAILED};
use crate::agent::Task;
use crate::base::host::Host;
use crate::base::stop::{Stop, Stopped};
use crate::broker::NoJail;
use crate::config::{Mode, Secrets};
use crate::front::output::{JsonLines, Output, OutputStream, Plain};
use crate::protocol::{Approver, Event, Nobody, Observer, Usage};
use crate::session::{Session, Settings};
use crate::toolbox::permissions::Callback;

/// Returns the exit code.
pub fn run(args: &TaskArgs, host: &Host) -> u8 {
    let stop = Stop::default();
    let mut output: Box<dyn Output> = match args.json {
        true => Box::new(JsonLines::new(&stop)),
        false => {
            let plain = Plain::new(&stop, !host.is_on("AUTOHAND_NO_BANNER"));
            Box::new(if args.work_area.takes_stdout() { plain.on_stderr() } else { plain })
        }
    };
    let mut secrets = Secrets::default();
    let (result, failure_code, usage) = match prepare(args, host, &stop, &mut secrets, output.as_mut()) {
        Ok((session, task)) => {
            let (answer, usage) = session.run_and_close(task, output.as_mut());
            (answer, FAILED, usage)
        }
        Err(error) if error.is::<NoJail>() => (Err(error), FAILED, Usage::default()),
        Err(error) => (Err(error), BAD_USAGE, Usage::default()),
    };

    let exit_code = match result.as_ref().map_err(anyhow::Error::downcast_ref) {
        Ok(_) => 0,
        Err(Some(Stopped::Signal(number))) => 128 + *number as u8,
        Err(Some(Stopped::OutOfTime(_))) => FAILED,
        Err(None) => failure_code,
    };
    let error = result.as_ref().err().map(|error| secrets.redact(&format!("{error:#}")));
    output.observe(Event::Finish { exit_code, answer: result.ok(), error, usage });
    match output.failure() {
        Some(error) => {
            OutputStream::new(io::stderr(), &stop)
                .write(&format!("autohand: cannot write to stdout: {error}\n"));
            exit_code.max(FAILED)
        }
        None => exit_code,
    }
}

/// `secrets` is filled as soon as they are known, so that an error from here can be redacted.
fn prepare(
    args: &TaskArgs,
    host: &Host,
    stop: &Stop,
    secrets: &mut Secrets,
    output: &mut dyn Observer,
) -> Result<(Session, Task)> {
    let mut settings = Settings::load(args.options(host)?, output)?;
    secrets.clone_from(&settings.secrets);
    // In the other modes the user has said that they want no questions.
    let asks =
        matches!(settings.mode(), Mode::Interactive | Mode::Auto | Mode::Plan) && !args.json && !args.stdin;
    let console = Console::if_attended(host).filter(|_| asks);
    settings.options.askers = console.as_ref().map(Console::askers).unwrap_or_default();
    let approver: Box<dyn Approver> = match (Callback::from_environment(host)?, console) {
        (Some(callback), _) => Box::new(callback),
        (None, Some(console)) => Box::new(console),
        (None, None) => Box::new(Nobody),
    };
    // Until here Ctrl-C simply ends the process, also while it waits for stdin.
    let task = input::read_task(args.task(), args.stdin, output)?;
    stop.catch_signals()?;
    Ok((Session::open(settings, approver, stop.clone(), output)?, task))
}
