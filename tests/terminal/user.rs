//! A person at a terminal: types keys, and reads the screen that an emulator makes of the output.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::termios::{self, LocalModes, Winsize};
use serde_json::{Value, json};

use crate::support::model::{Model, Step};
use crate::support::{World, binary, poll, send_signal, wait_until};

pub const ESC: &str = "\x1b";
pub const SHIFT_TAB: &str = "\x1b[Z";
pub const UP: &str = "\x1b[A";
pub const DOWN: &str = "\x1b[B";
/// Makes the pseudo-terminal the controlling terminal, which takes a call between fork and exec.
const LOGIN: &str = "import fcntl, os, sys, termios; os.setsid(); fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execvp(sys.argv[1], sys.argv[1:])";
const ROWS: NonZeroU16 = NonZeroU16::new(40).unwrap();
/// Shown while no work is under way and the editor is empty.
const IDLE_HINT: &str = "? keys  /";
const SCROLLBACK: usize = 5000;

pub struct User {
    child: Child,
    keyboard: File,
    terminal: OwnedFd,
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

/// Writes a config with these sections, for a model with this script.
pub fn scripted(world: &World, mut config: Value, script: impl IntoIterator<Item = Step>) -> Model {
    let model = Model::new(script);
    config["provider"] = "openai".into();
    config["openai"] =
        json!({"baseUrl": model.address, "api": "openai", "model": "scripted", "contextWindow": 100_000});
    world.write(".autohand/config.json", config.to_string());
    model
}

impl User {
    /// Waits for the status line.
    pub fn start(world: &World, flags: &[&str]) -> Self {
        let user = Self::launch(world, flags, 100);
        user.sees("%");
        user
    }

    pub fn launch(world: &World, flags: &[&str], columns: u16) -> Self {
        Self::launch_under(&[], world, flags, columns)
    }

    pub fn launch_under(wrapper: &[&str], world: &World, flags: &[&str], columns: u16) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        termios::tcsetwinsize(&pty.slave, size(columns)).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        let mut command = world.command("python3");
        command.args(["-c", LOGIN]).args(wrapper).arg(binary()).args(flags).env("TERM", "xterm-256color");
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();

        let seen = Arc::new(Mutex::new((
            vt100::Parser::new(ROWS, columns.try_into().unwrap(), SCROLLBACK),
            Vec::new(),
        )));
        let (mut output, shared) = (File::from(pty.master.try_clone().unwrap()), Arc::clone(&seen));
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                let (emulator, raw) = &mut *shared.lock().unwrap();
                emulator.process(&bytes[..count]);
                raw.extend(&bytes[..count]);
            }
        });
        Self { child, keyboard: pty.master.into(), terminal: pty.slave, seen }
    }

    #[track_caller]
    pub fn types(&self, keys: &str) -> &Self {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
        // Keys that are read together can mean something else, as Esc and a letter do.
        self.waits("the keys being read", |_| !self.has_unread_keys())
    }

    fn has_unread_keys(&self) -> bool {
        let mut terminal = [PollFd::new(&self.terminal, PollFlags::IN)];
        rustix::event::poll(&mut terminal, Some(&Timespec::default())) != Ok(0)
    }

    #[track_caller]
    pub fn sends(&self, line: &str) -> &Self {
        // Otherwise `rests_at` could match the screen from before the line.
        self.types(line).waits("the line in the editor", |screen| !screen.contains(IDLE_HINT)).types("\r")
    }

    /// Types a choice's letter, and Enter.
    #[track_caller]
    pub fn answers(&self, question: &str, letter: &str) -> &Self {
        self.reacts(question, letter).types("\r")
    }

    /// A question ignores keys for its first 300 ms, and nothing on the screen shows when that is over.
    #[track_caller]
    pub fn reacts(&self, question: &str, keys: &str) -> &Self {
        self.sees(question);
        sleep(Duration::from_millis(450));
        self.types(keys)
    }

    pub fn screen(&self) -> String {
        let (emulator, _) = &*self.seen.lock().unwrap();
        Vec::from_iter(emulator.screen().rows(0, u16::MAX)).join("\n").trim_end().into()
    }

    /// With the scrollback.
    pub fn everything(&self) -> String {
        let mut screen = self.seen.lock().unwrap().0.screen().clone();
        screen.set_scrollback(SCROLLBACK);
        let mut rows = Vec::new();
        for back in (1..=screen.scrollback()).rev() {
            screen.set_scrollback(back);
            rows.extend(screen.rows(0, u16::MAX).next());
        }
        screen.set_scrollback(0);
        rows.extend(screen.rows(0, u16::MAX));
        rows.join("\n")
    }

    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().1).into_owned()
    }

    /// Row and column.
    pub fn cursor(&self) -> (u16, u16) {
        self.seen.lock().unwrap().0.screen().cursor_position()
    }

    #[track_caller]
    pub fn waits(&self, what: &str, is_so: impl Fn(&str) -> bool) -> &Self {
        let is_seen = poll(Duration::from_secs(30), || is_so(&self.screen()));
        assert!(is_seen, "never saw {what:?} on:\n{}", self.screen());
        self
    }

    #[track_caller]
    pub fn sees(&self, text: &str) -> &Self {
        self.waits(text, |screen| screen.contains(text))
    }

    /// Sees `text`, with no work under way and an empty editor.
    #[track_caller]
    pub fn rests_at(&self, text: &str) -> &Self {
        self.waits(text, |screen| screen.contains(text) && screen.contains(IDLE_HINT))
    }

    pub fn resizes(&self, columns: u16) {
        self.seen.lock().unwrap().0.screen_mut().set_size(ROWS, columns.try_into().unwrap());
        termios::tcsetwinsize(&self.terminal, size(columns)).unwrap();
    }

    pub fn signals(&self, signal: Signal) {
        send_signal(&self.child, signal);
    }

    /// Returns the exit status, having checked that the terminal is as it was.
    #[track_caller]
    pub fn sees_it_exit(&mut self) -> i32 {
        wait_until("autohand has ended", || self.child.try_wait().unwrap().is_some());
        let modes = termios::tcgetattr(&self.keyboard).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG));
        wait_until("the cursor and pasting are back", || {
            let (emulator, _) = &*self.seen.lock().unwrap();
            !emulator.screen().hide_cursor() && !emulator.screen().bracketed_paste()
        });
        self.child.wait().unwrap().code().unwrap()
    }

    #[track_caller]
    pub fn quits(&mut self) {
        self.sends("/quit");
        assert_eq!(self.sees_it_exit(), 0, "{}", self.screen());
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn size(columns: u16) -> Winsize {
    Winsize { ws_row: ROWS.get(), ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
