//! Follows each request to its end, gives it the denials that it caused, and logs both.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use autohand_sandbox::{Attributed, Exit, Process};

use super::explain::{Evidence, Explainer, Grant, Ruling};
use super::log::LogFile;
use super::request::{Place, Purpose, Request, RequestId, Spawned};
use super::run_record::RunRecord;
use super::spec::{JailSpec, ManagedPolicy, Owner};

const MAX_DENIALS: usize = 64;
/// A request that has ended is remembered for a while: what it started may run on, and its output may yet be read.
const MAX_ENDED: usize = 64;
const MAX_QUOTED_CHARS: usize = 80;
/// Stands for the command line of a request that is no longer remembered.
const FORGOTTEN: &str = "(a process left behind by a much earlier command)";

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

/// What was refused since the last report.
pub struct Refusals {
    pub explainer: Explainer,
    /// The proxy's and the guard's refusals, which a command may not report.
    pub always_told: Vec<Attributed<Ruling>>,
    pub by_supervisor: Vec<Attributed<Ruling>>,
}

pub struct RequestLog {
    file: LogFile,
    owner: Owner,
    managed: Option<Arc<ManagedPolicy>>,
    record: RunRecord,
    requests: Mutex<Requests>,
}

#[derive(Default)]
struct Requests {
    /// Oldest first.
    known: Vec<KnownRequest>,
    started: u64,
    /// The highest number in the jail of a request that was dropped from `known`.
    last_forgotten: u32,
    /// What a report for the user alone has left for the next one.
    deferred: JailReport,
    /// Why the log cannot be written, which is said once.
    fault: Option<String>,
    is_fault_told: bool,
}

struct KnownRequest {
    id: RequestId,
    purpose: Purpose,
    directory: PathBuf,
    place: Place,
    /// Its number in the jail.
    command: u32,
    progress: RequestState,
    denials: Vec<Ruling>,
    notices: Vec<String>,
    /// The supervisor's refusals that may yet explain its output.
    untold: Vec<Ruling>,
    /// Whether it has outlasted a report, as a background job does.
    is_job: bool,
    is_logged: bool,
}

enum RequestState {
    Running(Arc<Process>),
    /// `None` if the jail ended first.
    Ended(Option<Exit>),
}

impl RequestLog {
    pub fn new(spec: &JailSpec, record: RunRecord) -> Result<Self> {
        let (owner, managed) = (spec.owner().clone(), spec.managed().cloned());
        Ok(Self { file: LogFile::of(spec)?, owner, managed, record, requests: Mutex::default() })
    }

    /// `backend` is what will confine the request, if anything does.
    pub fn open(
        &self,
        request: Request,
        backend: Option<autohand_sandbox::Backend>,
        spawn: impl FnOnce(Request) -> Result<Arc<Process>>,
    ) -> Result<Spawned> {
        let (id, place_name) = (self.lock().next_id(), backend.map_or("outside".into(), |it| it.to_string()));
        self.lock().note(self.file.request(id, &request.about, &request.directory, place_name));
        if let (Purpose::Command(line), None) = (&request.about, backend) {
            self.record.add_outside(self.file.redacted(line));
        }
        let (purpose, directory, place) = (request.about.clone(), request.directory.clone(), request.place);
        let process = spawn(request).inspect_err(|error| {
            self.lock().note(self.file.result(id, None, &[], &[format!("{error:#}")]));
        })?;
        let progress = RequestState::Running(Arc::clone(&process));
        self.lock().known.push(KnownRequest::new(id, purpose, directory, place, process.id(), progress));
        Ok(Spawned { id, process })
    }

    /// For a command that was not let out of the jail, and so never ran.
    pub fn refuse(&self, line: &str, directory: &Path, reason: &str) {
        let id = self.lock().next_id();
        let logged = self.file.request(id, &Purpose::Command(line.into()), directory, "refused".into());
        self.lock().note(logged.and_then(|()| self.file.result(id, None, &[], &[reason.into()])));
    }

