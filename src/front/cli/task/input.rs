//! The task, from the arguments and from stdin.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::agent::Task;
use crate::front::cli::stdin;
use crate::protocol::Observer;

/// Many programs start others with a pipe that they never write or close.
const TIMEOUT: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };

/// Without an argument, stdin is the task. With one, it is input to the task.
pub fn read_task(argument: Option<&str>, waits: bool, observer: &mut dyn Observer) -> Result<Task> {
    let piped = if io::stdin().is_terminal() && !waits {
        String::new()
    } else if argument.is_none() || waits || stdin_has_input() {
        stdin::read_all()?
    } else {
        observer.notice("stdin stayed silent for 3 s, so it is not read; --stdin waits for it, and </dev/null skips the wait");
        String::new()
    };
    let piped = piped.trim_start_matches('\u{feff}').trim_end();
    let text = argument.unwrap_or(piped).trim_start_matches('\u{feff}').trim();
    ensure!(!text.is_empty(), "no task was given; try: autohand --yes \"run the tests\", or autohand --help");
    Ok(Task { input: (argument.is_some() && !piped.is_empty()).then(|| piped.into()), ..Task::from(text) })
}

fn stdin_has_input() -> bool {
    poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&TIMEOUT)) != Ok(0)
}
