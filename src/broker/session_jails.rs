//! The jails of one session, and the log in which the running task learns what they change.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use autohand_sandbox::{Jail, SaveReply, SaveRequest};

use super::guard::Rewrite;
use super::run_record::RunRecord;

/// One task's record of who changed what.
pub trait ChangeLog: Send + Sync {
    /// The task's changes are in this ledger, from the offset `start` on.
    fn add_ledger(&self, ledger: &Path, start: u64);

    /// See [`autohand_sandbox::SaveReason::Arrival`].
    fn saved_names(&self) -> Vec<String>;

    /// The jail waits for the reply.
    fn save(&self, request: &SaveRequest) -> SaveReply;

    fn add_rewrite(&self, rewrite: Rewrite);

    /// A process of the task's can change files with no ledger.
    fn note_unsupervised(&self);
}

/// Something that runs a session's processes.
pub(super) trait Tracked: Send + Sync {
    fn start_tracking(&self, log: &Arc<dyn ChangeLog>);

    fn stop_tracking(&self);
}

/// Clones share one list.
#[derive(Clone, Default)]
pub struct SessionJails {
    members: Arc<Mutex<Members>>,
    pub record: RunRecord,
}

#[derive(Default)]
struct Members {
    all: Vec<Weak<dyn Tracked>>,
    log: Option<Arc<dyn ChangeLog>>,
}

impl SessionJails {
    /// Covers the jails that start later too.
    pub fn start_tracking(&self, log: Arc<dyn ChangeLog>) {
        self.lock().log = Some(Arc::clone(&log));
        self.members().iter().for_each(|member| member.start_tracking(&log));
    }

    pub fn stop_tracking(&self) {
        self.members().iter().for_each(|member| member.stop_tracking());
        self.lock().log = None;
    }

    /// `None` between tasks.
    pub(super) fn log(&self) -> Option<Arc<dyn ChangeLog>> {
        self.lock().log.clone()
    }

    pub(super) fn add(&self, member: &Arc<impl Tracked + 'static>) {
        let mut members = self.lock();
        members.all.retain(|member| member.strong_count() > 0);
        members.all.push(Arc::downgrade(member) as Weak<dyn Tracked>);
    }

    fn members(&self) -> Vec<Arc<dyn Tracked>> {
        self.lock().all.iter().filter_map(Weak::upgrade).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Members> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The executor for commands outside the sandbox.
impl Tracked for Mutex<Option<Jail>> {
    fn start_tracking(&self, log: &Arc<dyn ChangeLog>) {
        let executor = self.lock().unwrap_or_else(PoisonError::into_inner);
        if executor.as_ref().is_some_and(|executor| !matches!(executor.is_idle(), Ok(true))) {
            log.note_unsupervised();
        }
    }

    fn stop_tracking(&self) {}
}

/// Has `log` told of what `jail` changes. `ledger` is the file that it writes.
pub(super) fn track(jail: &Jail, ledger: &Path, log: &Arc<dyn ChangeLog>) {
    let Ok(Some(requests)) = jail.track_versions(log.saved_names()) else { return log.note_unsupervised() };
    log.add_ledger(ledger, requests.ledger_start);
    // Without the thread, the supervisor refuses what it would have asked about.
    let log = Arc::clone(log);
    let _ = std::thread::Builder::new().spawn(move || requests.serve(|request| log.save(&request)));
}
