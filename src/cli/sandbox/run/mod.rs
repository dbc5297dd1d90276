//! `autohand sandbox run`: a wrapper that a command should not be able to tell from no wrapper.

mod relay;
mod terminal;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use self::relay::Relays;
use self::terminal::UserTerminal;
use crate::broker::{Broker, Exit, Place, Process, Program, Request, Setup};
use crate::cli::tell;

pub fn run(setup: Setup, command: Vec<OsString>) -> Result<u8> {
    let directory = setup.workspace.cwd.clone();
    let broker = Broker::start(setup)?;
    broker.take_notices().iter().for_each(|notice| tell(notice));
    let signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH])?;

    let terminal = UserTerminal::find();
    let (streams, relays) = Relays::start(terminal.as_ref().map(UserTerminal::counterpart))?;
    let mentions = command.join(" ".as_ref()).to_string_lossy().into_owned();
    let request =
        Request { program: Program::Exec(command), directory, place: Place::Jail, streams, mentions };
    let process = Arc::new(broker.spawn(request)?);
    let connected = terminal.zip(process.terminal()).map(|(own, master)| own.connect(master)).transpose()?;
    let target = Arc::clone(&process);
    std::thread::spawn(move || pass_on(signals, &target));

    let exit = process.wait(Duration::MAX);
    // Once every process is gone, the streams end and the relays with them.
    let notices = broker.close();
    drop(connected);
    let lost_output = relays.finish().err();
    notices.iter().for_each(|notice| tell(notice));

    let status = match exit {
        Ok(Some(exit)) => exit.code(),
        Ok(None) | Err(_) => {
            tell("the jail ended before the command did");
            Exit::Signal(signal_hook::consts::SIGKILL).code()
        }
    };
    if let Some(error) = lost_output {
        tell(&format!("cannot write the command's output: {error}"));
        return Ok(status.max(1) as u8);
    }
    Ok(status as u8)
}

fn pass_on(mut signals: Signals, process: &Process) {
    for signal in signals.forever() {
        match signal {
            SIGWINCH => process.terminal().into_iter().for_each(terminal::copy_size_to),
            SIGUSR1 | SIGUSR2 => process.signal(signal),
            // Terminals and CI runners aim these at a whole process group.
            _ => process.signal_group(signal),
        }
    }
}
