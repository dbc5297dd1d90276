//! `open`, and the check that every call on an existing file goes through.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::caller::{Caller, PathArgument};
use super::change_lock::ChangeLock;
use super::ledger::PriorVersion;
use super::listener::{CallResult, Opened};
use super::resolve::{self, FileFacts, OpenFile};
use super::rules::{Intent, Permit, Rules};
use super::snapshots::Readable;
use super::staging::InitialContents;
use super::state::Supervisor;
use crate::ledger::ChangeKind;
use crate::linux::privileges::overriding_modes;
use crate::secrets::has_login;

/// An open that has none of these only reads.
pub const CHANGING_FLAGS: [i32; 5] =
    [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC, libc::O_TMPFILE & !libc::O_DIRECTORY];

impl Supervisor {
    pub(super) fn check(
        &self,
        rules: &Rules,
        caller: &Caller,
        found: &OpenFile,
        intent: Intent,
    ) -> Result<Permit, Errno> {
        self.check_process(caller, &found.path)?;
        // The file was unlinked from this path, and its other hard links could be in protected places.
        let is_elsewhere = !found.is_named && found.facts.links > 0;
        if intent != Intent::Read && is_elsewhere && !rules.ledger.has_created(found.facts.identity) {
            return Err(Errno::STALE);
        }
        rules.check(caller, &found.path, Some(found.facts), intent)
    }

    /// Other processes' `/proc` entries are hidden. Otherwise a command could have the supervisor open its own
    /// memory.
    pub(super) fn check_process(&self, caller: &Caller, path: &Path) -> Result<(), Errno> {
        let is_hidden = resolve::process_of(path).is_some_and(|pid| !self.resolver.is_command(caller, pid));
        if is_hidden { Err(Errno::NOENT) } else { Ok(()) }
    }

