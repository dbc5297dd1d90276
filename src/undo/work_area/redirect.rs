//! Points a jail's setup at another workspace, so that what the user said of the real one holds there.

use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::base::programs::TrustedPrograms;
use crate::broker::{Origin, Setup, Workspace, as_setting};
use crate::undo::checkpoint::scope::{resolved, writable};

/// `moved` says where a path has its counterpart, if it has one.
pub fn redirect(setup: &mut Setup, moved: &dyn Fn(&Path) -> Option<PathBuf>) -> Result<()> {
    setup.origin =
        Some(Origin { root: setup.workspace.root.clone(), writable: writable(setup)?, is_copied: false });
    let in_both_places = |set: &[String], key| -> Result<Vec<String>> {
        let real = resolved(setup, &[], set, key)?;
        real.iter()
            .cloned()
            .chain(real.iter().filter_map(|path| moved(path)))
            .map(|it| as_setting(&it))
            .collect()
    };
    let filesystem = &setup.settings.filesystem;
    let deny_read = in_both_places(&filesystem.deny_read, "filesystem.denyRead")?;
    let deny_write = in_both_places(&filesystem.deny_write, "filesystem.denyWrite")?;
    let mut credentials = in_both_places(&setup.settings.credentials.files, "credentials.files")?;
    let config_file = resolved(setup, setup.config_file.as_slice(), &[], "")?.pop();
    credentials.extend(config_file.and_then(|file| moved(&file)).map(|file| as_setting(&file)).transpose()?);
    let programs = TrustedPrograms::new(&setup.host, writable(setup)?);

    let Setup { host, workspace, flags, settings, .. } = setup;
    (settings.filesystem.deny_read, settings.filesystem.deny_write) = (deny_read, deny_write);
    settings.credentials.files = credentials;
    for value in host.env.values_mut() {
        *value = with_paths_moved(value, moved);
    }
    for value in settings.env.values_mut() {
        *value = with_paths_moved(value.as_ref(), moved).to_string_lossy().into_owned();
    }
    // This jail cannot write the real folders, so it would trust the programs that an earlier one left there.
    if let Some(path) = host.env.get_mut(OsStr::new("PATH")) {
        *path = join_paths(split_paths(path).filter(|folder| !programs.jail_can_change(folder)))?;
    }
    let root = moved(&workspace.root).context("the workspace has no counterpart")?;
    let cwd = moved(&workspace.cwd).filter(|cwd| cwd.canonicalize().is_ok_and(|real| real == *cwd));
    flags.path = Some(root.clone());
    *workspace = Workspace { cwd: cwd.unwrap_or_else(|| root.clone()), root };
    Ok(())
}

/// The guard masks secrets only where the jail can write, and a folder such as `/opt/app` is readable.
pub fn hide(setup: &mut Setup, path: &Path) -> Result<()> {
    setup.settings.filesystem.deny_read.push(as_setting(path)?);
    Ok(())
}

/// A variable such as `PATH`, `PYTHONPATH` or `VIRTUAL_ENV`.
fn with_paths_moved(value: &OsStr, moved: &dyn Fn(&Path) -> Option<PathBuf>) -> OsString {
    join_paths(split_paths(value).map(|path| moved(&path).unwrap_or(path))).unwrap_or_else(|_| value.into())
}
