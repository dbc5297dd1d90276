//! Package managers install a file as a hard link into their store. Before its first change the
//! name gets a copy of its own, so that the store, and every other project, keeps the original.

use std::fs::File;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::change_lock::ChangeLock;
use super::resolve::{FileFacts, OpenFile};
use super::state::Supervisor;
use crate::linux::files::path_handle;
use crate::linux::privileges::overriding_modes;
use crate::posix;

impl Supervisor {
    /// The file to change instead of `found`: a private copy if `found` is shared, and otherwise `found`
    /// itself.
    pub(super) fn unshared(&self, rules: &mut ChangeLock<'_>, found: OpenFile) -> Result<OpenFile, Errno> {
        let (Some(folder), Some(name)) = (found.path.parent(), found.path.file_name()) else {
            return Ok(found);
        };
        // A file that is granted without its folder cannot be replaced by a copy, so it is changed in
        // place.
        if !rules.ledger.is_shared(found.facts) || !rules.is_in_writable_grant(folder) {
            return Ok(found);
        }
        let folder = path_handle(CWD, folder)?;
        if FileFacts::at(&folder, name)?.identity != found.facts.identity {
            return Err(Errno::STALE);
        }
        let mut original = File::from(self.resolver.reopen(&found, OFlags::RDONLY | OFlags::CLOEXEC)?);
        let draft = format!(".copy-{:016x}", posix::random());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || rustix::fs::openat(&folder, &draft, flags, Mode::RUSR | Mode::WUSR);
        let mut copy = File::from(overriding_modes(create)?);
        let mut fill = || {
            std::io::copy(&mut original, &mut copy)?;
            posix::copy_attributes(&original, &copy);
            let metadata = original.metadata()?;
            copy.set_permissions(metadata.permissions())?;
            copy.set_modified(metadata.modified()?)
        };
        fill()
            .map_err(posix::errno_of)
            .and_then(|()| overriding_modes(|| rustix::fs::renameat(&folder, &draft, &folder, name)))
            .inspect_err(|_| {
                _ = overriding_modes(|| rustix::fs::unlinkat(&folder, &draft, AtFlags::empty()))
            })?;
        rules.ledger.unlinked(found.facts);
        self.resolver.describe(path_handle(std::os::fd::AsFd::as_fd(&folder), name)?)
    }
}
