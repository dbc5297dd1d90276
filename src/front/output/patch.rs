//! A patch on stdout.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

use super::stream::ignore_closed_pipe;
use crate::base::text::inert;

/// Prints byte for byte, except on a terminal, where control characters are escaped.
pub fn print_patch(mut patch: File) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let printed = if stdout.is_terminal() {
        let mut lines = BufReader::new(patch).split(b'\n');
        lines.try_for_each(|line| write!(stdout, "{}", inert(&(String::from_utf8_lossy(&line?) + "\n"))))
    } else {
        io::copy(&mut patch, &mut stdout).map(drop)
    };
    ignore_closed_pipe(printed.and_then(|()| stdout.flush()))
}
