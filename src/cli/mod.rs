//! The command line.

mod sandbox;
mod task;
mod trust;

use std::io::{self, Write};

use clap::Parser;

pub use self::sandbox::attempt;
use crate::host::Host;
use crate::ui::inert;

const BAD_USAGE: u8 = 2;

/// A coding agent whose every tool runs in a jail that the kernel enforces.
#[derive(Parser)]
#[command(name = "autohand", version, args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    task: task::TaskArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a command in the jail, or look at the jail itself
    #[command(subcommand)]
    Sandbox(sandbox::Command),
    /// Show what this project's settings would loosen, and trust that content
    Trust(trust::TrustArgs),
}

/// Returns the exit status.
pub fn run() -> u8 {
    // There, every other status is the command's own.
    let is_wrapper = std::env::args_os().skip(1).take(2).eq(["sandbox", "run"]);
    let cannot_start = if is_wrapper { sandbox::NO_JAIL } else { BAD_USAGE };
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { cannot_start } else { 0 };
        }
    };
    let outcome = match cli.command {
        Some(Command::Sandbox(command)) => command.run(),
        Some(Command::Trust(args)) => trust::run(args),
        None => Host::current().map(|host| task::run(&cli.task, &host)),
    };
    outcome.unwrap_or_else(|error| {
        tell(&format!("{error:#}"));
        cannot_start
    })
}

/// A line on stderr. It may hold names that a command chose, so control characters are spelled out.
fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "autohand: {}", inert(message));
}

/// Writes a report to stdout. A reader that has left is no error.
fn show(report: &str) -> io::Result<()> {
    match io::stdout().write_all(inert(report).as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
