//! The jail of a task that works on a copy.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::copy_dir::CopyDir;
use super::redirect::{hide, redirect};
use crate::base::files::{self, create_private};
use crate::broker::{Setup, as_setting};
use crate::undo::checkpoint::Waiting;
use crate::undo::checkpoint::patch::listed;
use crate::undo::checkpoint::scope::{outermost, resolved};

/// Leaves the jail nothing to write but the copy, and no way out.
pub fn confine(
    setup: &mut Setup,
    slot: &CopyDir,
    originals: &[PathBuf],
    hidden: &[PathBuf],
    waiting: &mut Waiting<'_>,
) -> Result<()> {
    let moved = |path: &Path| files::is_within_any(path, originals).then(|| slot.copy_of(path));
    let (flags, filesystem) = (&setup.flags, &setup.settings.filesystem);
    let added = resolved(setup, &flags.add_dir, &filesystem.allow_write, "filesystem.allowWrite")?;
    let readable = resolved(setup, &flags.allow_read, &filesystem.allow_read, "filesystem.allowRead")?;
    let allow_write =
        added.iter().filter_map(|path| moved(path)).map(|it| as_setting(&it)).collect::<Result<_>>()?;
    let mut allow_read: Vec<PathBuf> = readable.iter().filter_map(|path| moved(path)).collect();
    let outside = |paths: &[PathBuf]| Vec::from_iter(paths.iter().filter(|it| moved(it).is_none()).cloned());
    let read_only = outside(&added);
    allow_read.extend(read_only.iter().cloned().chain(outside(&readable)));
    // So that `../library` leads from the copy to where it leads from the workspace.
    for path in outermost([outside(&readable), read_only.clone()].concat()) {
        let link = slot.copy_of(&path);
        create_private(&link.with_file_name(""))?;
        allow_read.extend(std::os::unix::fs::symlink(&path, &link).is_ok().then_some(link));
    }
    allow_read.retain(|path| path.exists());
    // Those that the user named through a link are to be found under that name too.
    let is_elsewhere = |path: &&PathBuf| path.canonicalize().is_ok_and(|real| moved(&real).is_none());
    allow_read.extend(flags.allow_read.iter().filter(is_elsewhere).cloned());
    if !read_only.is_empty() {
        let names = listed(&read_only, &setup.workspace.root);
        waiting
            .output
            .notice(&format!("a patch describes only the workspace, so these are read-only: {names}"));
    }

    redirect(setup, &moved)?;
    setup.origin.iter_mut().for_each(|origin| origin.is_copied = true);
    originals.iter().chain(&outside(hidden)).try_for_each(|path| hide(setup, path))?;
    let Setup { flags, settings, .. } = setup;
    (flags.add_dir, flags.allow_read) = (Vec::new(), allow_read);
    (settings.filesystem.allow_write, settings.filesystem.allow_read) = (allow_write, Vec::new());
    if !std::mem::take(&mut settings.excluded_commands).is_empty() {
        waiting
            .output
            .notice("sandbox.excludedCommands could change the real workspace, so they run in the jail too");
    }
    (settings.allow_unsandboxed_commands, settings.fail_if_unavailable) = (false, true);
    Ok(())
}
