//! Connects the user's terminal to one in the jail. The command never holds the user's own, so it
//! cannot type into it, or go on reading it.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use autohand_sandbox::Terminal;
use nix::sys::select::{FdSet, select};
use nix::sys::time::{TimeVal, TimeValLike};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, Termios};

use crate::broker::Stream;

const CTRL_C: u8 = 0x03;
const CTRL_D: u8 = 0x04;
/// Ends any sequence that the command left open, and undoes its colours and character set.
const PLAIN_TEXT: &str = "\x18\x0f\x1b(B\x1b[0m";
/// The polling interval. No event reports a change of either terminal's modes, or that the job has come to
/// the foreground.
const TICK: Duration = Duration::from_millis(30);
/// How long someone may still be answering a question that has been withdrawn.
const LATE_ANSWER: Duration = Duration::from_secs(2);

/// `None` if no standard stream is a terminal.
pub fn counterpart() -> Option<Terminal> {
    let (rows, columns) = termios::tcgetwinsize(screen()?).map_or((0, 0), |size| (size.ws_row, size.ws_col));
    Some(Terminal { rows, columns })
}

pub fn copy_size_to(master: impl AsFd) {
    if let Some(size) = screen().and_then(|screen| termios::tcgetwinsize(screen).ok()) {
        let _ = termios::tcsetwinsize(master, size);
    }
}

fn screen() -> Option<BorrowedFd<'static>> {
    [stdout(), stderr(), stdin()].into_iter().find(IsTerminal::is_terminal)
}

/// Dropping it shows the rest of the output, and gives the terminal its modes back.
pub struct Connected {
    output: Option<JoinHandle<()>>,
    console: Arc<Console>,
}

/// The user's side, which the command shares with the sandbox's own questions.
pub struct Console {
    keyboard: Mutex<Keyboard>,
    screen: Mutex<File>,
    is_over: AtomicBool,
}

struct Keyboard {
    /// `None` if there is no terminal to read, or it has been given back.
    device: Option<File>,
    command: File,
    /// The modes to give back, once the keyboard has been taken over.
    saved: Option<Termios>,
    has_sent_ctrl_c: bool,
}

impl Connected {
    pub fn to(master: BorrowedFd<'_>) -> io::Result<Self> {
        let file = |fd: BorrowedFd<'_>| fd.try_clone_to_owned().map(File::from);
        // A pager reads its text from stdin, and its keys from the terminal.
        let device = if stdin().is_terminal() { Some(file(stdin())?) } else { File::open("/dev/tty").ok() };
        let polled = device.as_ref().map(File::try_clone).transpose()?;
        let mut keyboard = Keyboard { device, command: file(master)?, saved: None, has_sent_ctrl_c: false };
        keyboard.claim();
        let (keyboard, screen) = (Mutex::new(keyboard), Mutex::new(file(screen().unwrap_or(stderr()))?));
        let console = Arc::new(Console { keyboard, screen, is_over: AtomicBool::new(false) });
        let (typed, shown) = (Arc::clone(&console), Arc::clone(&console));
        thread::spawn(move || polled.map(|device| pass_keys(&typed.keyboard, &device)));

        let mut from_command = file(master)?;
        let output = thread::spawn(move || {
            let mut buffer = [0; 1 << 14];
            // Reading fails once the jail's side is closed. If the screen is gone, the command must not block.
            while let Ok(length @ 1..) = from_command.read(&mut buffer) {
                let _ = lock(&shown.screen).write_all(&buffer[..length]);
            }
        });
        Ok(Self { output: Some(output), console })
    }

    pub fn console(&self) -> Arc<Console> {
        Arc::clone(&self.console)
    }

    /// For when the command has ended: whether the user pressed Ctrl-C while their own terminal was
    /// not sending signals.
    pub fn has_swallowed_ctrl_c(&self) -> bool {
        self.console.is_over.store(true, Ordering::SeqCst);
        lock(&self.console.keyboard).has_sent_ctrl_c
    }
}

