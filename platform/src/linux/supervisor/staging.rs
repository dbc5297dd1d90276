//! Guarded files that a command writes in place, whose new contents are not known at the `open`.
//!
//! The command gets a file in memory. When it closes that, the host judges the contents and puts them
//! at the path. The descriptor has a number in [`super::staged_file::DESCRIPTORS`], whose `close` the filter stops, so
//! the file is in place when `close` returns, and a refusal is its error.
//!
//! A shell duplicates the descriptor to another number before it writes. Such a file is sent to the host
//! when its last descriptor is closed, and at the latest before the jail's next change or `exec`, or on
//! x86-64 its exit.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::fs::{CWD, FlockOperation, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;

use super::caller::Caller;
use super::change_lock::{ChangeLock, GuardAnswer, absolute};
use super::listener::CallResult;
use super::resolve::{self, FileFacts, FolderEntry, OpenFile};
use super::rules::Intent;
use super::staged_file::StagedFile;
use super::state::Supervisor;
use crate::guard::Change;
use crate::ledger::ChangeKind;
use crate::linux::files::path_handle;
use crate::protocol::Denial;
use crate::saving::SaveReason;

const MAX_STAGED: usize = 256;

/// What a staged file starts as.
pub enum InitialContents<'a> {
    New { entry: &'a FolderEntry, mode: Mode },
    Existing(&'a OpenFile),
}

impl Supervisor {
    /// Asks about opening `initial` for writing. `None` if the real file is to be opened.
    pub(super) fn stage_if_guarded(
        &'static self,
        rules: &mut ChangeLock<'_>,
        caller: &Caller,
        initial: InitialContents<'_>,
        flags: OFlags,
    ) -> Result<Option<OwnedFd>, Errno> {
        let (path, held) = match initial {
            InitialContents::New { entry, .. } => (&entry.path, &entry.folder),
            InitialContents::Existing(found) => (&found.path, found),
        };
        if !held.is_named || !rules.guard.covers(path) {
            return Ok(None);
        }
        let change = Change::Open { path: absolute(path)?, appends: flags.contains(OFlags::APPEND) };
        let permission = rules.ask(change, caller.command(), None, &[held]);
        if permission == Ok(GuardAnswer::Proceed) {
            return Ok(None);
        }
        let hides_refusal = rules.guard.tolerates(&caller.environment());
        if let Some(errno) = permission.err().filter(|errno| !hides_refusal || *errno != Errno::PERM) {
            return Err(errno);
        } else if rules.staged.len() >= MAX_STAGED {
            return Err(Errno::NFILE);
        }

        let mut memory = File::from(rustix::fs::memfd_create("staged", MemfdFlags::CLOEXEC)?);
        let mode = match initial {
            InitialContents::New { entry, mode } => {
                rustix::fs::access(entry.folder.proc_path(), rustix::fs::Access::WRITE_OK)?;
                mode - caller.umask()?
            }
            InitialContents::Existing(found) => {
                rustix::fs::access(found.proc_path(), rustix::fs::Access::WRITE_OK)?;
                if !flags.contains(OFlags::TRUNC) {
                    let mut real = File::from(self.resolver.reopen(found, OFlags::RDONLY | OFlags::CLOEXEC)?);
                    std::io::copy(&mut real, &mut memory).map_err(|_| Errno::IO)?;
                }
                Mode::from_raw_mode(rustix::fs::fstat(&found.fd)?.st_mode)
            }
        };
        let kept = flags & (OFlags::ACCMODE | OFlags::APPEND | OFlags::CLOEXEC);
        let theirs = rustix::fs::open(super::resolve::proc_path(&memory), kept, Mode::empty())?;
        rustix::fs::fchmod(&memory, mode)?;
        rustix::fs::flock(&theirs, FlockOperation::LockExclusive)?;

        let memory = Arc::new(memory);
        let staged = StagedFile {
            identity: FileFacts::at(&memory, c"")?.identity,
            folder: path_handle(CWD, path.parent().ok_or(Errno::ISDIR)?)?,
            name: path.file_name().ok_or(Errno::ISDIR)?.as_bytes().into(),
            command: caller.command(),
            is_new: matches!(initial, InitialContents::New { .. }),
            hides_refusal,
            initial: digest(&memory),
            submitted: None,
            memory: Arc::clone(&memory),
        };
        let wait_for_close = move || {
            let _ = rustix::io::retry_on_intr(|| rustix::fs::flock(&memory, FlockOperation::LockShared));
            self.submit_staged();
        };
        std::thread::Builder::new().spawn(wait_for_close).map_err(|_| Errno::AGAIN)?;
        rules.staged.push(staged);
        self.has_staged.store(true, Ordering::SeqCst);
        Ok(Some(theirs))
    }

    pub(super) fn close(&self, caller: &Caller) -> Result<CallResult, Errno> {
        let closed = resolve::start(caller, caller.int(0)).and_then(|fd| FileFacts::at(fd, c""));
        let mut rules = self.lock_for_change();
        let is_closed_file =
            |staged: &StagedFile| closed.is_ok_and(|facts| facts.identity == staged.identity);
        let Some(position) = rules.staged.iter().position(is_closed_file) else {
            return Ok(CallResult::Proceed);
        };
        let mut staged = rules.staged.remove(position);
        let is_written = digest(&staged.memory) != staged.initial;
        let outcome = self.submit(&mut rules, &mut staged, is_written);
        let hides_refusal = staged.hides_refusal;
        rules.staged.insert(position, staged);
        // If `close` fails here, the descriptor stays open. There is no other way to show the command the
        // error.
        outcome
            .or_else(|errno| if hides_refusal || !is_written { Ok(()) } else { Err(errno) })
            .map(|()| CallResult::Proceed)
    }

    /// Sends the host each staged file that has been closed, and the current contents of the others.
    pub(super) fn submit_staged(&self) {
        if !self.has_staged.load(Ordering::SeqCst) {
            return;
        }
        let mut rules = self.lock_for_change();
        for mut staged in std::mem::take(&mut rules.staged) {
            let is_closed = rustix::fs::flock(&staged.memory, FlockOperation::NonBlockingLockShared).is_ok();
            // The host reports a refusal itself, and there is no call here that could fail.
            let _ = self.submit(&mut rules, &mut staged, is_closed);
            rules.staged.extend((!is_closed).then_some(staged));
        }
        self.has_staged.store(!rules.staged.is_empty(), Ordering::SeqCst);
    }

    fn submit(
        &self,
        rules: &mut ChangeLock<'_>,
        staged: &mut StagedFile,
        is_complete: bool,
    ) -> Result<(), Errno> {
        let now = digest(&staged.memory);
        let is_known = |(then, is_settled)| then == now && (is_settled || !is_complete);
        let is_untouched = !is_complete && !staged.is_new && now == staged.initial;
        if staged.submitted.map_or(is_untouched, is_known) {
            return Ok(());
        }
        staged.submitted = Some((now, is_complete));
        let folder = self.resolver.describe(rustix::io::fcntl_dupfd_cloexec(&staged.folder, 0)?)?;
        let path = folder.path.join(OsStr::from_bytes(&staged.name));
        let replaced = FileFacts::at(&folder.fd, &staged.name[..]).ok();
        // Its folder may have moved since the `open`.
        let command = staged.command;
        rules.judge(&path, replaced, Intent::Change).inspect_err(|_| {
            absolute(&path).into_iter().for_each(|path| rules.denials.add(Denial::Write(path), command));
        })?;
        let change = Change::Write {
            path: absolute(&path).ok().filter(|_| folder.is_named).ok_or(Errno::NOENT)?,
            is_complete,
        };
        let earlier = rules.ledger.save(&path, replaced, SaveReason::Write)?;
        rules.ask(change, staged.command, Some(staged.memory.as_fd()), &[])?;
        staged.submitted = Some((now, true));
        let kind = if replaced.is_some() { ChangeKind::Changed } else { ChangeKind::Created };
        rules.ledger.record(kind, (&path, None), earlier, || Ok(()))?;
        let facts = FileFacts::at(&folder.fd, &staged.name[..])?;
        rules.secrets.written(&path, facts);
        rules.ledger.left(&path, facts);
        rules.arrived(&path, facts);
        Ok(())
    }
}

/// Only avoids asking twice about the same contents. A collision drops the command's own change, and
/// allows nothing.
fn digest(file: &File) -> u64 {
    const MAX_HASHED_BYTES: u64 = 1 << 20;
    let mut hasher = DefaultHasher::new();
    if let Ok(metadata) = file.metadata() {
        let mut start = vec![0; metadata.len().min(MAX_HASHED_BYTES) as usize];
        let _ = file.read_exact_at(&mut start, 0);
        (start, metadata.len(), metadata.mode(), metadata.mtime(), metadata.mtime_nsec()).hash(&mut hasher);
    }
    hasher.finish()
}
