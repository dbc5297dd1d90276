//! Takes plants out of the workspace and keeps them, since one may be the user's own work.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::snapshot::Node;
use super::watched::Plant;
use super::{Phase, Tools};
use crate::broker::{files, store};

const MAX_NOTICES: usize = 10;

/// No process of the jail may be running. Returns what to tell the user.
pub fn take(plants: &[Plant], phase: Phase, tools: &Tools) -> Result<Vec<String>> {
    // Without it, as on a full disk, each plant is renamed where it is.
    let folder = new_folder(tools).ok();
    let mut notices = Vec::new();
    for (number, Plant { path, kind, replacement }) in plants.iter().enumerate() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let wanted = folder.as_ref().map(|folder| folder.join(format!("{}-{name:.50}", number + 1)));
        reopen_way(path, tools);
        let kept = match move_away(path, wanted) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            moved => moved.with_context(|| format!("cannot move {} into quarantine", path.display()))?,
        };
        let restored = replacement.iter().try_for_each(|node| put(node, path));
        restored
            .with_context(|| format!("cannot restore {}, which is now {}", path.display(), kept.display()))?;
        notices.push(format!(
            "{} ({}) changed while the jail ran, so {}the change was taken back (promise `persistence`). If it \
             was yours, or you want it, read it and then: mv {} {}",
            path.display(),
            kind.describe(),
            if phase == Phase::Last { "" } else { "its commands were stopped and " },
            quoted(&kept),
            quoted(path),
        ));
    }
    if notices.len() > MAX_NOTICES {
        let more = notices.split_off(MAX_NOTICES).len();
        notices.push(format!("{more} more files were moved to {}", tools.store.quarantine.display()));
    }
    Ok(notices)
}

/// Keeps a copy of a file that something on the host may be about to overwrite.
pub fn back_up(file: &Path, tools: &Tools) -> io::Result<PathBuf> {
    let kept = new_folder(tools)?.join(file.file_name().unwrap_or_default());
    copy(file, &kept).map(|()| kept)
}

fn new_folder(tools: &Tools) -> io::Result<PathBuf> {
    store::create_private(&tools.store.quarantine)?;
    Ok(tempfile::Builder::new().prefix("").tempdir_in(&tools.store.quarantine)?.keep())
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).map(String::from).unwrap_or_default()
}

/// The jail may have made a folder read-only, or locked a file, to keep its plant there.
fn reopen_way(path: &Path, tools: &Tools) {
    let way = path.ancestors().filter(|folder| files::is_within_any(folder, &tools.territory.changeable));
    for folder in way.collect::<Vec<_>>().into_iter().rev() {
        autohand_sandbox::unlock(folder);
        if let Some(metadata) =
            folder.symlink_metadata().ok().filter(|it| it.is_dir() && it.mode() & 0o700 != 0o700)
        {
            let _ = fs::set_permissions(folder, Permissions::from_mode(metadata.mode() | 0o700));
        }
    }
}

/// Nothing is deleted before it is kept whole. Returns where it is now.
fn move_away(from: &Path, to: Option<PathBuf>) -> io::Result<PathBuf> {
    let is_folder = from.symlink_metadata()?.is_dir();
    let remove = || if is_folder { fs::remove_dir_all(from) } else { fs::remove_file(from) };
    if let Some(to) =
        to.filter(|to| fs::rename(from, to).or_else(|_| copy(from, to).and_then(|()| remove())).is_ok())
    {
        return Ok(to);
    }
    let names = (1..).map(|number| from.with_added_extension(format!("{number}.quarantined")));
    let beside =
        names.take(1000).find(|name| name.symlink_metadata().is_err()).ok_or(io::ErrorKind::AlreadyExists)?;
    fs::rename(from, &beside).map(|()| beside)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_symlink() {
        std::os::unix::fs::symlink(from.read_link()?, to)
    } else if metadata.is_dir() {
        fs::create_dir(to)?;
        from.read_dir()?.try_for_each(|entry| entry.and_then(|it| copy(&it.path(), &to.join(it.file_name()))))
    } else if metadata.is_file() {
        io::copy(&mut autohand_sandbox::open_unfollowed(from)?, &mut create(to, metadata.mode() & 0o777)?)
            .map(drop)
    } else {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn create(path: &Path, mode: u32) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(mode).open(path)
}

fn put(node: &Node, path: &Path) -> io::Result<()> {
    match node {
        Node::File { contents, mode } => create(path, *mode)?.write_all(contents),
        Node::Link(target) => std::os::unix::fs::symlink(target, path),
        Node::Opaque(_) => Ok(()),
    }
}
