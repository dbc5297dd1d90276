//! Calls that add, remove or move a name in a folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{AtFlags, FileType, Mode, RenameFlags};
use rustix::io::Errno;

use super::caller::{Caller, PathArgument};
use super::change_lock::{ChangeLock, GuardAnswer, absolute};
use super::ledger::PriorVersion;
use super::listener::{CallResult, DONE};
use super::resolve::FolderEntry;
use super::rules::{Intent, Rules};
use super::state::Supervisor;
use crate::AbsPath;
use crate::guard::Change;
use crate::ledger::ChangeKind;

impl Supervisor {
    pub(super) fn make_folder(
        &self,
        caller: &Caller,
        named: PathArgument,
        mode: Mode,
    ) -> Result<CallResult, Errno> {
        self.add(caller, &named, Rules::check_entry, Change::MakeFolder, |entry| {
            self.adopt_umask(caller)?;
            rustix::fs::mkdirat(&entry.folder.fd, &entry.name[..], mode)
        })
    }

    pub(super) fn make_node(
        &self,
        caller: &Caller,
        named: PathArgument,
        mode: i32,
    ) -> Result<CallResult, Errno> {
        let kind = match mode as u32 & libc::S_IFMT {
            0 | libc::S_IFREG => FileType::RegularFile,
            libc::S_IFIFO => FileType::Fifo,
            libc::S_IFSOCK => FileType::Socket,
            _ => return Err(Errno::PERM),
        };
        self.add(caller, &named, Rules::check_entry, Change::MakeNode, |entry| {
            self.adopt_umask(caller)?;
            rustix::fs::mknodat(&entry.folder.fd, &entry.name[..], kind, Mode::from_raw_mode(mode as u32), 0)
        })
    }

    pub(super) fn make_symlink(
        &self,
        caller: &Caller,
        target: &[u8],
        named: PathArgument,
    ) -> Result<CallResult, Errno> {
        if target.is_empty() {
            return Err(Errno::NOENT);
        }
        let change = |path| Change::MakeSymlink { path, target: OsStr::from_bytes(target).into() };
        self.add(caller, &named, Rules::check_arrival, change, |entry| {
            rustix::fs::symlinkat(target, &entry.folder.fd, &entry.name[..])
        })
    }

    pub(super) fn add(
        &self,
        caller: &Caller,
        named: &PathArgument,
        check: fn(&Rules, &Caller, &FolderEntry) -> Result<(), Errno>,
        change: impl FnOnce(AbsPath) -> Change,
        create: impl Fn(&FolderEntry) -> Result<(), Errno>,
    ) -> Result<CallResult, Errno> {
        let mut rules = self.lock_for_change();
        let entry = self.vacant_entry(&rules, caller, named)?;
        check(&rules, caller, &entry)?;
        if rules.guard.covers(&entry.path) {
            rules.ask(change(absolute(&entry.path)?), caller.command(), None, &[&entry.folder])?;
        }
        rules
            .ledger
            .record(ChangeKind::Created, (&entry.path, None), PriorVersion::NOTHING, || create(&entry))?;
        let facts = entry.stat_again()?;
        if facts.kind == FileType::Symlink {
            let target = rustix::fs::readlinkat(&entry.folder.fd, &entry.name[..], Vec::new())?;
            rules.secrets.linked(&entry.path, OsStr::from_bytes(target.as_bytes()).as_ref());
        }
        rules.created(&entry.path, facts);
        Ok(DONE)
    }

    /// `EEXIST` comes before any refusal, or `mkdir -p` would stop at the first read-only folder.
    fn vacant_entry(
        &self,
        rules: &Rules,
        caller: &Caller,
        named: &PathArgument,
    ) -> Result<FolderEntry, Errno> {
        let entry = self.entry_to_create(rules, caller, named)?;
        if entry.existing.is_some() { Err(Errno::EXIST) } else { Ok(entry) }
    }

