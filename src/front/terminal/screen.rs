//! The terminal itself. Finished rows are printed once, into its own scrollback, and only the few
//! rows below them are ever redrawn.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::terminal;
use ratatui_core::style::{Color, Modifier};

use super::text::Row;

/// Enables bracketed paste, and the keyboard protocol that tells Shift+Enter from Enter.
const ENTER: &str = "\x1b[?2004h\x1b[>1u";
const LEAVE: &str = "\x1b[<u\x1b[?2004l\x1b[?2026l\x1b[?7h\x1b[0m\x1b[?25h";
const FALLBACK_SIZE: (u16, u16) = (80, 24);

static IS_RAW: AtomicBool = AtomicBool::new(false);

/// The rows that are still changing.
#[derive(Clone, Default, PartialEq)]
pub struct Live {
    pub rows: Vec<Row>,
    /// Row and column. Without one the cursor is hidden.
    pub cursor: Option<(usize, usize)>,
}

pub struct Screen {
    shown: Live,
    columns: usize,
    pub height: usize,
    /// How far below the first live row the cursor is.
    depth: usize,
}

impl Screen {
    pub fn take() -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        terminal::enable_raw_mode()?;
        IS_RAW.store(true, Ordering::SeqCst);
        let mut screen = Self { shown: Live::default(), columns: 0, height: 0, depth: 0 };
        screen.measure();
        emit(ENTER).map(|()| screen)
    }

    /// Whether a panic on any thread has given the terminal back.
    pub fn is_lost(&self) -> bool {
        !IS_RAW.load(Ordering::SeqCst)
    }

    /// The last column stays free, since terminals differ on what writing it does.
    pub fn width(&self) -> usize {
        self.columns.saturating_sub(1).max(4)
    }

    pub fn measure(&mut self) {
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| (size.ws_col, size.ws_row));
        let (columns, height) = size.filter(|size| size.0 > 0 && size.1 > 0).unwrap_or(FALLBACK_SIZE);
        let columns = usize::from(columns);
        if columns < self.columns {
            // The terminal has rewrapped the rows above the cursor.
            let (row, column) = self.shown.cursor.unwrap_or_default();
            let above = self.shown.rows[..row].iter().map(|row| row.line().width().div_ceil(columns).max(1));
            self.depth = above.sum::<usize>() + column / columns;
        }
        (self.columns, self.height, self.shown) = (columns, height.into(), Live::default());
    }

    pub fn draw(&mut self, finished: &[Row], live: Live) -> io::Result<()> {
        if finished.is_empty() && live == self.shown && !live.rows.is_empty() {
            return Ok(());
        }
        let mut out = format!("\x1b[?2026h\x1b[?25l\r{}", moved(self.depth, 'A'));
        for row in finished {
            paint(row, &mut out);
            out.push_str("\r\n");
        }
        // A character that is wider than expected must not add a row that nobody counted.
        out.push_str("\x1b[?7l");
        for (index, row) in live.rows.iter().enumerate() {
            out.push_str(if index > 0 { "\r\n" } else { "" });
            paint(row, &mut out);
        }
        let (row, column) = live.cursor.unwrap_or_default();
        let up = moved(live.rows.len().saturating_sub(row + 1), 'A');
        let cursor = if live.cursor.is_some() { "\x1b[?25h" } else { "" };
        let _ = write!(out, "\x1b[J\x1b[?7h\r{up}{}{cursor}\x1b[?2026l", moved(column, 'C'));
        (self.shown, self.depth) = (live, row);
        emit(&out)
    }

    /// `notification` is never a model's text.
    pub fn alert(&self, rings: bool, notification: Option<&'static str>) -> io::Result<()> {
        let notification = notification.map(|text| format!("\x1b]9;autohand: {text}\x1b\\"));
        emit(&(notification.unwrap_or_default() + if rings { "\x07" } else { "" }))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    if IS_RAW.swap(false, Ordering::SeqCst) {
        let _ = (emit(LEAVE), terminal::disable_raw_mode());
    }
}

fn emit(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
}

/// A count of 0 would move by 1.
fn moved(count: usize, direction: char) -> String {
    if count == 0 { String::new() } else { format!("\x1b[{count}{direction}") }
}

fn paint(row: &Row, out: &mut String) {
    const MODIFIERS: [(Modifier, &str); 5] = [
        (Modifier::BOLD, ";1"),
        (Modifier::ITALIC, ";3"),
        (Modifier::UNDERLINED, ";4"),
        (Modifier::REVERSED, ";7"),
        (Modifier::CROSSED_OUT, ";9"),
    ];
    out.push_str("\x1b[2K");
    for span in row.line() {
        out.push_str("\x1b[0");
        out.extend(
            MODIFIERS.iter().filter(|(it, _)| span.style.add_modifier.contains(*it)).map(|(_, code)| *code),
        );
        if let Some(Color::Indexed(index)) = span.style.fg {
            let _ = write!(out, ";38;5;{index}");
        }
        let _ = write!(out, "m{}", span.content);
    }
    out.push_str("\x1b[0m");
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::termios::{LocalModes, tcgetattr};

    use super::*;

    /// Runs itself again, on a terminal of its own.
    #[test]
    fn a_panic_on_any_thread_gives_the_terminal_back() {
        const INNER: &str = "AUTOHAND_TEST_PANICS";
        if std::env::var_os(INNER).is_some() {
            let screen = Screen::take().unwrap();
            let is_cooked = || tcgetattr(io::stdin()).unwrap().local_modes.contains(LocalModes::ICANON);
            assert!(!is_cooked());
            assert!(std::thread::spawn(|| panic!("on purpose")).join().is_err());
            return assert!(is_cooked() && screen.is_lost());
        }
        let pty = nix::pty::openpty(None, None).unwrap();
        let mut inner = Command::new(std::env::current_exe().unwrap());
        inner.arg("a_panic_on_any_thread").env(INNER, "1").stdin(pty.slave);
        let ran = inner.output().unwrap();
        assert!(ran.status.success() && String::from_utf8_lossy(&ran.stdout).contains(LEAVE), "{ran:?}");
    }
}
