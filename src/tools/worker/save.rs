//! Replacing a file's contents without losing anything.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::Context;
use autohand_sandbox::copy_attributes;

use super::file;

/// Returns what must be added to the report of success, which is usually nothing.
pub fn save(path: &Path, contents: &[u8]) -> anyhow::Result<&'static str> {
    file::require_editable_size(contents)?;
    let path = file::resolve(path)?;
    let folder = path.parent().context("it is a folder")?;
    if !path.try_exists()? {
        fs::create_dir_all(folder)?;
        rename_into_place(folder, &path, contents, None)?;
        return Ok("");
    }

    let is_shared = path.metadata()?.nlink() > 1;
    // A rename ignores the old file's permissions, so opening it checks that it may be written.
    let old = file::open_regular(&path, OpenOptions::new().write(true))?;
    match rename_into_place(folder, &path, contents, Some(&old)).map_err(|error| (error.kind(), error)) {
        // Writing through a hard link would change pnpm's or uv's store, and so every other project.
        Ok(()) if is_shared => return Ok("; its other hard links keep the old contents"),
        Ok(()) => {}
        // The file was granted or mounted by itself, without its folder.
        Err((ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied | ErrorKind::ResourceBusy, _)) => {
            overwrite(&old, contents)?;
            // The guard judges a file's new contents at `close`, so its error must not be dropped.
            nix::unistd::close(old).map_err(io::Error::from)?;
        }
        Err((_, error)) => return Err(error.into()),
    }
    Ok("")
}

/// A full disk or a kill leaves the old contents whole.
fn rename_into_place(folder: &Path, path: &Path, contents: &[u8], old: Option<&File>) -> io::Result<()> {
    let mode = Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 });
    let temp_file = tempfile::Builder::new().prefix(".autohand-draft-").permissions(mode).tempfile_in(folder);
    // Leaves the temp file's name out of the error.
    let temp_file = temp_file.map_err(|error| io::Error::from(error.kind()))?;
    temp_file.as_file().write_all(contents)?;
    if let Some(old) = old {
        copy_attributes(old, temp_file.as_file());
        let metadata = old.metadata()?;
        // Only root can give a file away. For anyone else it becomes theirs, as with any editor.
        _ = fchown(temp_file.as_file(), Some(metadata.uid()), Some(metadata.gid()));
        temp_file.as_file().set_permissions(metadata.permissions())?;
    }
    temp_file.as_file().sync_all()?;
    temp_file.persist(path).map(drop).map_err(|failure| failure.error)
}

/// The file grows first, so that a full disk shows before any old byte is gone.
fn overwrite(file: &File, contents: &[u8]) -> io::Result<()> {
    let old_length = file.metadata()?.len();
    let (start, growth) = contents.split_at(contents.len().min(old_length as usize));
    file.write_all_at(growth, old_length).inspect_err(|_| _ = file.set_len(old_length))?;
    file.write_all_at(start, 0)?;
    file.set_len(contents.len() as u64)?;
    file.sync_all()
}