    /// On bubblewrap a hidden folder is simply absent, so `ENOENT` there is recorded as a denial.
    pub(super) fn entry_to_create(
        &self,
        rules: &Rules,
        caller: &Caller,
        named: &PathArgument,
    ) -> Result<FolderEntry, Errno> {
        self.resolver.entry(caller, named).inspect_err(|errno| {
            if let Some(path) =
                (*errno == Errno::NOENT).then(|| self.resolver.as_written(caller, named)).flatten()
            {
                rules.note_if_hidden(caller, &path);
            }
        })
    }

    pub(super) fn link(
        &'static self,
        caller: &Caller,
        old: PathArgument,
        new: PathArgument,
        flags: i32,
    ) -> Result<CallResult, Errno> {
        // Unlike the other calls, this one follows a link only on request.
        let nofollow = if flags & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
        let old = old.with_flags(flags & !libc::AT_SYMLINK_FOLLOW | nofollow)?;
        let mut rules = self.lock_for_change();
        let found = self.resolver.find(caller, &old)?;
        let entry = self.vacant_entry(&rules, caller, &new)?;
        // The file could be written through its new name, so it must be writable. On `EXDEV`, programs
        // copy instead.
        self.check(&rules, caller, &found, Intent::Change).map_err(|_| Errno::XDEV)?;
        rules.check_arrival(caller, &entry)?;
        rules.check_same_grant(&found.path, &entry.path)?;
        rules.check_stays_covered(&found.path, found.facts, &entry)?;

        let mut permission = GuardAnswer::Proceed;
        if rules.guard.covers(&entry.path) || found.is_named && rules.guard.covers(&found.path) {
            // The host could not look at a file that has no name.
            let from = absolute(&found.path).ok().filter(|_| found.is_named).ok_or(Errno::XDEV)?;
            let change = Change::Link { from, to: absolute(&entry.path)? };
            permission = rules.ask(change, caller.command(), None, &[&found, &entry.folder])?;
        }
        if permission == GuardAnswer::Done {
            rules.ledger.record(
                ChangeKind::Created,
                (&entry.path, None),
                PriorVersion::NOTHING,
                || Ok(()),
            )?;
            let copy = entry.stat_again()?;
            rules.ledger.left(&entry.path, copy);
            rules.arrived(&entry.path, copy);
            return Ok(DONE);
        }
        let link = || self.resolver.link(&found, &entry);
        if found.is_named {
            let linked = rules.ledger.find(&found.path, found.facts);
            rules.ledger.record(ChangeKind::Linked, (&entry.path, Some(&found.path)), linked, link)?;
        } else {
            rules.ledger.record(ChangeKind::Created, (&entry.path, None), PriorVersion::NOTHING, link)?;
            self.follow_writer(&mut rules, caller, &entry.path, found.facts);
        }
        rules.ledger.linked(found.facts);
        [&found.path, &entry.path].iter().for_each(|name| rules.secrets.written(name, found.facts));
        rules.arrived(&entry.path, entry.stat_again()?);
        Ok(DONE)
    }

    pub(super) fn remove(
        &self,
        caller: &Caller,
        named: PathArgument,
        flags: i32,
    ) -> Result<CallResult, Errno> {
        let mut rules = self.lock_for_change();
        let entry = self.resolver.entry(caller, &named)?;
        entry.existing.ok_or(Errno::NOENT)?;
        rules.check_entry(caller, &entry)?;
        // The kernel would refuse to remove a file as a folder, so nothing is lost then.
        let flags = AtFlags::from_bits_retain(flags as u32);
        let removed = if flags.contains(AtFlags::REMOVEDIR) && !entry.is_folder() {
            PriorVersion::NOTHING
        } else {
            rules.save_entry(&entry)?
        };
        if rules.guard.covers(&entry.path) {
            rules.ask(Change::Remove(absolute(&entry.path)?), caller.command(), None, &[&entry.folder])?;
        }
        unlink(&mut rules, &entry, flags, removed)
    }

