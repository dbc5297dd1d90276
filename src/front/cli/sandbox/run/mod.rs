//! `autohand sandbox run`: a wrapper that passes on streams, signals and the exit status.

mod host_prompt;
mod relay;
mod terminal;

use std::ffi::OsString;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use self::host_prompt::HostPrompt;
use self::relay::Relays;
use self::terminal::Connected;
use crate::broker::{
    Broker, Exit, JailSpec, Owner, Place, Process, Program, Purpose, Reads, Request, Spawned,
};
use crate::front::cli::stdio::tell;

const SERVER_INTERVAL: Duration = Duration::from_millis(750);

pub fn run(spec: JailSpec, command: Vec<OsString>) -> Result<u8> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let line = shlex::try_join(words.iter().map(AsRef::as_ref))?;
    wrap(spec, command, line)
}

/// `line` is what the log calls it.
pub fn wrap(spec: JailSpec, command: Vec<OsString>, line: String) -> Result<u8> {
    let directory = spec.workspace().cwd.clone();
    let host_prompt = HostPrompt::default();
    // An agent draws the whole screen, and would take an answer for a prompt. Its denials are told at the end.
    let is_agent = matches!(spec.owner(), Owner::Agent(_));
    let broker =
        Broker::start_asking(spec, if is_agent { Default::default() } else { host_prompt.askers() })?;
    // No flag widens a skill's jail.
    let masked = broker.masks_notice().filter(|_| broker.spec().owner().is_users());
    broker.take_notices().iter().chain(&masked).for_each(|notice| tell(notice));
    let hang_up = Some(SIGHUP).filter(|_| !autohand_sandbox::is_hang_up_ignored());
    let signals =
        Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH].into_iter().chain(hang_up))?;
    let was_interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGINT, Arc::clone(&was_interrupted))?;

    let terminal = terminal::counterpart();
    // A person at a terminal may start a server, and create its `.env` afterwards.
    let reads = if terminal.is_some() { Reads::Supervised } else { Reads::Native };
    let (streams, relays) = Relays::start(terminal)?;
    let about = Purpose::Command(line);
    let request =
        Request { program: Program::Exec(command), directory, place: Place::Jail, streams, about, reads };
    let Spawned { id, process } = broker.spawn(request)?;
    let connected = process.terminal().map(Connected::to).transpose()?;
    connected.iter().for_each(|connected| host_prompt.ask_on(connected.console()));
    let target = Arc::clone(&process);
    std::thread::spawn(move || pass_on(signals, &target));

    let exit = if is_agent { process.wait(Duration::MAX) } else { wait_and_name_servers(&process, &broker) };
    // Once every process is gone, the streams end and the relays with them.
    let notices = broker.close_after(Some(id));
    let has_swallowed_ctrl_c = connected.is_some_and(|connected| connected.has_swallowed_ctrl_c());
    let lost_output = relays.finish().err();
    notices.iter().for_each(|notice| tell(notice));
    host_prompt.save(broker.spec());

    // A shell stops its script only if it got the Ctrl-C too, and the command died of it.
    if matches!(exit, Ok(Some(Exit::Signal(SIGINT))))
        && (has_swallowed_ctrl_c || was_interrupted.load(Ordering::SeqCst))
    {
        if has_swallowed_ctrl_c {
            rustix::process::kill_current_process_group(rustix::process::Signal::INT)?;
        }
        signal_hook::low_level::emulate_default_handler(SIGINT)?;
    }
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

/// Tells of each server that the user cannot reach, unless it is as brief as a test's.
fn wait_and_name_servers(
    process: &Process,
    broker: &Broker,
) -> Result<Option<Exit>, autohand_sandbox::Error> {
    let mut seen = Vec::new();
    loop {
        if let Some(exit) = process.wait(SERVER_INTERVAL)? {
            return Ok(Some(exit));
        }
        let earlier = std::mem::take(&mut seen);
        let mut is_lasting = |port| {
            seen.push(port);
            earlier.contains(&port)
        };
        // The terminal may be in raw mode.
        let end = if process.terminal().is_some() { "\r" } else { "" };
        for ruling in broker.take_unreachable_servers(&mut is_lasting) {
            tell(&ruling.to_string());
            let _ = write!(std::io::stderr(), "{end}");
        }
    }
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
