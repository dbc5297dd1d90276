//! The running jail and its protection, and the update that keeps the two in step.

use std::ffi::OsString;
use std::io::{PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use autohand_sandbox::{
    Backend, GuardFiles, Jail, PortForwards, Process, Program, ProxyPort, Questions, Reads, Sites,
    TEMP_FOLDERS,
};

use crate::broker::commit_notices::CommitNotices;
use crate::broker::explain::ExplainContext;
use crate::broker::guard::SharedGuard;
use crate::broker::launcher::{HelperCommand, Launcher};
use crate::broker::masks::Phase;
use crate::broker::network::HostReports;
use crate::broker::protection::Protection;
use crate::broker::session_jails::{self, SessionJails};
use crate::broker::settings::keys::PUBLISH_PORTS_KEY;

const PREPARE_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct JailState {
    pub(super) launcher: Launcher,
    pub(super) explaining: Arc<ExplainContext>,
    /// The ports on which the user has been told that a server listens in vain.
    pub(super) told_ports: Vec<u16>,
    /// `None` once they have been told.
    pub(super) commit_notices: Option<CommitNotices>,
    pub(super) protection: Protection,
    pub(super) proxy_port: Option<ProxyPort>,
    pub(super) jail: Option<Jail>,
    /// The file that `jail` writes its ledger to.
    pub(super) ledger: PathBuf,
    pub(super) session: SessionJails,
    pub(super) ports: Option<PortForwards>,
    /// Wakes the watching thread when a decision of the guard has made the restrictions out of date.
    pub(super) wake: Arc<PipeWriter>,
    /// The commands that had not exited at the last update.
    pub(super) running: Vec<Arc<Process>>,
    /// Whether the jail has had a process since it was last seen empty.
    pub(super) was_active: bool,
    pub(super) has_run: bool,
    /// Since the watching thread last looked.
    pub(super) has_spawned: bool,
    /// It waits with no timeout, since the jail has no process.
    pub(super) is_watcher_asleep: bool,
    pub(super) is_closed: bool,
    pub(super) reports: HostReports,
    pub(super) notices: Vec<String>,
}

impl JailState {
    pub(super) fn adopt(&mut self, jail: Jail) -> Result<()> {
        self.open_ports(&jail)?;
        let Protection { guard, store, .. } = &self.protection;
        let temp = TEMP_FOLDERS.iter().filter_map(|folder| Path::new(folder).canonicalize().ok());
        let shares_temp = self.launcher.backends != [Backend::Bubblewrap];
        guard.lock().start(temp.filter(|_| shares_temp).collect::<Vec<PathBuf>>())?;
        let ledger;
        (self.ledger, ledger) = store.new_ledger()?;
        if let Some(questions) = jail.connect_guard(&GuardFiles { ledger, lock: store.change_lock()? })? {
            let (guard, wake) = (guard.clone(), Arc::clone(&self.wake));
            std::thread::Builder::new().spawn(move || answer(&questions, &guard, &wake))?;
        }
        let sites = guard.lock().take_sites();
        jail.guard(sites)?;
        self.session.log().inspect(|log| session_jails::track(&jail, &self.ledger, log));
        (self.jail, self.running) = (Some(jail), Vec::new());
        Ok(())
    }

    pub(super) fn open_ports(&mut self, jail: &Jail) -> Result<()> {
        // The ports that were published so far must be free again.
        self.ports = None;
        let ports = self.ports.insert(jail.forward_ports(&self.launcher.policy, self.proxy_port.as_ref())?);
        for (port, error) in &ports.unpublished {
            self.notices.push(format!("port {port} of {PUBLISH_PORTS_KEY} is not published: {error}"));
        }
        Ok(())
    }

    pub(super) fn seed(&mut self, seeds: Vec<Vec<OsString>>) {
        for arguments in seeds {
            if let Err(error) =
                self.run_helper(Program::Builtin("seed".into(), arguments), Path::new("/"), Reads::Native)
            {
                self.notices.push(format!("a step in preparing the jail failed: {error}"));
            }
        }
    }

    /// After a failure, as when a job holds the index's lock, `git status` has the same effect.
    pub(super) fn refresh_index(&mut self) {
        let has_stand_ins = self.launcher.backends.iter().all(|backend| backend.has_stand_ins());
        if std::mem::take(&mut self.protection.is_refresh_due) && has_stand_ins {
            for (program, directory) in self.protection.masks.index_refreshes(&self.launcher.policy) {
                let _ = self.run_helper(program, &directory, Reads::Supervised);
            }
            self.protection.masks.note_indexes();
        }
    }

    fn run_helper(&self, program: Program, directory: &Path, reads: Reads) -> Result<Vec<u8>> {
        let env = self.launcher.env.clone();
        let command = HelperCommand { program, directory, env, input: &[], timeout: PREPARE_TIMEOUT, reads };
        command.run_in(self.jail.as_ref().context("there is no jail")?)
    }

    /// Brings the guard and the restrictions up to date. After any error the jail is ended, so that it never
    /// runs unguarded.
    pub(super) fn update(&mut self, phase: Phase) -> Result<()> {
        self.try_to_update(phase).inspect_err(|error| self.end_jail(error))
    }

    fn try_to_update(&mut self, phase: Phase) -> Result<()> {
        let was_active = self.was_active;
        if was_active && phase != Phase::During {
            let is_idle = self.jail.as_ref().map_or(Ok(true), Jail::is_idle).unwrap_or_else(|error| {
                self.end_jail(&error.into());
                true
            });
            self.was_active = !is_idle;
        }
        let has_jail = self.jail.is_some();
        self.running.retain(|process| has_jail && matches!(process.wait(Duration::ZERO), Ok(None)));
        let in_force = (was_active && !self.protection.is_supervised()).then(|| self.protection.policy());
        let sites = {
            let mut guard = self.protection.guard.lock();
            guard.pass(in_force.as_ref())?;
            guard.lock_shared().map(|_held| guard.catch_up())?;
            guard.settle(&|command| self.running.iter().any(|process| process.id() == command))?;
            let rewritten = std::mem::take(&mut guard.rewritten);
            self.session.log().inspect(|log| rewritten.into_iter().for_each(|it| log.add_rewrite(it)));
            if self.running.is_empty() {
                guard.forget_removed();
            }
            guard.take_sites()
        };
        // With no process, the masks can wait for the next request. By then the user's git has finished, and a
        // file that it has just checked out is seen to be committed.
        let can_wait = phase == Phase::During && !was_active;
        let must_restrict =
            !can_wait && self.protection.update(self.jail.as_ref(), phase, &mut self.notices)?;
        let Some(jail) = self.jail.as_ref().filter(|_| phase != Phase::AfterTheLast) else { return Ok(()) };
        if must_restrict {
            jail.restrict(self.protection.restrictions())?;
        }
        if sites != Sites::default() {
            jail.guard(sites)?;
        }
        Ok(())
    }

    pub(super) fn take_notices(&mut self) -> Vec<String> {
        let due = self.commit_notices.take_if(|notices| notices.are_due());
        self.notices.extend(due.into_iter().flat_map(|due| due.notices(&self.launcher.policy)));
        self.notices.extend(self.reports.take_notices());
        self.notices.extend(self.protection.masks.take_notice());
        self.notices.extend(self.protection.guard.lock().take_notices());
        std::mem::take(&mut self.notices)
    }

    /// A process that has dropped its command's mark can only be killed by ending the jail.
    pub(super) fn kill_commands(&mut self) {
        self.jail.take_if(|jail| !matches!(jail.kill_all().and_then(|()| jail.is_idle()), Ok(true)));
    }

    pub(super) fn end_jail(&mut self, cause: &anyhow::Error) {
        let ended = if self.jail.take().is_some() { "the jail was ended: " } else { "" };
        let notice = format!("{ended}{cause:#}");
        if !self.notices.iter().any(|earlier| earlier.ends_with(&notice)) {
            self.notices.push(notice);
        }
    }
}

/// Ends with the jail. If it ends sooner, the supervisor fails every change that it would ask about.
fn answer(questions: &Questions, guard: &SharedGuard, mut wake: &PipeWriter) -> Result<()> {
    while let Some((question, staged)) = questions.next() {
        let mut guard = guard.lock();
        let _held = guard.lock_exclusive()?;
        let (decision, cases) = guard.decide(&question, staged.as_ref());
        questions.decide(decision, &std::mem::take(&mut guard.renewals))?;
        guard.changed(&question.change, cases);
        questions.resume(&guard.take_sites())?;
        let _ = guard.are_restrictions_stale.then(|| wake.write(b"!"));
    }
    Ok(())
}
