//! Makes `stat`, `access` and listings agree with `open`, where no mount does.
//!
//! Programs fail on a config that exists and cannot be opened, and `cp`, `tar` and git notice when the file that
//! they open is not the one that they listed. Metadata is no secret here, so once a path has passed, the kernel
//! may answer.

use std::collections::VecDeque;
use std::ffi::{CStr, CString, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, PoisonError};

use rustix::fs::{Access, FileType};
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::{Caller, PathArgument};
use super::listener::{CallResult, DONE};
use super::port_table::field;
use super::resolve::{self, FileFacts, OpenFile};
use super::rules::{Intent, Permit};
use super::staged_file::DESCRIPTORS;
use super::state::Supervisor;
use crate::AbsPath;
use crate::linux::sys;

/// An older listing is left to the kernel.
const MAX_LISTINGS: usize = 64;
const MAX_LISTED_BYTES: usize = 1 << 16;

/// Which structure the call fills, and which argument points to it.
#[derive(Clone, Copy)]
pub enum StatLayout {
    Stat(usize),
    Statx(usize),
}

/// The folders that commands have opened lately, of which they may see only a part.
#[derive(Default)]
pub struct Listings(Mutex<VecDeque<Listing>>);

struct Listing {
    process: Pid,
    number: i64,
    /// It shares its position with the command's descriptor.
    copy: OwnedFd,
    folder: OpenFile,
}

fn follows(flags: i32) -> bool {
    flags & libc::AT_SYMLINK_NOFOLLOW == 0
}

impl Supervisor {
    pub(super) fn stat(
        &self,
        caller: &Caller,
        named: Result<PathArgument, Errno>,
        flags: i32,
        layout: StatLayout,
    ) -> Result<CallResult, Errno> {
        let answer_for = |file: &AbsPath| {
            answer_stat(caller, &CString::new(file.as_os_str().as_bytes()).map_err(|_| Errno::INVAL)?, layout)
        };
        let Ok(named) = named else { return Ok(CallResult::Proceed) };
        if let Some(file) = self.resolver.redirect_of(caller, &named, follows(flags)) {
            return answer_for(file);
        }
        match self.find_plain(caller, named, flags).map(|found| self.judge(caller, &found, Intent::Read)) {
            Some(Ok(Permit::StandIn(file))) => answer_for(&file),
            Some(Err(Errno::NOENT)) => Err(Errno::NOENT),
            _ => Ok(CallResult::Proceed),
        }
    }

    pub(super) fn access(
        &self,
        caller: &Caller,
        named: Result<PathArgument, Errno>,
        mode: i32,
        flags: i32,
    ) -> Result<CallResult, Errno> {
        let Ok(named) = named else { return Ok(CallResult::Proceed) };
        if let Some(file) = self.resolver.redirect_of(caller, &named, follows(flags)) {
            return rustix::fs::access(&**file, Access::from_bits_retain(mode as _)).map(|()| DONE);
        }
        let Some(found) = self.find_plain(caller, named, flags) else { return Ok(CallResult::Proceed) };
        match self.judge(caller, &found, Intent::Read) {
            Err(errno) if errno == Errno::NOENT || mode != libc::F_OK => return Err(errno),
            _ if mode & libc::W_OK == 0 => {}
            _ if found.facts.kind == FileType::Directory => {
                self.rules().judge(&found.path.join("#"), None, Intent::Change)?;
            }
            _ => drop(self.judge(caller, &found, Intent::Write)?),
        }
        Ok(CallResult::Proceed)
    }

    /// `None` for anything but a file, a folder or a named pipe.
    fn find_plain(&self, caller: &Caller, named: PathArgument, flags: i32) -> Option<OpenFile> {
        let named = PathArgument { follow: follows(flags), ..named };
        let found = self.resolver.find(caller, &named).ok()?;
        matches!(found.facts.kind, FileType::RegularFile | FileType::Directory | FileType::Fifo)
            .then_some(found)
    }

    fn judge(&self, caller: &Caller, found: &OpenFile, intent: Intent) -> Result<Permit, Errno> {
        self.check_process(caller, &found.path)?;
        self.rules().judge(&found.path, Some(found.facts), intent)
    }

    /// Gives the caller `fd` under a number whose listing is stopped.
    pub(super) fn open_listing(
        &self,
        caller: &Caller,
        fd: OwnedFd,
        folder: OpenFile,
        close_on_exec: bool,
    ) -> Result<CallResult, Errno> {
        let process = caller.process()?;
        let number = self.listener.install_among(caller, &fd, DESCRIPTORS, close_on_exec)?;
        let mut listings = self.listings.0.lock().unwrap_or_else(PoisonError::into_inner);
        listings.truncate(MAX_LISTINGS - 1);
        listings.push_front(Listing { process, number, copy: fd, folder });
        Ok(CallResult::Value(number))
    }

    /// `getdents64`, without the names that `open` would not find.
    pub(super) fn list(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let (process, number) = (caller.status()?.process(), i64::from(caller.int(0)));
        let identity = FileFacts::at(resolve::start(caller, caller.int(0))?, c"")?.identity;
        let rules = self.rules();
        let listings = self.listings.0.lock().unwrap_or_else(PoisonError::into_inner);
        let listing = listings.iter().find(|it| (Some(it.process), it.number) == (process, number));
        let Some(Listing { copy, folder, .. }) = listing.filter(|it| it.folder.facts.identity == identity)
        else {
            return Ok(CallResult::Proceed);
        };
        let is_shown = |name: &[u8]| {
            let judge =
                |facts| rules.judge(&folder.path.join(OsStr::from_bytes(name)), Some(facts), Intent::Read);
            matches!(name, b"." | b"..")
                || !matches!(FileFacts::at(copy, name).and_then(judge), Err(Errno::NOENT))
        };
        let mut shown = Vec::new();
        while shown.is_empty() {
            let entries =
                sys::getdents_raw(copy, (caller.arguments[2] as u32 as usize).min(MAX_LISTED_BYTES))?;
            if entries.is_empty() {
                break;
            }
            let mut rest = entries.as_slice();
            // A `linux_dirent64` has its length at byte 16, and its name from byte 19.
            while let Ok(length) = field(rest, 16).map(u16::from_ne_bytes) {
                let entry;
                (entry, rest) = rest.split_at_checked(length.into()).ok_or(Errno::IO)?;
                let name =
                    entry.get(19..).and_then(|it| CStr::from_bytes_until_nul(it).ok()).ok_or(Errno::IO)?;
                shown.extend(if is_shown(name.to_bytes()) { entry } else { &[] });
            }
        }
        caller.write(caller.arguments[1], &shown).map(|()| CallResult::Value(shown.len() as i64))
    }
}

/// Answers the caller's `stat` with the metadata of `file`.
pub fn answer_stat(caller: &Caller, file: &CStr, layout: StatLayout) -> Result<CallResult, Errno> {
    let (index, stat) = match layout {
        StatLayout::Stat(index) => (index, sys::stat_raw(file)?),
        StatLayout::Statx(index) => (index, sys::statx_raw(file, caller.int(3))?),
    };
    caller.write(caller.arguments[index], &stat).map(|()| DONE)
}