    pub(super) fn open(
        &'static self,
        caller: &Caller,
        named: PathArgument,
        flags: i32,
        mode: Mode,
    ) -> Result<CallResult, Errno> {
        let only_reads = CHANGING_FLAGS.iter().all(|flag| flags & flag == 0);
        let flags = OFlags::from_bits_retain(flags as u32);
        let must_be_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let named = PathArgument { follow: !must_be_new && !flags.contains(OFlags::NOFOLLOW), ..named };
        if only_reads {
            let rules = self.rules();
            let found = self.resolver.find(caller, &named)?;
            return self.open_unchanged(&rules, caller, found, flags);
        }

        let mut rules = self.lock_for_change();
        if flags.contains(OFlags::TMPFILE) {
            return self.create_unnamed(&mut rules, caller, &named, flags, mode);
        } else if must_be_new {
            return self.create(&mut rules, caller, &named, flags, mode);
        }
        // The host may create or remove the file between the two steps.
        for _ in 0..100 {
            match self.resolver.find(caller, &named) {
                Ok(found) => return self.open_existing(&mut rules, caller, found, flags),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) if flags.contains(OFlags::CREATE) => {}
                Err(errno) => return Err(errno),
            }
            match self.create(&mut rules, caller, &named, flags, mode) {
                Err(Errno::EXIST) => {}
                created => return created,
            }
        }
        Err(Errno::EXIST)
    }

    fn open_existing(
        &'static self,
        rules: &mut ChangeLock<'_>,
        caller: &Caller,
        found: OpenFile,
        flags: OFlags,
    ) -> Result<CallResult, Errno> {
        let writes = flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
        if !writes || found.facts.kind != FileType::RegularFile || flags.contains(OFlags::DIRECTORY) {
            return self.open_unchanged(rules, caller, found, flags);
        }
        self.check(rules, caller, &found, Intent::Write)?;
        if flags & OFlags::ACCMODE != OFlags::WRONLY {
            if rules.is_redacted(&found.path) && has_login(&found.path) {
                return Err(Errno::ACCESS);
            }
            // The open below may override the file's mode, which is only meant for writing.
            self.resolver.reopen(&found, own_flags(OFlags::RDONLY))?;
        }
        if let Some(staged) =
            self.stage_if_guarded(rules, caller, InitialContents::Existing(&found), own_flags(flags))?
        {
            return Ok(answer(staged, Opened::InMemory, flags));
        }
        let earlier = rules.save(&found)?;
        let found = self.unshared(rules, found)?;
        let open = || self.resolver.reopen(&found, own_flags(flags) - OFlags::CREATE - OFlags::NOFOLLOW);
        let fd = rules.ledger.record(ChangeKind::Changed, (&found.path, None), earlier, open)?;
        self.follow_writer(rules, caller, &found.path, found.facts);
        Ok(answer(fd, Opened::File, flags))
    }

    /// Opens for reading, or for writing to something that stores nothing: a pipe, a terminal or a device.
    fn open_unchanged(
        &self,
        rules: &Rules,
        caller: &Caller,
        found: OpenFile,
        asked: OFlags,
    ) -> Result<CallResult, Errno> {
        let kind = found.facts.kind;
        match kind {
            FileType::Directory if asked.contains(OFlags::CREATE) => return Err(Errno::ISDIR),
            FileType::Directory => {}
            _ if asked.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR),
            FileType::Symlink => return Err(Errno::LOOP),
            _ => {}
        }
        let flags = own_flags(asked) - OFlags::CREATE - OFlags::NOFOLLOW;
        let writes = flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
        let is_plain = matches!(kind, FileType::RegularFile | FileType::Directory);
        let snapshot = |fd| answer(fd, Opened::InMemory, asked);
        let answer = move |fd| answer(fd, if is_plain { Opened::File } else { Opened::Stream }, asked);
        if kind == FileType::CharacterDevice
            && let Some(terminal) = self.terminals.open(caller, &found, flags)
        {
            return terminal.map(answer);
        }

        match self.check(rules, caller, &found, if writes { Intent::Write } else { Intent::Read })? {
            Permit::StandIn(file) => rustix::fs::open(&*file, flags, Mode::empty()).map(answer),
            Permit::Itself if kind == FileType::Directory && rules.hides_names_in(&found.path) => {
                let fd = self.resolver.reopen(&found, flags)?;
                self.open_listing(caller, fd, found, asked.contains(OFlags::CLOEXEC))
            }
            // Opening a FIFO blocks until its other end is open. An anonymous pipe, which has no path,
            // never blocks.
            Permit::Itself if kind == FileType::Fifo && found.path.is_absolute() => {
                let open = move || rustix::fs::open(found.proc_path(), flags, Mode::empty()).map(answer);
                Ok(CallResult::Later(Box::new(open)))
            }
            Permit::Itself if kind == FileType::RegularFile => match self.for_reading(rules, found)? {
                Readable::Itself(found) => self.resolver.reopen(&found, flags).map(answer),
                Readable::Snapshot(copy) => Ok(snapshot(copy)),
                Readable::Changed => rustix::fs::open(&**rules.stand_in()?, flags, Mode::empty()).map(answer),
            },
            Permit::Itself => self.resolver.reopen(&found, flags).map(answer),
        }
    }

    fn create(
        &'static self,
        rules: &mut ChangeLock<'_>,
        caller: &Caller,
        named: &PathArgument,
        flags: OFlags,
        mode: Mode,
    ) -> Result<CallResult, Errno> {
        let mut entry = self.entry_to_create(rules, caller, named)?;
        // Creating through a dangling link creates its target.
        for _ in 0..resolve::MAX_LINKS {
            match entry.existing {
                _ if entry.name.ends_with(b"/") => return Err(Errno::ISDIR),
                None => break,
                Some(facts) if facts.kind == FileType::Symlink && named.follow => {
                    entry = self.resolver.symlink_target(caller, entry)?;
                }
                Some(_) => return Err(Errno::EXIST),
            }
        }
        entry.existing.map_or(Ok(()), |_| Err(Errno::LOOP))?;
        rules.check_entry(caller, &entry)?;
        if let Some(staged) = self.stage_if_guarded(
            rules,
            caller,
            InitialContents::New { entry: &entry, mode },
            own_flags(flags),
        )? {
            return Ok(answer(staged, Opened::InMemory, flags));
        }
        self.adopt_umask(caller)?;
        // With `EXCL`, the kernel follows no link that the host may just have put there.
        let open =
            || rustix::fs::openat(&entry.folder.fd, &entry.name[..], own_flags(flags) | OFlags::EXCL, mode);
        let fd =
            rules.ledger.record(ChangeKind::Created, (&entry.path, None), PriorVersion::NOTHING, open)?;
        let facts = FileFacts::at(&fd, c"")?;
        rules.created(&entry.path, facts);
        self.follow_writer(rules, caller, &entry.path, facts);
        Ok(answer(fd, Opened::File, flags))
    }

    fn create_unnamed(
        &self,
        rules: &mut ChangeLock<'_>,
        caller: &Caller,
        named: &PathArgument,
        flags: OFlags,
        mode: Mode,
    ) -> Result<CallResult, Errno> {
        let folder = self.resolver.find(caller, named)?;
        let unnamed = folder.path.join("#");
        rules.check(caller, &unnamed, None, Intent::Change)?;
        self.adopt_umask(caller)?;
        let fd = overriding_modes(|| rustix::fs::openat(&folder.fd, c".", own_flags(flags), mode))?;
        rules.created(&unnamed, FileFacts::at(&fd, c"")?);
        Ok(answer(fd, Opened::File, flags))
    }
}

/// The flags for the supervisor's own `open`. It leads a session, so it must not acquire a controlling
/// terminal.
fn own_flags(asked: OFlags) -> OFlags {
    asked | OFlags::CLOEXEC | OFlags::NOCTTY
}

fn answer(fd: OwnedFd, opened: Opened, asked: OFlags) -> CallResult {
    CallResult::Descriptor { fd, opened, close_on_exec: asked.contains(OFlags::CLOEXEC) }
}
