//! How the subcommands print, and how they ask.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;

use super::stdin;
use crate::base::host::Host;
use crate::base::text::inert;
use crate::front::output::ignore_closed_pipe;
use crate::protocol::{Event, Observer};

/// Writes a report to stdout. A reader that has left is no error.
pub fn show(report: &str) -> io::Result<()> {
    ignore_closed_pipe(io::stdout().write_all(inert(report).as_bytes()))
}

/// A line on stderr. It may hold names that a command chose, so control characters are spelled out.
pub fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "autohand: {}", inert(message));
}

/// The next line of stdin, without the space around it. `None` at the end of the input.
pub fn ask(question: &str) -> Result<Option<String>> {
    show(question)?;
    io::stdout().flush()?;
    let line = stdin::read_line()?;
    Ok((!line.is_empty()).then(|| line.trim_start_matches('\u{feff}').trim().into()))
}

pub fn confirm(question: &str) -> Result<bool> {
    let answer = ask(&format!("{question} [y/N] "))?.unwrap_or_default();
    Ok(["y", "yes"].iter().any(|word| answer.eq_ignore_ascii_case(word)))
}

pub fn can_ask(host: &Host) -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && !host.is_on("AUTOHAND_NON_INTERACTIVE")
}

/// Shows notices, for the commands that have no other events.
pub struct NoticePrinter;

impl Observer for NoticePrinter {
    fn observe(&mut self, event: Event) {
        if let Event::Notice { message } = event {
            tell(&message);
        }
    }
}

/// A line break in a command or a name must not pass for another entry.
pub fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}
