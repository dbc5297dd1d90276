//! The lock that a change holds, from its checks until it has been made.

use std::ops::{Deref, DerefMut};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::RwLockWriteGuard;

use rustix::fs::CWD;
use rustix::io::Errno;

use super::ledger::PriorVersion;
use super::resolve::{FileFacts, FolderEntry, OpenFile, Resolver};
use super::rules::Rules;
use super::state::Supervisor;
use crate::AbsPath;
use crate::guard::{Change, Decision, Question};
use crate::saving::SaveReason;

/// Only the supervisor changes files for the jail, so while this lock is held, no command can swap what
/// was checked.
pub struct ChangeLock<'a> {
    rules: RwLockWriteGuard<'a, Rules>,
    resolver: &'a Resolver,
}

/// A [`Decision`] other than `Fail`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GuardAnswer {
    Proceed,
    Stage,
    Done,
}

impl Supervisor {
    pub(super) fn lock_for_change(&self) -> ChangeLock<'_> {
        let mut rules = self.rules_mut();
        rules.guard.begin_change();
        ChangeLock { rules, resolver: &self.resolver }
    }
}

impl ChangeLock<'_> {
    /// Call it before `file` is changed in place.
    pub fn save(&mut self, file: &OpenFile) -> Result<PriorVersion, Errno> {
        self.ledger.save(&file.path, file.is_named.then_some(file.facts), SaveReason::Write)
    }

    /// Call it before `entry` is removed or replaced.
    pub fn save_entry(&mut self, entry: &FolderEntry) -> Result<PriorVersion, Errno> {
        self.ledger.save(&entry.path, entry.existing, SaveReason::Unlink)
    }

    /// `held` are the files and folders through which the change will be made.
    pub fn ask(
        &mut self,
        change: Change,
        command: Option<u32>,
        file: Option<BorrowedFd<'_>>,
        held: &[&OpenFile],
    ) -> Result<GuardAnswer, Errno> {
        let is_created = |path: &&AbsPath| {
            FileFacts::at(CWD, &***path).is_ok_and(|it| self.ledger.has_created(it.identity))
        };
        let created = change.paths().filter(is_created).cloned().collect();
        let (decision, renewals) = self.guard.ask(&Question { change, command, created }, file)?;
        self.shared_temp().into_iter().for_each(|temp| temp.renewed(&renewals));
        let permission = match decision {
            Decision::Proceed => GuardAnswer::Proceed,
            Decision::Stage => GuardAnswer::Stage,
            Decision::Done => return Ok(GuardAnswer::Done),
            Decision::Fail(errno) => return Err(Errno::from_raw_os_error(errno)),
        };
        // If another jail moved a held file before the host looked, the host judged a different file.
        let are_in_place = held.iter().all(|found| self.resolver.is_in_place(found));
        if are_in_place { Ok(permission) } else { Err(Errno::STALE) }
    }
}

pub fn absolute(path: &Path) -> Result<AbsPath, Errno> {
    AbsPath::new(path).map_err(|_| Errno::INVAL)
}

impl Deref for ChangeLock<'_> {
    type Target = Rules;

    fn deref(&self) -> &Rules {
        &self.rules
    }
}

impl DerefMut for ChangeLock<'_> {
    fn deref_mut(&mut self) -> &mut Rules {
        &mut self.rules
    }
}

impl Drop for ChangeLock<'_> {
    fn drop(&mut self) {
        self.rules.guard.end_change();
    }
}