impl Console {
    /// The line that the user answers with, which is empty if they cannot be asked. `None` if the
    /// answer is no longer awaited. Meanwhile the command can neither draw over the question nor get
    /// the keys, and what was typed ahead for it does not count.
    pub fn ask(&self, question: &str, is_awaited: &dyn Fn() -> bool) -> Option<String> {
        let (keyboard, mut screen) = (lock(&self.keyboard), lock(&self.screen));
        let device = keyboard.device.as_ref().filter(|device| is_in_front(device));
        let Some((device, before)) = device.and_then(|it| Some((it, termios::tcgetattr(it).ok()?))) else {
            return Some(String::new());
        };
        let mut converse = || {
            termios::tcsetattr(device, OptionalActions::Flush, keyboard.saved.as_ref().unwrap_or(&before))?;
            write!(screen, "{PLAIN_TEXT}\n{question}")?;
            let line = self.read_line(device, is_awaited)?;
            if line.is_none() {
                writeln!(screen, "(withdrawn: the command no longer waits)")?;
                self.drop_late_answer(device)?;
            }
            io::Result::Ok(line)
        };
        let line = converse();
        let _ = termios::tcsetattr(device, OptionalActions::Now, &before);
        line.unwrap_or(Some(String::new()))
    }

    fn read_line(&self, mut device: &File, is_awaited: &dyn Fn() -> bool) -> io::Result<Option<String>> {
        while !has_input(device, TICK) {
            if self.is_over.load(Ordering::SeqCst) || !is_awaited() {
                return Ok(None);
            }
        }
        let mut line = [0; 256];
        let length = device.read(&mut line)?;
        Ok(Some(String::from_utf8_lossy(&line[..length]).trim().to_owned()))
    }

    /// A late answer must reach neither the command nor the next question, which may be about another host.
    fn drop_late_answer(&self, device: &File) -> io::Result<()> {
        let start = Instant::now();
        while start.elapsed() < LATE_ANSWER && !self.is_over.load(Ordering::SeqCst) {
            thread::sleep(TICK);
        }
        Ok(termios::tcflush(device, QueueSelector::IFlush)?)
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        self.console.is_over.store(true, Ordering::SeqCst);
        let _ = self.output.take().map(JoinHandle::join);
        let mut keyboard = lock(&self.console.keyboard);
        if let Some((device, modes)) = keyboard.device.take().zip(keyboard.saved.take()) {
            // Flushing drops the terminal's answers to the command, which the shell would take as typed.
            let _ = termios::tcsetattr(device, OptionalActions::Flush, &modes);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A background job that touched the terminal would be stopped.
fn is_in_front(device: &File) -> bool {
    !nix::unistd::tcgetpgrp(device).is_ok_and(|group| group != nix::unistd::getpgrp())
}

fn pass_keys(keyboard: &Mutex<Keyboard>, mut device: &File) -> io::Result<()> {
    let mut keys = [0; 4096];
    let mut command = lock(keyboard).command.try_clone()?;
    loop {
        let has_keys = has_input(device, TICK);
        let mut keyboard = lock(keyboard);
        // A question may have read the keys while this thread waited for the lock.
        let has_keys = has_keys && has_input(device, Duration::ZERO);
        if !keyboard.claim() || !has_keys {
            drop(keyboard);
            thread::sleep(if has_keys { TICK } else { Duration::ZERO });
            continue;
        }
        let length = device.read(&mut keys)?;
        keyboard.has_sent_ctrl_c |= keys[..length].contains(&CTRL_C);
        drop(keyboard);
        match length {
            0 => return command.write_all(&[CTRL_D]),
            _ => command.write_all(&keys[..length])?,
        }
    }
}

/// On macOS, `poll` does not work on `/dev/tty`.
fn has_input(device: &File, within: Duration) -> bool {
    let mut devices = FdSet::new();
    devices.insert(device.as_fd());
    select(None, &mut devices, None, None, &mut TimeVal::milliseconds(within.as_millis() as i64)) == Ok(1)
}

impl Keyboard {
    /// Says whether the keys are the command's now, and puts the terminal in raw mode if it is due.
    ///
    /// In a pipeline the user's terminal is shared with other programs. It then keeps its modes until the
    /// command changes the modes of the jail's terminal, as for a password. If another program has changed
    /// the user's terminal's modes, the keys are left to that program.
    fn claim(&mut self) -> bool {
        let Some(device) = self.device.as_ref().filter(|device| is_in_front(device)) else { return false };
        let Ok(modes) = termios::tcgetattr(device) else { return false };
        let is_plain = |modes: &Termios| modes.local_modes.contains(LocalModes::ICANON | LocalModes::ECHO);
        let is_shared = Stream::accepts(stdout()) || !stdin().is_terminal();
        if self.saved.is_some() {
            return true;
        } else if is_shared && termios::tcgetattr(&self.command).is_ok_and(|own| is_plain(&own)) {
            return is_plain(&modes);
        }
        let mut raw = modes.clone();
        raw.make_raw();
        if is_shared {
            raw.output_modes = modes.output_modes;
        }
        self.saved = termios::tcsetattr(device, OptionalActions::Now, &raw).is_ok().then_some(modes);
        true
    }
}
