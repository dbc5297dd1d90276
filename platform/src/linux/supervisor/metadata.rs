//! Calls that change a file without opening it, none of which Landlock covers.

use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::caller::{Caller, PathArgument};
use super::change_lock::{GuardAnswer, absolute};
use super::listener::{CallResult, DONE};
use super::resolve::{FileFacts, OpenFile};
use super::rules::Intent;
use super::state::Supervisor;
use crate::guard;
use crate::ledger::ChangeKind;
use crate::posix::MAX_ATTRIBUTE_BYTES;

pub enum MetadataChange {
    Mode(Mode),
    /// -1 leaves the user or the group as it is.
    Owner(i32, i32),
    Times(Timestamps),
    Length(u64),
    Attribute(Attribute),
    NoAttribute(Vec<u8>),
}

pub struct Attribute {
    name: Vec<u8>,
    value: Vec<u8>,
    flags: XattrFlags,
}

#[derive(Clone, Copy)]
pub enum TimeLayout {
    #[cfg(target_arch = "x86_64")]
    Seconds,
    #[cfg(target_arch = "x86_64")]
    Micro,
    Nano,
}

impl Supervisor {
    pub(super) fn change(
        &self,
        caller: &Caller,
        named: PathArgument,
        change: MetadataChange,
    ) -> Result<CallResult, Errno> {
        let mut rules = self.lock_for_change();
        let found = self.resolver.find(caller, &named)?;
        if !self.terminals.is_own(caller, &found) {
            self.check(&rules, caller, &found, Intent::Change)?;
        }
        if found.is_named && rules.guard.covers(&found.path) {
            let path = absolute(&found.path)?;
            let asked = match &change {
                // The owner's rights are in the first entry, after a version and a tag.
                MetadataChange::Attribute(Attribute { name, value, .. })
                    if name == b"system.posix_acl_access" =>
                {
                    value.get(6).map(|rights| guard::Change::SetMode { path, mode: u32::from(*rights) << 6 })
                }
                MetadataChange::Mode(mode) => Some(guard::Change::SetMode { path, mode: mode.as_raw_mode() }),
                MetadataChange::Length(_) => Some(guard::Change::Open { path, appends: false }),
                _ => None,
            };
            // With no descriptor, there is nothing to stage.
            if asked.map(|it| rules.ask(it, caller.command(), None, &[&found])).transpose()?
                == Some(GuardAnswer::Stage)
            {
                return Err(Errno::PERM);
            }
        }
        // Installers set the mode that a file has already.
        let mode = Mode::from_raw_mode(found.facts.state().mode);
        if rules.ledger.is_shared(found.facts)
            && matches!(change, MetadataChange::Mode(wanted) if wanted == mode)
        {
            return Ok(DONE);
        }
        let earlier = rules.save(&found)?;
        let found = self.unshared(&mut rules, found)?;
        let apply = || self.apply(&change, &found);
        if found.is_named {
            rules.ledger.record(ChangeKind::Changed, (&found.path, None), earlier, apply)?;
        } else {
            apply()?;
        }
        let now = FileFacts::at(&found.fd, c"")?;
        rules.secrets.written(&found.path, now);
        rules.ledger.left(&found.path, now);
        Ok(DONE)
    }

    fn apply(&self, change: &MetadataChange, found: &OpenFile) -> Result<(), Errno> {
        // This `/proc` path names the checked inode itself, even if that is a symlink.
        let file = found.proc_path();
        match *change {
            MetadataChange::Mode(_) if found.facts.kind == FileType::Symlink => Err(Errno::OPNOTSUPP),
            MetadataChange::Mode(mode) => rustix::fs::chmod(file, mode),
            MetadataChange::Owner(user, group) => {
                let given = |id: i32| (id != -1).then_some(id as u32);
                rustix::fs::chown(file, given(user).map(Uid::from_raw), given(group).map(Gid::from_raw))
            }
            MetadataChange::Times(ref times) => rustix::fs::utimensat(CWD, file, times, AtFlags::empty()),
            MetadataChange::Length(length) => match found.facts.kind {
                FileType::RegularFile => rustix::fs::ftruncate(
                    self.resolver.reopen(found, OFlags::WRONLY | OFlags::CLOEXEC)?,
                    length,
                ),
                FileType::Directory => Err(Errno::ISDIR),
                _ => Err(Errno::INVAL),
            },
            MetadataChange::Attribute(Attribute { ref name, ref value, flags }) => {
                rustix::fs::setxattr(file, name, value, flags)
            }
            MetadataChange::NoAttribute(ref name) => rustix::fs::removexattr(file, name),
        }
    }
}

impl Caller {
    /// As [`Caller::path_at`], where a null path means the descriptor.
    pub fn path_at_or_descriptor(&self, index: usize) -> Result<PathArgument, Errno> {
        if self.arguments[index + 1] == 0 { self.descriptor(index) } else { self.path_at(index) }
    }

    pub fn times(&self, index: usize, layout: TimeLayout) -> Result<Timestamps, Errno> {
        let word =
            |position: u64| self.word(self.arguments[index].wrapping_add(position * 8)).map(|it| it as i64);
        let time = |which: u64| {
            let (tv_sec, tv_nsec) = match layout {
                _ if self.arguments[index] == 0 => (0, rustix::fs::UTIME_NOW),
                #[cfg(target_arch = "x86_64")]
                TimeLayout::Seconds => (word(which)?, 0),
                #[cfg(target_arch = "x86_64")]
                TimeLayout::Micro => (word(2 * which)?, word(2 * which + 1)?.saturating_mul(1000)),
                TimeLayout::Nano => (word(2 * which)?, word(2 * which + 1)?),
            };
            Ok::<_, Errno>(Timespec { tv_sec, tv_nsec })
        };
        Ok(Timestamps { last_access: time(0)?, last_modification: time(1)? })
    }

    /// The arguments of the `setxattr` calls.
    pub fn attribute(&self) -> Result<Attribute, Errno> {
        let value = match self.arguments[3] as usize {
            length @ ..=MAX_ATTRIBUTE_BYTES => self.read(self.arguments[2], length)?,
            _ => return Err(Errno::TOOBIG),
        };
        Ok(Attribute {
            name: self.string(1)?,
            value,
            flags: XattrFlags::from_bits_retain(self.int(4) as u32),
        })
    }
}
