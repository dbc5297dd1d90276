//! Turns the files on disk from one snapshot into another.
//!
//! A file is never written in place, since the jail can make it a hard link to another. It is made
//! beside its name and renamed, so a kill leaves either the old one or the new one.

use std::ffi::{OsStr, OsString};
use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::folder::OpenFolder;
use super::objects::Objects;
use super::tree::{Entry, EntryKind, Tree, is_same};

#[derive(Debug, Default)]
pub struct Restored {
    /// What was in the way and had no saved copy, each with where it is now.
    pub moved_aside: Vec<(PathBuf, PathBuf)>,
    pub failed: Vec<(PathBuf, io::Error)>,
}

struct Restore<'a> {
    objects: &'a Objects,
    draft_name: &'a OsStr,
    outcome: Restored,
}

/// Goes on after a failure, so that one path does not keep the others from coming back.
pub fn restore(now: &Tree, wanted: &Tree, draft_name: &OsStr, objects: &Objects) -> Restored {
    let mut restore = Restore { objects, draft_name, outcome: Restored::default() };
    for root in Tree::names([now, wanted]) {
        let (path, now, wanted) = (Path::new(root), now.get(root), wanted.get(root));
        if !is_same(now, wanted) {
            let done = OpenFolder::holding(path)
                .and_then(|(folder, name)| restore.entry(&folder, name, path, now, wanted));
            restore.note(path, done);
        }
    }
    restore.outcome
}

impl Restore<'_> {
    fn note(&mut self, path: &Path, done: io::Result<()>) {
        self.outcome.failed.extend(done.err().map(|error| (path.into(), error)));
    }

    fn entry(
        &mut self,
        folder: &OpenFolder,
        name: &OsStr,
        path: &Path,
        now: Option<&Entry>,
        wanted: Option<&Entry>,
    ) -> io::Result<()> {
        let found = folder.stat(name)?;
        if !is_as_scanned(found.as_ref(), now) {
            return Err(io::Error::other("it changed while undo ran"));
        }
        match (now.zip(found), wanted) {
            (Some((now, found)), _) if now.is_folder() => {
                let mut inner = folder.enter_as_owner(&found, 0o700)?;
                self.entries(&inner, path, Some(now), wanted)?;
                match wanted {
                    Some(wanted) if wanted.is_folder() && wanted.mode == found.mode => return Ok(()),
                    Some(wanted) if wanted.is_folder() => return inner.leave_with_mode(wanted.mode),
                    _ => drop(inner),
                }
                match folder.remove_empty_folder(name) {
                    Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty && wanted.is_some() => {
                        self.move_aside(folder, name, path)?;
                    }
                    Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
                    removed => removed?,
                }
            }
            (Some((now, _)), None) if now.kind.is_unsaved() => {}
            (Some((now, _)), Some(_)) if now.kind.is_unsaved() => self.move_aside(folder, name, path)?,
            (Some(_), _) if wanted.is_none_or(Entry::is_folder) => folder.remove_file(name)?,
            _ => {}
        }
        match wanted {
            Some(wanted) if wanted.is_folder() => {
                let mut inner = folder.create_folder(name)?;
                folder.give_to_owner(name, wanted);
                self.entries(&inner, path, None, Some(wanted))?;
                inner.leave_with_mode(wanted.mode)
            }
            Some(wanted) if wanted.kind.has_contents() => {
                let written = self.draft(folder, wanted).and_then(|()| folder.rename(self.draft_name, name));
                written.inspect_err(|_| drop(folder.remove_file(self.draft_name)))
            }
            _ => Ok(()),
        }
    }

    fn entries(
        &mut self,
        folder: &OpenFolder,
        path: &Path,
        now: Option<&Entry>,
        wanted: Option<&Entry>,
    ) -> io::Result<()> {
        let (now, wanted) = (Tree::within(now, self.objects)?, Tree::within(wanted, self.objects)?);
        let mut names = Vec::from_iter(Tree::names([&now, &wanted]));
        names.retain(|name| !is_same(now.get(name), wanted.get(name)));
        // Removals come first: where letter case is ignored, `readme` stands in the way of `README`.
        names.sort_by_key(|name| wanted.get(name).is_some());
        for name in names {
            let path = path.join(name);
            let done = self.entry(folder, name, &path, now.get(name), wanted.get(name));
            self.note(&path, done);
        }
        Ok(())
    }

    /// Writes the entry under the temporary name. It gets the current mtime, so that build tools see that
    /// it has changed.
    fn draft(&self, folder: &OpenFolder, entry: &Entry) -> io::Result<()> {
        // A killed undo may have left a file of this name.
        let _ = folder.remove_file(self.draft_name);
        if entry.kind == EntryKind::Link {
            folder.create_link(self.draft_name, OsStr::from_bytes(&self.objects.read(entry.id)?))?;
            folder.give_to_owner(self.draft_name, entry);
            return Ok(());
        }
        let mut file = folder.create_file(self.draft_name)?;
        self.objects.copy(entry.id, &mut file)?;
        folder.give_to_owner(self.draft_name, entry);
        file.set_permissions(Permissions::from_mode(entry.mode))
    }

    fn move_aside(&mut self, folder: &OpenFolder, name: &OsStr, path: &Path) -> io::Result<()> {
        let names =
            (1..1000).map(|number| OsString::from(format!("{:.60}.{number}.kept", name.to_string_lossy())));
        let mut free = names.filter(|aside| matches!(folder.stat(aside), Ok(None)));
        let aside = free.next().ok_or(ErrorKind::AlreadyExists)?;
        folder.rename(name, &aside)?;
        self.outcome.moved_aside.push((path.into(), path.with_file_name(aside)));
        Ok(())
    }
}

/// The ctime is not compared: removing one hard link changes it for the others.
fn is_as_scanned(found: Option<&Entry>, scanned: Option<&Entry>) -> bool {
    let marks = |entry: &Entry| (entry.kind, entry.size, entry.stamp.inode, entry.stamp.modified);
    match (found, scanned) {
        (Some(found), Some(scanned)) if scanned.kind.has_contents() => marks(found) == marks(scanned),
        (Some(found), Some(scanned)) => scanned.kind.is_unsaved() || found.kind == scanned.kind,
        (found, scanned) => found.is_none() && scanned.is_none(),
    }
}
