//! The task, from the arguments and from stdin.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::agent::Observer;
use crate::cli::MAX_STDIN_BYTES;
use crate::session::Task;

/// Many programs start others with a pipe that they never write or close.
const PATIENCE: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };

/// Without an argument, stdin is the task. With one, it is input to the task.
pub fn read_task(argument: Option<&str>, waits: bool, observer: &mut dyn Observer) -> Result<Task> {
    let piped = if io::stdin().is_terminal() && !waits {
        String::new()
    } else if argument.is_none() || waits || stdin_stirs() {
        read_stdin()?
    } else {
        observer.notice("stdin stayed silent for 3 s, so it is not read; --stdin waits for it, and </dev/null skips the wait");
        String::new()
    };
    let piped = piped.trim_start_matches('\u{feff}').trim_end();
    let text = argument.unwrap_or(piped).trim_start_matches('\u{feff}').trim();
    ensure!(!text.is_empty(), "no task was given; try: autohand --yes \"run the tests\", or autohand --help");
    Ok(Task {
        skills: None,
        text: text.into(),
        input: (argument.is_some() && !piped.is_empty()).then(|| piped.into()),
    })
}

fn stdin_stirs() -> bool {
    poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&PATIENCE)) != Ok(0)
}

fn read_stdin() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_STDIN_BYTES + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
    ensure!(bytes.len() as u64 <= MAX_STDIN_BYTES, "stdin is larger than 1 MiB");
    String::from_utf8(bytes).ok().context("stdin is not UTF-8 text")
}
