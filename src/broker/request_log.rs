//! Follows each request to its end, explains what was denied to it, and logs both.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use autohand_sandbox::{Exit, Process};

use super::explain::{Evidence, Explainer, Grant, Ruling};
use super::log::LogFile;
use super::{Owner, Place, Purpose, Request};

const MAX_LOGGED_DENIALS: usize = 64;

/// What the user and the model must hear when a request has ended.
#[derive(Debug, Default)]
pub struct JailReport {
    pub notices: Vec<String>,
    pub denials: Vec<Ruling>,
}

impl JailReport {
    pub fn lines(self) -> Vec<String> {
        self.notices.into_iter().chain(self.denials.iter().map(Ruling::to_string)).collect()
    }
}

/// What was refused since the last request ended. A background job's share cannot be told apart.
pub struct Refusals<'a> {
    pub explainer: Explainer<'a>,
    /// The proxy's and the guard's refusals, which a command may not report.
    pub always_told: Vec<Ruling>,
    pub by_supervisor: Vec<Ruling>,
}

pub struct RequestLog {
    log: LogFile,
    tenant: Option<Owner>,
    book: Mutex<Requests>,
}

#[derive(Default)]
struct Requests {
    open: Vec<OpenRequest>,
    /// Why the log cannot be written, which is said once.
    fault: Option<String>,
    is_fault_told: bool,
}

struct OpenRequest {
    id: String,
    about: Purpose,
    directory: PathBuf,
    place: Place,
    process: Arc<Process>,
    /// What was refused while it was the latest request.
    denials: Vec<Ruling>,
    /// Whether an earlier call started it, and left it running.
    is_job: bool,
}

impl RequestLog {
    pub fn new(log: LogFile, tenant: Option<Owner>) -> Self {
        Self { log, tenant, book: Mutex::default() }
    }

    /// `place_name` is where `spawn` will run the request.
    pub fn open(
        &self,
        request: Request,
        place_name: String,
        spawn: impl FnOnce(Request) -> Result<Arc<Process>>,
    ) -> Result<Arc<Process>> {
        let id = self.log.next_id();
        self.lock().note(self.log.request(&id, &request.about, &request.directory, place_name));
        let (about, directory, place) = (request.about.clone(), request.directory.clone(), request.place);
        let process = spawn(request).inspect_err(|error| {
            self.lock().note(self.log.result(&id, None, &[], &[format!("{error:#}")]));
        })?;
        self.lock().open.push(OpenRequest {
            id,
            about,
            directory,
            place,
            process: Arc::clone(&process),
            is_job: false,
            denials: Vec::new(),
        });
        Ok(process)
    }

    /// For a command that was not let out of the jail, and so never ran.
    pub fn refuse(&self, line: &str, directory: &Path, reason: &str) {
        let (id, about) = (self.log.next_id(), Purpose::Command(line.into()));
        let logged = self.log.request(&id, &about, directory, "refused".into());
        self.lock().note(logged.and_then(|()| self.log.result(&id, None, &[], &[reason.into()])));
    }

    /// `output` is that of the call which has just ended.
    pub fn settle(&self, notices: Vec<String>, refused: Option<Refusals<'_>>, output: &str) -> JailReport {
        let mut book = self.lock();
        let mut settled = JailReport { notices, denials: Vec::new() };
        if let Some(refused) = &refused {
            settled.denials.clone_from(&refused.always_told);
            add_new(&mut settled.denials, &book.causes(refused, output));
            // No flag of the session's widens a tenant's jail alone.
            for grant in settled.denials.iter_mut().filter_map(|denial| denial.grant.as_mut()) {
                match &self.tenant {
                    Some(Owner::Skill(_)) => *grant = Grant::BySkill,
                    Some(Owner::Server(name)) => *grant = Grant::ByServer(name.clone()),
                    None => {}
                }
            }
            if let Some(latest) = book.open.last_mut() {
                add_new(&mut latest.denials, &settled.denials);
                add_new(&mut latest.denials, &refused.by_supervisor);
                latest.denials.truncate(MAX_LOGGED_DENIALS);
            }
        }
        let latest = book.open.last().map(|open| open.id.clone());
        for open in std::mem::take(&mut book.open) {
            let Some(exit) = open.ending() else {
                book.open.push(OpenRequest { is_job: true, ..open });
                continue;
            };
            let notices = if latest.as_ref() == Some(&open.id) { &settled.notices[..] } else { &[] };
            book.note(self.log.result(&open.id, exit.map(Exit::code), &open.denials, notices));
        }
        if book.fault.is_some() && !std::mem::replace(&mut book.is_fault_told, true) {
            settled.notices.extend(book.fault.clone());
        }
        settled
    }

    fn lock(&self) -> MutexGuard<'_, Requests> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OpenRequest {
    /// `None` while it runs. Its exit is unknown if the jail ended first.
    fn ending(&self) -> Option<Option<Exit>> {
        self.process.wait(Duration::ZERO).map_or(Some(None), |exit| exit.map(Some))
    }
}

impl Requests {
    fn causes(&self, refused: &Refusals<'_>, output: &str) -> Vec<Ruling> {
        let latest = self.open.last().filter(|latest| !latest.is_job);
        let failed = latest.filter(|latest| matches!(latest.ending(), Some(Some(Exit::Code(1..)))));
        // What a file tool returns is no error message.
        let has_read_a_file =
            failed.is_none() && latest.is_some_and(|it| !matches!(it.about, Purpose::Command(_)));
        if has_read_a_file || latest.is_some_and(|latest| latest.place == Place::Outside) {
            return Vec::new();
        }
        refused.explainer.causes(&Evidence {
            failed: failed.map(|request| &request.about),
            directory: latest.map(|request| &*request.directory),
            output,
            facts: &refused.by_supervisor,
            has_jobs: self.open.iter().any(|open| open.is_job),
        })
    }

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
