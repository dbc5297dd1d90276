//! Calls that add, remove or move a name in a folder.

use rustix::fs::{AtFlags, CWD, FileType, Mode, RenameFlags};
use rustix::io::Errno;

use super::Supervisor;
use super::caller::{Caller, Named};
use super::listener::{Answer, DONE};
use super::resolve::Entry;
use super::rules::{Rules, Want};

impl Supervisor {
    pub(super) fn make_folder(&self, caller: &Caller, named: Named, mode: Mode) -> Result<Answer, Errno> {
        self.add(caller, &named, |rules, entry| {
            rules.check_entry(entry)?;
            caller.adopt_umask()?;
            rustix::fs::mkdirat(&entry.folder.fd, &entry.name[..], mode)
        })
    }

    pub(super) fn make_node(&self, caller: &Caller, named: Named, mode: i32) -> Result<Answer, Errno> {
        let kind = match mode as u32 & libc::S_IFMT {
            0 | libc::S_IFREG => FileType::RegularFile,
            libc::S_IFIFO => FileType::Fifo,
            libc::S_IFSOCK => FileType::Socket,
            _ => return Err(Errno::PERM),
        };
        self.add(caller, &named, |rules, entry| {
            rules.check_entry(entry)?;
            caller.adopt_umask()?;
            rustix::fs::mknodat(&entry.folder.fd, &entry.name[..], kind, Mode::from_raw_mode(mode as u32), 0)
        })
    }

    pub(super) fn make_symlink(&self, caller: &Caller, target: &[u8], named: Named) -> Result<Answer, Errno> {
        if target.is_empty() {
            return Err(Errno::NOENT);
        }
        self.add(caller, &named, |rules, entry| {
            rules.check_arrival(entry)?;
            rustix::fs::symlinkat(target, &entry.folder.fd, &entry.name[..])
        })
    }

    pub(super) fn link(&self, caller: &Caller, old: Named, new: Named, flags: i32) -> Result<Answer, Errno> {
        // Unlike the other calls, this one follows a link only on request.
        let nofollow = if flags & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
        let old = old.with_flags(flags & !libc::AT_SYMLINK_FOLLOW | nofollow)?;
        // The kernel reports a fault in the old name first. What is checked is found under the lock.
        self.resolver.find(caller, &old)?;
        self.add(caller, &new, |rules, entry| {
            let found = self.resolver.find(caller, &old)?;
            // The new name could be written through. On this error, programs copy instead.
            self.check(rules, caller, &found, Want::Change).map_err(|_| Errno::XDEV)?;
            rules.check_arrival(entry)?;
            rules.check_same_place(&found.path, &entry.path)?;
            rustix::fs::linkat(
                CWD,
                found.by_name(),
                &entry.folder.fd,
                &entry.name[..],
                AtFlags::SYMLINK_FOLLOW,
            )
        })
    }

    /// `EEXIST` comes before any refusal, or `mkdir -p` would stop at the first read-only folder.
    pub(super) fn add(
        &self,
        caller: &Caller,
        named: &Named,
        check_and_create: impl FnOnce(&Rules, &Entry) -> Result<(), Errno>,
    ) -> Result<Answer, Errno> {
        let mut rules = self.rules_for_change();
        let entry = self.resolver.entry(caller, named)?;
        if entry.occupant.is_some() {
            return Err(Errno::EXIST);
        }
        check_and_create(&rules, &entry)?;
        rules.created(&entry.path, entry.look_again()?);
        Ok(DONE)
    }

    pub(super) fn remove(&self, caller: &Caller, named: Named, flags: i32) -> Result<Answer, Errno> {
        let mut rules = self.rules_for_change();
        let entry = self.resolver.entry(caller, &named)?;
        entry.occupant.ok_or(Errno::NOENT)?;
        rules.check_entry(&entry)?;
        rustix::fs::unlinkat(&entry.folder.fd, &entry.name[..], AtFlags::from_bits_retain(flags as u32))?;
        rules.removed(&entry);
        Ok(DONE)
    }

    pub(super) fn rename(
        &self,
        caller: &Caller,
        old: Named,
        new: Named,
        flags: i32,
    ) -> Result<Answer, Errno> {
        let flags = RenameFlags::from_bits_retain(flags as u32);
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let mut rules = self.rules_for_change();
        let (old, new) = (self.resolver.entry(caller, &old)?, self.resolver.entry(caller, &new)?);
        old.occupant.ok_or(Errno::NOENT)?;
        if flags.contains(RenameFlags::NOREPLACE) && new.occupant.is_some() {
            return Err(Errno::EXIST);
        }
        if flags.contains(RenameFlags::EXCHANGE) {
            rules.check_arrival(&old)
        } else {
            rules.check_entry(&old)
        }?;
        rules.check_move(&old, &new)?;

        rustix::fs::renameat_with(&old.folder.fd, &old.name[..], &new.folder.fd, &new.name[..], flags)?;
        rules.moved(&old, &new);
        Ok(DONE)
    }
}
