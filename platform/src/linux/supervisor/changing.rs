//! The hold that a change has on the jail's folders, from its checks to its end.

use std::ops::{Deref, DerefMut};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::RwLockWriteGuard;

use rustix::fs::CWD;
use rustix::io::Errno;

use super::resolve::{FileFacts, OpenFile, Resolver};
use super::rules::Rules;
use super::state::Supervisor;
use crate::AbsPath;
use crate::guard::{Change, Decision, Question};

/// No command can change a folder by itself, so while this lasts, what was checked is still there.
pub struct Changing<'a> {
    rules: RwLockWriteGuard<'a, Rules>,
    resolver: &'a Resolver,
}

/// A [`Decision`] that is no failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    Proceed,
    Stage,
    Done,
}

impl Supervisor {
    pub(super) fn changing(&self) -> Changing<'_> {
        let mut rules = self.rules_mut();
        rules.asking.begin_change();
        Changing { rules, resolver: &self.resolver }
    }
}

impl Changing<'_> {
    /// `held` are the files and folders through which the change will be made.
    pub fn ask(
        &mut self,
        change: Change,
        command: Option<u32>,
        file: Option<BorrowedFd<'_>>,
        held: &[&OpenFile],
    ) -> Result<Permission, Errno> {
        let is_created = |path: &&AbsPath| {
            FileFacts::at(CWD, &***path).is_ok_and(|it| self.ledger.has_created(it.identity))
        };
        let created = change.paths().filter(is_created).cloned().collect();
        let consent = match self.asking.ask(&Question { change, command, created }, file)? {
            Decision::Proceed => Permission::Proceed,
            Decision::Stage => Permission::Stage,
            Decision::Done => return Ok(Permission::Done),
            Decision::Fail(errno) => return Err(Errno::from_raw_os_error(errno)),
        };
        // Another jail may have moved one before the host looked, and then it judged another place.
        let are_in_place = held.iter().all(|found| self.resolver.is_in_place(found));
        if are_in_place { Ok(consent) } else { Err(Errno::STALE) }
    }
}

pub fn absolute(path: &Path) -> Result<AbsPath, Errno> {
    AbsPath::new(path).map_err(|_| Errno::INVAL)
}

impl Deref for Changing<'_> {
    type Target = Rules;

    fn deref(&self) -> &Rules {
        &self.rules
    }
}

impl DerefMut for Changing<'_> {
    fn deref_mut(&mut self) -> &mut Rules {
        &mut self.rules
    }
}

impl Drop for Changing<'_> {
    fn drop(&mut self) {
        self.rules.asking.end_change();
    }
}
