//! What a run on a copy gives the user, and how it gets there.

use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::base::resolve::ResolvedPath;
use crate::base::text::inert;
use crate::undo::checkpoint::Waiting;

#[derive(Clone)]
pub enum PatchOutput {
    Patch,
    PatchIn(PathBuf),
    Summary,
    SummaryAsNotice,
}

/// Fails now, not after the task.
pub fn checked_output(file: &Path, writable: &[PathBuf]) -> Result<PathBuf> {
    let context = || format!("cannot use --output {}", file.display());
    let file = std::path::absolute(file).with_context(context)?;
    let route = ResolvedPath::to(&file).with_context(context)?;
    if let Some(link) = route.link_within(writable) {
        bail!("{}: {} is a link that a jail could have written", context(), link.display());
    }
    ensure!(!file.is_dir(), "{}: it is a folder", context());
    ensure!(file.parent().is_some_and(Path::is_dir), "{}: its folder does not exist", context());
    Ok(file)
}

pub fn deliver(product: &PatchOutput, patch: &mut File, waiting: &mut Waiting<'_>) -> Result<()> {
    match product {
        PatchOutput::Patch | PatchOutput::Summary => {
            print_patch(patch.try_clone()?).context("cannot write to stdout")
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
fn save(patch: &mut File, file: &Path) -> io::Result<()> {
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

/// Byte for byte, unless a terminal would obey what is in it. A reader that has left is no error.
pub fn print_patch(mut patch: File) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let printed = if stdout.is_terminal() {
        let mut lines = BufReader::new(patch).split(b'\n');
        lines.try_for_each(|line| write!(stdout, "{}", inert(&(String::from_utf8_lossy(&line?) + "\n"))))
    } else {
        io::copy(&mut patch, &mut stdout).map(drop)
    };
    printed
        .and_then(|()| stdout.flush())
        .or_else(|it| if it.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(it) })
}
