//! Connects the user's terminal to one in the jail. The command never holds the user's own, so it
//! cannot type into it, or go on reading it.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::{self, JoinHandle};

use autohand_sandbox::Terminal;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios};

const END_OF_INPUT: &[u8] = b"\x04";

pub struct UserTerminal {
    screen: BorrowedFd<'static>,
    /// A background job that read the terminal would be stopped.
    has_keyboard: bool,
}

/// Dropping it shows the rest of the output, and gives the terminal its modes back.
pub struct Connected {
    output: Option<JoinHandle<()>>,
    modes: Option<Termios>,
}

impl UserTerminal {
    pub fn find() -> Option<Self> {
        let is_in_background =
            termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
        Some(Self { screen: screen()?, has_keyboard: stdin().is_terminal() && !is_in_background })
    }

    pub fn counterpart(&self) -> Terminal {
        let (rows, columns) =
            termios::tcgetwinsize(self.screen).map_or((0, 0), |size| (size.ws_row, size.ws_col));
        Terminal { rows, columns, is_in_charge: self.can_hand_over() }
    }

    /// In a pipeline, other programs write to the terminal too, and rely on its modes.
    fn can_hand_over(&self) -> bool {
        self.has_keyboard && stdout().is_terminal()
    }

    pub fn connect(self, master: BorrowedFd<'_>) -> io::Result<Connected> {
        let file = |fd: BorrowedFd<'_>| fd.try_clone_to_owned().map(File::from);
        let mut connected = Connected { output: None, modes: None };
        if self.can_hand_over() {
            let modes = termios::tcgetattr(stdin())?;
            let mut raw = modes.clone();
            raw.make_raw();
            termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
            connected.modes = Some(modes);
        }
        if self.has_keyboard {
            let (mut keyboard, mut to_command) = (file(stdin())?, file(master)?);
            thread::spawn(move || {
                io::copy(&mut keyboard, &mut to_command).and_then(|_| to_command.write_all(END_OF_INPUT))
            });
        }
        let (mut from_command, mut screen) = (file(master)?, file(self.screen)?);
        connected.output = Some(thread::spawn(move || {
            // Reading fails once the jail's side is closed. If the screen is gone, the command must not block.
            let _ = io::copy(&mut from_command, &mut screen)
                .or_else(|_| io::copy(&mut from_command, &mut io::sink()));
        }));
        Ok(connected)
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        let _ = self.output.take().map(JoinHandle::join);
        if let Some(modes) = &self.modes {
            // Flushing drops the terminal's answers to the command, which the shell would take as typed.
            let _ = termios::tcsetattr(stdin(), OptionalActions::Flush, modes);
        }
    }
}

pub fn copy_size_to(master: impl AsFd) {
    if let Some(size) = screen().and_then(|screen| termios::tcgetwinsize(screen).ok()) {
        let _ = termios::tcsetwinsize(master, size);
    }
}

fn screen() -> Option<BorrowedFd<'static>> {
    [stdout(), stderr(), stdin()].into_iter().find(IsTerminal::is_terminal)
}