    /// `subject` is the request that the report is about, with its output.
    pub fn settle(
        &self,
        subject: Option<(RequestId, &str)>,
        notices: Vec<String>,
        refusals: Option<Refusals>,
    ) -> JailReport {
        let mut requests = self.lock();
        let subject = subject
            .and_then(|(id, output)| Some((requests.known.iter().position(|it| it.id == id)?, output)));
        let mut report = JailReport { notices, denials: Vec::new() };
        let Some(Refusals { explainer, always_told, by_supervisor }) = &refusals else {
            return self.log_ended(&mut requests, subject.map(|(index, _)| index), report);
        };
        for command in by_supervisor.iter().chain(always_told).filter_map(|denial| denial.command) {
            self.reopen_if_forgotten(&mut requests, command);
        }
        for Attributed { command, what } in by_supervisor {
            if let Some(index) = requests.cause_of(*command) {
                requests.known[index].add(self.worded(what));
                let untold = &mut requests.known[index].untold;
                // The latest are closest to a failure.
                untold.retain(|earlier| earlier.attempt != what.attempt);
                untold.drain(..untold.len().saturating_sub(MAX_DENIALS - 1));
                untold.push(what.clone());
            }
        }
        for Attributed { command, what } in always_told {
            let (cause, mut ruling) = (requests.cause_of(*command), self.worded(what));
            // Where the cause cannot be told, the denial is logged where it is reported.
            let index = cause.or(subject.map(|(index, _)| index));
            index.into_iter().for_each(|index| requests.known[index].add(ruling.clone()));
            ruling.earlier_command = cause
                .filter(|cause| subject.is_none_or(|(index, _)| index != *cause))
                .and_then(|cause| requests.known[cause].quoted_line());
            add_new(&mut report.denials, ruling);
        }
        if let Some((index, output)) = subject {
            let request = &mut requests.known[index];
            for ruling in request.explain(explainer, output).iter().map(|it| self.worded(it)) {
                request.add(ruling.clone());
                add_new(&mut report.denials, ruling);
            }
        }
        self.log_ended(&mut requests, subject.map(|(index, _)| index), report)
    }

    /// Has the next report start with `report`.
    pub fn defer(&self, report: JailReport) {
        let deferred = &mut self.lock().deferred;
        deferred.notices.extend(report.notices);
        deferred.denials.extend(report.denials);
    }

    /// A process can outlive the memory of its request. Its denials then get a log entry of their own.
    fn reopen_if_forgotten(&self, requests: &mut Requests, command: u32) {
        if command > requests.last_forgotten || requests.cause_of(Some(command)).is_some() {
            return;
        }
        let (id, purpose, directory) =
            (requests.next_id(), Purpose::Command(FORGOTTEN.into()), PathBuf::new());
        requests.note(self.file.request(id, &purpose, &directory, "jail".into()));
        let ended = RequestState::Ended(None);
        requests.known.push(KnownRequest::new(id, purpose, directory, Place::Jail, command, ended));
    }

    /// No flag of the session's widens a skill's or a server's jail alone.
    fn worded(&self, ruling: &Ruling) -> Ruling {
        let ruling = ruling.clone().under(self.managed.as_deref());
        let grant = match &self.owner {
            _ if ruling.grant == Some(Grant::Managed) => Some(Grant::Managed),
            Owner::Session | Owner::Agent(_) | Owner::Reader | Owner::Check => ruling.grant.clone(),
            Owner::Skill(folder) => ruling.grant.as_ref().map(|grant| grant.for_skill(folder)),
            Owner::Server(name) => ruling.grant.as_ref().map(|_| Grant::ByServer(name.clone())),
        };
        Ruling { grant, ..ruling }
    }

    fn log_ended(
        &self,
        requests: &mut Requests,
        subject: Option<usize>,
        mut report: JailReport,
    ) -> JailReport {
        if let Some(index) = subject.filter(|_| !report.notices.is_empty()) {
            let request = &mut requests.known[index];
            (request.notices, request.is_logged) = (report.notices.clone(), false);
        }
        let mut written = Ok(());
        for request in &mut requests.known {
            match request.ending() {
                None => request.is_job = true,
                Some(_) if request.is_logged => {}
                Some(exit) => {
                    let KnownRequest { id, denials, notices, .. } = request;
                    written = written.and(self.file.result(*id, exit.map(Exit::code), denials, notices));
                    self.record.add_denials(denials.iter().map(|ruling| self.file.denial(ruling)));
                    request.is_logged = true;
                }
            }
        }
        requests.note(written);
        requests.forget_oldest();
        let deferred = std::mem::take(&mut requests.deferred);
        report.notices.splice(..0, deferred.notices);
        deferred.denials.into_iter().for_each(|ruling| _ = add_new(&mut report.denials, ruling));
        if requests.fault.is_some() && !std::mem::replace(&mut requests.is_fault_told, true) {
            report.notices.extend(requests.fault.clone());
        }
        report
    }

