//! Moves what a command planted to quarantine.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::AtFlags;

use super::pending::PendingNote;
use super::replace::{folder_and_name, put};
use super::rules::{self, GuardedKind, QUARANTINED};
use super::view::Contents;
use crate::base::path_names::quoted;
use crate::base::scrub::git;
use crate::base::{digest, files};
use crate::broker::store::Store;

const MAX_NOTICES: usize = 3;

/// No jail may be changing anything meanwhile. Returns what to tell the user.
pub fn take_out_all(notes: &[PendingNote], tops: &[PathBuf], store: &Store) -> Result<Vec<String>> {
    let (mut folder, mut taken, mut failure) = (None, Vec::new(), Ok(()));
    for note in notes {
        let path = Path::new(&note.path);
        restore_access(path, tops);
        // A file that cannot be read is taken out whole.
        let Some((whole, rest)) = planted_part(note).unwrap_or(Some((Contents::Other, None))) else {
            continue;
        };
        let folder: &Option<PathBuf> = folder.get_or_insert_with(|| store.new_quarantine().ok());
        let name =
            format!("{}-{:.50}", taken.len() + 1, path.file_name().unwrap_or_default().to_string_lossy());
        match take_out(path, &whole, rest, folder.as_ref().map(|it| it.join(name))) {
            Ok(kept) => taken.push((note, format!("mv {} {}", quoted(&kept), quoted(path)))),
            // One failure must not leave the other plants in place.
            Err(error) => {
                failure =
                    Err(error).context(format!("cannot take back what the jail left in {}", path.display()))
            }
        }
    }
    failure?;
    let list =
        folder.flatten().map(|folder| folder.join("put-back.sh")).filter(|_| taken.len() > MAX_NOTICES);
    let lines = || taken.iter().map(|(_, command)| format!("{command}\n")).collect::<String>();
    if let Some(list) = list.filter(|list| fs::write(list, lines()).is_ok()) {
        return Ok(vec![format!(
            "{} hooks and configs that would run on the host were moved out of the repositories that the command \
             left (promise `persistence`). They are listed in {}",
            taken.len(),
            list.display()
        )]);
    }
    Ok(Vec::from_iter(taken.iter().map(|(note, command)| {
        format!(
            "what the command left in {} ({}) would run on the host, and was taken out (promise `persistence`). \
             If you want it, read it and then: {command}",
            Path::new(&note.path).display(),
            note.kind.describe()
        )
    })))
}

/// The file's contents, and the part that may stay. `None` if nothing in it is planted.
fn planted_part(note: &PendingNote) -> io::Result<Option<(Contents, Option<Vec<u8>>)>> {
    let path = Path::new(&note.path);
    // A file that was renamed has another note at its new path, or is harmless there.
    let is_in_place = path.parent().is_some_and(|it| it.canonicalize().is_ok_and(|real| real == it));
    if note.planted.is_empty() || !is_in_place || path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let (whole, is_planted) =
        (Contents::of(path)?, |part: &[u8]| note.planted.contains(&digest::of_blob(part)));
    let rest = match (&whole, note.kind) {
        (Contents::File { bytes, .. }, GuardedKind::Config) => {
            git::retain(bytes, |entry| !is_planted(&git::write(std::slice::from_ref(entry)))).ok()
        }
        (Contents::File { bytes, .. }, GuardedKind::Steps) => {
            let stays = |line: &&[u8]| !(rules::is_command(note.path.as_bytes(), line) && is_planted(line));
            Some(Vec::from_iter(bytes.split(|byte| *byte == b'\n').filter(stays)).join(&b'\n'))
        }
        _ => None,
    };
    let is_changed = rest.as_ref().map_or_else(
        || is_planted(whole.blob()),
        |rest| rest.trim_ascii_end() != whole.blob().trim_ascii_end(),
    );
    Ok(is_changed.then_some((whole, rest)))
}

/// Returns where the original is kept: at `copy`, or beside its own path if that cannot be written.
fn take_out(
    path: &Path,
    whole: &Contents,
    rest: Option<Vec<u8>>,
    copy: Option<PathBuf>,
) -> io::Result<PathBuf> {
    let (folder, name) = folder_and_name(path)?;
    let kept = match copy.filter(|copy| put(copy, whole, None).is_ok()) {
        Some(copy) => rustix::fs::unlinkat(&folder, name, AtFlags::empty()).map(|()| copy)?,
        None => {
            let beside = [name.as_bytes(), QUARANTINED.as_bytes()].concat();
            rustix::fs::renameat(&folder, name, &folder, &beside[..])?;
            path.with_file_name(std::ffi::OsStr::from_bytes(&beside))
        }
    };
    if let (Some(bytes), Contents::File { mode, .. }) = (rest, whole) {
        put(path, &Contents::File { bytes, mode: *mode }, None)?;
    }
    Ok(kept)
}

/// Undoes any `chmod` or immutable flag by which the jail could keep its plant from being removed.
pub fn restore_access(path: &Path, tops: &[PathBuf]) {
    for step in Vec::from_iter(path.ancestors().filter(|it| files::is_within_any(it, tops))).into_iter().rev()
    {
        let Some(metadata) = step.symlink_metadata().ok().filter(|it| !it.is_symlink()) else { return };
        autohand_sandbox::clear_immutable(step);
        let needed = if metadata.is_dir() { 0o700 } else { 0o400 };
        if metadata.mode() & needed != needed {
            let _ = fs::set_permissions(step, Permissions::from_mode(metadata.mode() | needed));
        }
    }
}
