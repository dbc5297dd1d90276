//! Takes plants out of the workspace and keeps them, since one may be the user's own work.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};

use super::Tools;
use super::snapshot::Node;
use super::watched::Plant;
use crate::broker::{files, store};

const MAX_NOTICES: usize = 10;

/// No process of the jail may be running. Returns what to tell the user.
pub fn take(plants: &[Plant], tools: &Tools) -> Result<Vec<String>> {
    let quarantine = &tools.store.quarantine;
    store::create_private(quarantine).with_context(|| format!("cannot create {}", quarantine.display()))?;
    let folder = tempfile::Builder::new().prefix("").tempdir_in(quarantine)?.keep();
    let mut notices = Vec::new();
    for (number, Plant { path, kind, replacement }) in plants.iter().enumerate() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let kept = folder.join(format!("{}-{:.100}", number + 1, name));
        reopen_way(path, tools);
        match move_away(path, &kept).and_then(|()| replacement.iter().try_for_each(|node| put(node, path))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            moved => moved.with_context(|| format!("cannot move {} into quarantine", path.display()))?,
        }
        let quoted =
            |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from).unwrap_or_default();
        notices.push(format!(
            "the jail may not change {} ({}), so its commands were stopped and the change was taken back \
             (promise `persistence`). If you want it, read it first, then: mv {} {}",
            path.display(),
            kind.describe(),
            quoted(&kept),
            quoted(path),
        ));
    }
    if notices.len() > MAX_NOTICES {
        let more = notices.split_off(MAX_NOTICES).len();
        notices.push(format!("{more} more files were moved to {}", folder.display()));
    }
    Ok(notices)
}

/// The jail may have made a folder read-only to keep its plant there.
fn reopen_way(path: &Path, tools: &Tools) {
    let way = path.ancestors().filter(|folder| files::is_within_any(folder, &tools.territory.changeable));
    for folder in way.collect::<Vec<_>>().into_iter().rev() {
        if let Some(metadata) =
            folder.symlink_metadata().ok().filter(|it| it.is_dir() && it.mode() & 0o700 != 0o700)
        {
            let _ = fs::set_permissions(folder, Permissions::from_mode(metadata.mode() | 0o700));
        }
    }
}

fn move_away(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            // Removing it matters more than keeping what cannot be copied, such as a FIFO.
            let _ = copy(from, to);
            if from.symlink_metadata()?.is_dir() { fs::remove_dir_all(from) } else { fs::remove_file(from) }
        }
        moved => moved,
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_symlink() {
        std::os::unix::fs::symlink(from.read_link()?, to)
    } else if metadata.is_dir() {
        fs::create_dir(to)?;
        from.read_dir()?.flatten().try_for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())))
    } else {
        put(&Node::File { contents: files::read(from)?, mode: metadata.mode() & 0o777 }, to)
    }
}

fn put(node: &Node, path: &Path) -> io::Result<()> {
    match node {
        Node::File { contents, mode } => {
            File::options().write(true).create_new(true).mode(*mode).open(path)?.write_all(contents)
        }
        Node::Link(target) => std::os::unix::fs::symlink(target, path),
        Node::Opaque(_) => Ok(()),
    }
}