    fn lock(&self) -> MutexGuard<'_, Requests> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Requests {
    fn next_id(&mut self) -> RequestId {
        self.started += 1;
        RequestId(self.started)
    }

    /// The request that started `command`. Without that number, it is known only if no other was running.
    fn cause_of(&self, command: Option<u32>) -> Option<usize> {
        // A fresh jail counts its commands from the start again, so the latest is meant.
        let mut jailed = self.known.iter().enumerate().rev().filter(|(_, it)| it.place == Place::Jail);
        if command.is_some() {
            return jailed.find(|(_, it)| Some(it.command) == command).map(|(index, _)| index);
        }
        let mut running = jailed.filter(|(_, it)| matches!(it.progress, RequestState::Running(_)));
        running.next().filter(|_| running.next().is_none()).map(|(index, _)| index)
    }

    fn forget_oldest(&mut self) {
        let mut excess = self.known.iter().filter(|it| it.is_logged).count().saturating_sub(MAX_ENDED);
        self.known.retain(|it| {
            let goes = it.is_logged && excess > 0;
            excess -= usize::from(goes);
            if goes && it.place == Place::Jail {
                self.last_forgotten = self.last_forgotten.max(it.command);
            }
            !goes
        });
    }

    fn note(&mut self, written: Result<()>) {
        self.fault = self.fault.take().or(written.err().map(|error| format!("{error:#}")));
    }
}

impl KnownRequest {
    fn new(
        id: RequestId,
        purpose: Purpose,
        directory: PathBuf,
        place: Place,
        command: u32,
        progress: RequestState,
    ) -> Self {
        let (denials, notices, untold, is_job, is_logged) = Default::default();
        Self { id, purpose, directory, place, command, progress, denials, notices, untold, is_job, is_logged }
    }

    /// `None` while it runs.
    fn ending(&mut self) -> Option<Option<Exit>> {
        let exit = match &self.progress {
            RequestState::Ended(exit) => *exit,
            RequestState::Running(process) => {
                process.wait(Duration::ZERO).map_or(Some(None), |it| it.map(Some))?
            }
        };
        self.progress = RequestState::Ended(exit);
        Some(exit)
    }

    fn add(&mut self, ruling: Ruling) {
        self.is_logged &= !add_new(&mut self.denials, ruling);
    }

    /// The denials that its failure, or an error in its output, may be due to.
    fn explain(&mut self, explainer: &Explainer, output: &str) -> Vec<Ruling> {
        let has_failed = matches!(self.ending(), Some(Some(Exit::Code(1..))));
        // What a file tool returns is no error message.
        let has_read_a_file = !has_failed && !matches!(self.purpose, Purpose::Command(_));
        if has_read_a_file || self.place == Place::Outside {
            return Vec::new();
        }
        let causes = explainer.causes(&Evidence {
            failed: has_failed.then_some(&self.purpose),
            directory: (!self.is_job).then_some(&self.directory),
            output,
            facts: &self.untold,
        });
        self.untold.retain(|fact| causes.iter().all(|told| told.attempt != fact.attempt));
        causes
    }

    fn quoted_line(&self) -> Option<String> {
        let Purpose::Command(line) = &self.purpose else { return None };
        Some(line.chars().take(MAX_QUOTED_CHARS).collect())
    }
}

/// Says whether it was added.
fn add_new(rulings: &mut Vec<Ruling>, ruling: Ruling) -> bool {
    let is_new = rulings.len() < MAX_DENIALS && rulings.iter().all(|known| known.attempt != ruling.attempt);
    rulings.extend(is_new.then_some(ruling));
    is_new
}
