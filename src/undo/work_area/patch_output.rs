//! What a run on a copy gives the user, and how it gets there.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::base::resolve::ResolvedPath;
use crate::undo::checkpoint::Waiting;

/// How the front end shows a file that may be large, and need not be text.
pub type Print = fn(File) -> io::Result<()>;

#[derive(Clone)]
pub enum PatchOutput {
    Patch(Print),
    PatchIn(PathBuf),
    Summary(Print),
    SummaryAsNotice,
}

/// Checks the file that `flag` names, before the task runs.
pub fn checked_output(flag: &str, file: &Path, writable: &[PathBuf]) -> Result<PathBuf> {
    let context = || format!("cannot use {flag} {}", file.display());
    let file = std::path::absolute(file).with_context(context)?;
    let route = ResolvedPath::to(&file).with_context(context)?;
    if let Some(link) = route.link_within(writable) {
        bail!("{}: {} is a link that a jail could have written", context(), link.display());
    }
    ensure!(!file.is_dir(), "{}: it is a folder", context());
    ensure!(file.parent().is_some_and(Path::is_dir), "{}: its folder does not exist", context());
    Ok(file)
}

pub fn deliver(patch_output: &PatchOutput, patch: &mut File, waiting: &mut Waiting<'_>) -> Result<()> {
    match patch_output {
        PatchOutput::Patch(print) | PatchOutput::Summary(print) => {
            print(patch.try_clone()?).context("cannot write to stdout")
        }
        PatchOutput::PatchIn(file) => {
            save(patch, file).with_context(|| format!("cannot write {}", file.display()))
        }
        PatchOutput::SummaryAsNotice => {
            let summary = io::read_to_string(patch)?;
            if !summary.is_empty() {
                waiting.output.notice(&format!("the task would change:\n{}", summary.trim_end()));
            }
            Ok(())
        }
    }
}

/// By a rename where that can be done, so that a full disk leaves an earlier file whole.
pub fn save(patch: &mut (impl io::Read + Seek), file: &Path) -> io::Result<()> {
    let old = file.symlink_metadata().ok();
    let mode = old.as_ref().map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let replace = || {
        let mut draft = tempfile::Builder::new().permissions(mode).tempfile_in(file.with_file_name(""))?;
        io::copy(patch, draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        io::Result::Ok(draft.persist(file).map(drop)?)
    };
    // A file may be mounted or writable by itself, without its folder.
    let is_fixed = |error: &io::Error| {
        matches!(
            error.kind(),
            ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied | ErrorKind::ResourceBusy
        )
    };
    match old.is_none_or(|old| old.is_file()).then(replace) {
        Some(replaced) if !replaced.as_ref().is_err_and(is_fixed) => replaced,
        _ => patch.rewind().and_then(|()| io::copy(patch, &mut File::create(file)?)).map(drop),
    }
}
