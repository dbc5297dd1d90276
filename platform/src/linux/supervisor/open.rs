//! `open`, and the check that every call on an existing file goes through.

use std::os::fd::OwnedFd;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::Supervisor;
use super::caller::{Caller, Named};
use super::listener::Answer;
use super::resolve::{self, Facts, Found};
use super::rules::{Permit, Rules, Want};

impl Supervisor {
    pub(super) fn check(
        &self,
        rules: &Rules,
        caller: &Caller,
        found: &Found,
        want: Want,
    ) -> Result<Permit, Errno> {
        // The supervisor could open its own memory, so this is more than privacy.
        if resolve::process_of(&found.path).is_some_and(|pid| !self.resolver.is_command(caller, pid)) {
            return Err(Errno::NOENT);
        }
        rules.check(&found.path, Some(found.facts), want)
    }

    pub(super) fn open(
        &self,
        caller: &Caller,
        named: Named,
        flags: i32,
        mode: Mode,
    ) -> Result<Answer, Errno> {
        let asked = OFlags::from_bits_retain(flags as u32);
        // The supervisor leads a session, and must not pick up a terminal.
        let flags = asked | OFlags::CLOEXEC | OFlags::NOCTTY;
        let close_on_exec = asked.contains(OFlags::CLOEXEC);
        let must_be_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let named = Named { follow: !must_be_new && !flags.contains(OFlags::NOFOLLOW), ..named };
        if flags.contains(OFlags::TMPFILE) {
            return Ok(Answer::Descriptor {
                fd: self.create_unnamed(caller, &named, flags, mode)?,
                close_on_exec,
            });
        }

        // Another process may create or remove the file between the two steps.
        for _ in 0..100 {
            let rules = self.rules();
            match self.resolver.find(caller, &named) {
                Ok(_) if must_be_new => drop(rules),
                Ok(found) => return self.open_existing(&rules, caller, found, flags, close_on_exec),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) if flags.contains(OFlags::CREATE) => {
                    drop(rules)
                }
                Err(errno) => return Err(errno),
            }
            match self.create(caller, &named, flags, mode) {
                Err(Errno::EXIST) if !must_be_new => {}
                created => return Ok(Answer::Descriptor { fd: created?, close_on_exec }),
            }
        }
        Err(Errno::EXIST)
    }

    fn open_existing(
        &self,
        rules: &Rules,
        caller: &Caller,
        found: Found,
        flags: OFlags,
        close_on_exec: bool,
    ) -> Result<Answer, Errno> {
        let kind = found.facts.kind;
        match kind {
            FileType::Directory if flags.contains(OFlags::CREATE) => return Err(Errno::ISDIR),
            FileType::Directory => {}
            _ if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR),
            FileType::Symlink => return Err(Errno::LOOP),
            _ => {}
        }
        let flags = flags - OFlags::CREATE - OFlags::NOFOLLOW;
        let answer = move |fd| Answer::Descriptor { fd, close_on_exec };
        if kind == FileType::CharacterDevice
            && let Some(terminal) = self.terminals.open(caller, &found, flags)
        {
            return terminal.map(answer);
        }

        let writes = flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
        match self.check(rules, caller, &found, if writes { Want::Write } else { Want::Read })? {
            Permit::StandIn(file) => rustix::fs::open(&*file, flags, Mode::empty()).map(answer),
            // Opening a FIFO waits for its other end.
            Permit::Itself if kind == FileType::Fifo => Ok(Answer::Later(Box::new(move || {
                rustix::fs::open(found.by_name(), flags, Mode::empty()).map(answer)
            }))),
            Permit::Itself => self.resolver.reopen(&found, flags).map(answer),
        }
    }

    fn create(&self, caller: &Caller, named: &Named, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
        let mut rules = self.rules_for_change();
        let mut entry = self.resolver.entry(caller, named)?;
        // Creating through a dangling link creates its target.
        for _ in 0..40 {
            match entry.occupant {
                _ if entry.name.ends_with(b"/") => return Err(Errno::ISDIR),
                None => {
                    rules.check_entry(&entry)?;
                    caller.adopt_umask()?;
                    // With `EXCL`, the kernel follows no link that the host may just have put there.
                    let fd =
                        rustix::fs::openat(&entry.folder.fd, &entry.name[..], flags | OFlags::EXCL, mode)?;
                    rules.created(&entry.path, Facts::at(&fd, c"")?);
                    return Ok(fd);
                }
                Some(facts) if facts.kind == FileType::Symlink && named.follow => {
                    entry = self.resolver.behind(caller, entry)?;
                }
                Some(_) => return Err(Errno::EXIST),
            }
        }
        Err(Errno::LOOP)
    }

    fn create_unnamed(
        &self,
        caller: &Caller,
        named: &Named,
        flags: OFlags,
        mode: Mode,
    ) -> Result<OwnedFd, Errno> {
        let mut rules = self.rules_for_change();
        let folder = self.resolver.find(caller, named)?;
        let unnamed = folder.path.join("#");
        rules.check(&unnamed, None, Want::Change)?;
        caller.adopt_umask()?;
        let fd = rustix::fs::openat(&folder.fd, c".", flags, mode)?;
        rules.created(&unnamed, Facts::at(&fd, c"")?);
        Ok(fd)
    }
}