    pub(super) fn rename(
        &'static self,
        caller: &Caller,
        old: PathArgument,
        new: PathArgument,
        flags: i32,
    ) -> Result<CallResult, Errno> {
        let flags = RenameFlags::from_bits_retain(flags as u32);
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let exchanges = flags.contains(RenameFlags::EXCHANGE);
        let mut rules = self.lock_for_change();
        let (old, new) = (self.resolver.entry(caller, &old)?, self.entry_to_create(&rules, caller, &new)?);
        old.existing.ok_or(Errno::NOENT)?;
        if flags.contains(RenameFlags::NOREPLACE) && new.existing.is_some() {
            return Err(Errno::EXIST);
        }
        if exchanges {
            rules.check_stays_covered(&new.path, new.existing.ok_or(Errno::NOENT)?, &old)?;
            rules.check_arrival(caller, &old)
        } else {
            rules.check_entry(caller, &old)
        }?;
        // A rename onto a file with a stand-in goes to the host, which applies the edit to the real file.
        // Nothing else may replace such a file.
        let replaces_stand_in = !exchanges && rules.has_guarded_stand_in(&new.path);
        if !replaces_stand_in {
            rules.check_move(caller, &old, &new)?;
        }

        let replaced = if exchanges { PriorVersion::NOTHING } else { rules.save_entry(&new)? };
        let is_asked = |entry: &FolderEntry| {
            rules.guard.covers(&entry.path)
                || entry.is_folder() && rules.guard.is_in_guarded_folder(&entry.path)
        };
        let was_asked = is_asked(&old) || is_asked(&new);
        if was_asked {
            let change = Change::Move { from: absolute(&old.path)?, to: absolute(&new.path)?, exchanges };
            if rules.ask(change, caller.command(), None, &[&old.folder, &new.folder])? == GuardAnswer::Done {
                let kind = if new.existing.is_some() { ChangeKind::Changed } else { ChangeKind::Created };
                rules.ledger.record(kind, (&new.path, None), replaced, || Ok(()))?;
                rules.ledger.left(&new.path, new.stat_again()?);
                let source = rules.save_entry(&old)?;
                return unlink(&mut rules, &old, AtFlags::empty(), source);
            } else if replaces_stand_in {
                rules.check_move(caller, &old, &new)?;
            }
        }
        let kind = if exchanges { ChangeKind::Exchanged } else { ChangeKind::Moved };
        let rename =
            || rustix::fs::renameat_with(&old.folder.fd, &old.name[..], &new.folder.fd, &new.name[..], flags);
        // A rename between two names of one file does nothing.
        if old.existing.zip(new.existing).is_some_and(|(old, new)| old.identity == new.identity) {
            return rename().map(|()| DONE);
        }
        rules.ledger.record(kind, (&new.path, Some(&old.path)), replaced, rename)?;
        rules.moved(&old, &new);
        if let Some((moved, facts)) = old.existing.zip(new.stat_again().ok()) {
            // The host puts a guarded file on a new inode before it lets the rename go on.
            if was_asked && facts.identity != moved.identity {
                rules.ledger.left(&new.path, facts);
            }
            rules.ledger.renamed(&old.path, &new.path, facts);
            self.follow_secret_writer(&mut rules, caller, &new.path, moved);
        }
        Ok(DONE)
    }
}

fn unlink(
    rules: &mut ChangeLock<'_>,
    entry: &FolderEntry,
    flags: AtFlags,
    removed: PriorVersion,
) -> Result<CallResult, Errno> {
    let unlink = || rustix::fs::unlinkat(&entry.folder.fd, &entry.name[..], flags);
    rules.ledger.record(ChangeKind::Removed, (&entry.path, None), removed, unlink)?;
    rules.removed(entry);
    Ok(DONE)
}
