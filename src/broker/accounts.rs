//! Follows each request to its end, explains what was denied to it, and logs both.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use autohand_sandbox::{Exit, Process};

use super::explain::{Explainer, Failure, Ruling};
use super::log::Log;
use super::{About, Place, Request};

const MAX_LOGGED_DENIALS: usize = 64;

/// What the user and the model must hear when a request has ended.
#[derive(Debug, Default)]
pub struct Settled {
    pub notices: Vec<String>,
    pub denials: Vec<Ruling>,
}

impl Settled {
    pub fn lines(self) -> Vec<String> {
        self.notices.into_iter().chain(self.denials.iter().map(Ruling::to_string)).collect()
    }
}

/// What was refused since the last request ended. A background job's share cannot be told apart.
pub struct Refused<'a> {
    pub explainer: Explainer<'a>,
    pub by_proxy: Vec<Ruling>,
    /// `None` on a backend without one.
    pub by_supervisor: Option<Vec<Ruling>>,
}

pub struct Accounts {
    log: Log,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    open: Vec<Open>,
    /// Why the log cannot be written, which is said once.
    fault: Option<String>,
    is_fault_told: bool,
}

struct Open {
    id: String,
    about: About,
    directory: PathBuf,
    place: Place,
    process: Arc<Process>,
    /// What was refused while it was the latest request.
    denials: Vec<Ruling>,
}

impl Accounts {
    pub fn new(log: Log) -> Self {
        Self { log, book: Mutex::default() }
    }

    /// `place_name` is where `spawn` will run the request.
    pub fn open(
        &self,
        request: Request,
        place_name: String,
        spawn: impl FnOnce(Request) -> Result<Process>,
    ) -> Result<Arc<Process>> {
        let id = self.log.next_id();
        self.lock().note(self.log.request(&id, &request, place_name));
        let (about, directory, place) = (request.about.clone(), request.directory.clone(), request.place);
        let process = Arc::new(spawn(request).inspect_err(|error| {
            self.lock().note(self.log.result(&id, None, &[], &[format!("{error:#}")]));
        })?);
        self.lock().open.push(Open {
            id,
            about,
            directory,
            place,
            process: Arc::clone(&process),
            denials: Vec::new(),
        });
        Ok(process)
    }

    /// `output` is that of the latest request.
    pub fn settle(&self, notices: Vec<String>, refused: Option<Refused<'_>>, output: &str) -> Settled {
        let mut book = self.lock();
        let mut settled = Settled { notices, denials: Vec::new() };
        if let Some(refused) = &refused {
            settled.denials.clone_from(&refused.by_proxy);
            if let Some(latest) = book.open.last_mut() {
                latest
                    .denials
                    .extend(refused.by_proxy.iter().chain(refused.by_supervisor.iter().flatten()).cloned());
                latest.denials.truncate(MAX_LOGGED_DENIALS);
            }
        }
        let latest = book.open.last().map(|open| open.id.clone());
        for mut open in std::mem::take(&mut book.open) {
            let exit = match open.process.wait(Duration::ZERO) {
                Ok(None) => {
                    book.open.push(open);
                    continue;
                }
                ended => ended.ok().flatten(),
            };
            let is_latest = latest.as_ref() == Some(&open.id);
            let has_failed = matches!(exit, Some(Exit::Code(1..))) && open.place == Place::Jail;
            if let Some(refused) = refused.as_ref().filter(|_| has_failed) {
                let output = if is_latest { output } else { "" };
                let failure = Failure { about: &open.about, directory: &open.directory, output };
                let causes = refused.explainer.causes(&failure, refused.by_supervisor.as_deref());
                add_new(&mut open.denials, &causes);
                add_new(&mut settled.denials, &causes);
            }
            let notices = if is_latest { &settled.notices[..] } else { &[] };
            book.note(self.log.result(&open.id, exit.map(Exit::code), &open.denials, notices));
        }
        if book.fault.is_some() && !std::mem::replace(&mut book.is_fault_told, true) {
            settled.notices.extend(book.fault.clone());
        }
        settled
    }

    fn lock(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Book {
    fn note(&mut self, written: Result<()>) {
        self.fault = self.fault.take().or(written.err().map(|error| format!("{error:#}")));
    }
}

fn add_new(rulings: &mut Vec<Ruling>, more: &[Ruling]) {
    for ruling in more {
        if !rulings.iter().any(|known| known.attempt == ruling.attempt) {
            rulings.push(ruling.clone());
        }
    }
}
