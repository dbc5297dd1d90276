//! The interactive terminal.
//!
//! A `Worker` owns the session on a thread of its own, and does one job at a time. The `App` owns all that
//! is shown, and never waits for the worker. Each sends the other closures to run. Keys, events and
//! questions reach the app over one channel.

mod app;
mod appearance;
mod auto_mode_setup;
mod call;
mod commands;
mod completion;
mod denials;
mod dialog;
mod editor;
mod events;
mod grants;
mod highlight;
mod history;
mod images;
mod inbox;
mod input_history;
mod keys;
mod markdown;
mod memory;
mod mode_switch;
mod model_commands;
mod model_questions;
mod modes;
mod questions;
mod relay;
mod reports;
mod screen;
mod skills;
mod status;
mod subagents;
mod text;
mod transcript;
mod view;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, anyhow};
use crossterm::event::{self, Event};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::flag;

use self::app::App;
pub use self::call::call_as_text;
use self::relay::{Relay, Update};
use self::screen::{Live, Screen};
use self::worker::Worker;
use crate::base::stop::Stop;
use crate::protocol::Observer;
use crate::session::{Session, Settings};
use crate::toolbox::Reporting;

const FRAME: Duration = Duration::from_millis(25);
/// A model that outruns the screen waits here, and a key is never behind more than this many updates.
const BACKLOG: usize = 64;

pub struct TerminalUi {
    session: Session,
    stop: Stop,
    relay: Relay,
    updates: Receiver<Update>,
}

impl TerminalUi {
    /// Starts the jail, and does not touch the terminal yet.
    pub fn open(mut settings: Settings, observer: &mut dyn Observer) -> Result<Self> {
        let (sender, updates) = mpsc::sync_channel(BACKLOG);
        let (relay, stop) = (Relay::new(sender), Stop::default());
        settings.options.askers = relay.askers();
        settings.options.reporting = Reporting::LiveOutputAndPreviews;
        let session = Session::open(settings, Box::new(relay.clone()), stop.clone(), observer)?;

        Ok(Self { session, stop, relay, updates })
    }

    /// Returns the exit status. `afterwards` gets the events that come after the terminal is restored.
    pub fn run(self, afterwards: &mut dyn Observer) -> Result<u8> {
        let Self { session, stop, relay, updates } = self;
        let (signal, is_leaving) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        for number in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
            flag::register_conditional_default(number, Arc::clone(&is_leaving))?;
            flag::register_usize(number, Arc::clone(&signal), number as usize)?;
        }
        let mut screen = Screen::take().context("cannot use the terminal")?;
        let (jobs, inbox) = mpsc::channel();
        let mut app = App::new(&session, jobs, relay.clone(), stop.clone());
        let keyboard = relay.clone();
        let worker = thread::Builder::new().spawn(move || Worker::new(session, relay).serve(&inbox))?;
        thread::Builder::new().spawn(move || {
            while let Ok(event) = event::read() {
                keyboard.send(Update::Input(event));
            }
            keyboard.tell(|app| app.is_quitting = true);
        })?;

        let mut shown = Ok(());
        while shown.is_ok() && !app.is_quitting && signal.load(Ordering::SeqCst) == 0 && !screen.is_lost() {
            shown = frame(&mut app, &mut screen, &updates);
        }
        stop.interrupt();
        if !screen.is_lost() {
            app.transcript.end_reply(&app.appearance);
            let _ = screen.draw(&app.transcript.take_rows(screen.width()), Live::default());
        }
        drop(screen);
        app.leave();
        is_leaving.store(true, Ordering::SeqCst);

        while !worker.is_finished() {
            if let Ok(Update::Event(event)) = updates.recv_timeout(FRAME) {
                afterwards.observe(event);
            }
        }
        for update in updates.try_iter() {
            if let Update::Event(event) = update {
                afterwards.observe(event);
            }
        }
        worker.join().map_err(|_| anyhow!("the session ended in a panic"))??;
        match signal.load(Ordering::SeqCst) {
            0 => shown.map(|()| 0).context("cannot write to the terminal"),
            number => Ok(128 + number as u8),
        }
    }
}

/// Waits for an update, takes in those that follow closely, and draws.
fn frame(app: &mut App, screen: &mut Screen, updates: &Receiver<Update>) -> io::Result<()> {
    let mut next = updates.recv_timeout(FRAME * 4).ok();
    let start = Instant::now();
    while let Some(update) = next {
        match update {
            Update::Input(Event::Resize(..)) => screen.measure(),
            Update::Input(Event::Key(key)) => app.press(key),
            Update::Input(Event::Paste(text)) => app.paste(&text),
            Update::Input(_) => {}
            Update::Event(event) => app.show_event(event),
            Update::Change(change) => change(app),
        }
        next = (start.elapsed() < FRAME).then(|| updates.recv_timeout(FRAME / 10).ok()).flatten();
    }
    app.advance();
    if screen.is_lost() {
        return Ok(());
    }
    let finished = app.transcript.take_rows(screen.width());
    screen.draw(&finished, view::live(app, screen.width(), screen.height))?;
    let alert = app.alert.take();
    alert.map_or(Ok(()), |text| {
        screen.alert(app.ui.terminal_bell, app.ui.show_completion_notification.then_some(text))
    })
}
