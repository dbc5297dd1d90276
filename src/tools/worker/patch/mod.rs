//! `apply_patch`. The host reads the patch, so that it can approve each file, and the jail applies it.

mod hunk;
mod parse;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use self::hunk::{Hunk, LineChange, patched};
use super::file::{self, MAX_EDIT_BYTES};
use super::save::save;
use crate::base::text::split_bom;

const MAX_FILES: usize = 200;

#[derive(Debug, Serialize, Deserialize)]
pub struct Patch(Vec<FileChange>);

#[derive(Debug, Default, Serialize, Deserialize)]
struct FileChange {
    path: PathBuf,
    moved_to: Option<PathBuf>,
    is_new: bool,
    is_deleted: bool,
    is_executable: Option<bool>,
    hunks: Vec<Hunk>,
}

#[derive(Clone, PartialEq, Eq)]
struct Contents {
    bytes: Vec<u8>,
    /// `None` for a new file's usual one.
    mode: Option<u32>,
}

/// What each file holds and is to hold, by its real path. `None` is no file.
type Plan = BTreeMap<PathBuf, [Option<Contents>; 2]>;

impl Patch {
    /// For each file, the lines that its hunks have before and after. A new file has no before.
    pub fn excerpts(&self) -> impl Iterator<Item = (&Path, Option<String>, String)> {
        self.0.iter().map(|file| {
            let side = |is_old: bool| -> String {
                let line = |change: &LineChange| match (change, is_old) {
                    (LineChange::Keep(text), _)
                    | (LineChange::Remove(text), true)
                    | (LineChange::Add(text), false) => Some(format!("{text}\n")),
                    _ => None,
                };
                file.hunks.iter().flat_map(|hunk| &hunk.changes).filter_map(line).collect()
            };
            (&**file.moved_to.as_ref().unwrap_or(&file.path), (!file.is_new).then(|| side(true)), side(false))
        })
    }

    /// `path` names the file of a patch for one.
    pub fn parse(text: &str, path: Option<PathBuf>) -> Result<Self> {
        let mut files = parse::file_changes(text)?;
        if let (Some(path), [only]) = (path, &mut files[..]) {
            ensure!(
                !only.is_deleted || path.ends_with(&only.path),
                "the patch deletes {}, which is not `path`",
                only.path.display()
            );
            only.path = path;
        }
        // A blank line often parts one file from the next.
        for hunk in files.iter_mut().filter_map(|file| file.hunks.last_mut()) {
            let is_blank = |change: &LineChange| matches!(change, LineChange::Keep(text) if text.is_empty());
            let end = hunk.changes.iter().rposition(|it| !is_blank(it)).map_or(0, |last| last + 1);
            // Without other old lines, the blank one is what tells the place.
            if hunk.line.is_none()
                || hunk.changes[..end].iter().any(|it| !matches!(it, LineChange::Add(_)))
                || hunk.line == Some(0)
            {
                hunk.changes.truncate(end);
            }
        }
        let changes_something = |file: &FileChange| {
            let mut changes = file.hunks.iter().flat_map(|hunk| &hunk.changes);
            let is_whole =
                file.is_new || file.is_deleted || file.moved_to.is_some() || file.is_executable.is_some();
            is_whole || changes.any(|it| !matches!(it, LineChange::Keep(_)))
        };
        ensure!(
            files.iter().any(changes_something),
            "the patch has no hunk that starts with `@@` and changes a line"
        );
        ensure!(files.len() <= MAX_FILES, "the patch covers more than {MAX_FILES} files");
        let patch = Self(files);
        ensure!(
            patch.paths().all(|path| !path.as_os_str().is_empty()),
            "the patch names no file; give `path`"
        );
        Ok(patch)
    }

    /// All that it may change.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().flat_map(|file| [Some(&*file.path), file.moved_to.as_deref()]).flatten()
    }

    /// Computes every file's new contents before it writes any, and rolls back if a write fails.
    pub(super) fn apply(&self) -> Result<String> {
        let (mut plan, mut report) = (Plan::new(), Vec::new());
        for file in &self.0 {
            report.push(file.add_to(&mut plan).with_context(|| file.path.display().to_string())?);
        }
        // Deletions come last, so that a kill in the middle of a move cannot lose the file.
        let mut steps = Vec::from_iter(plan.iter().filter(|(_, [old, new])| old != new));
        steps.sort_by_key(|(_, [_, new])| new.is_none());
        let folders = steps.iter().flat_map(|(path, _)| path.ancestors().skip(1));
        let new_folders = BTreeSet::from_iter(folders.filter(|folder| !folder.exists()));
        for (done, (path, [_, new])) in steps.iter().enumerate() {
            let failure = match write(path, new.as_ref()) {
                Ok(remark) => {
                    report.extend((!remark.is_empty()).then(|| format!("{}{remark}", path.display())));
                    continue;
                }
                Err(error) => error.context(path.display().to_string()),
            };
            let stuck =
                steps[..done].iter().rev().filter(|(path, [old, _])| write(path, old.as_ref()).is_err());
            let failure = stuck.fold(failure, |failure, (path, _)| {
                anyhow!("{failure:#}; except for {}, which could not be put back", path.display())
            });
            new_folders.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
            return Err(failure);
        }
        Ok(report.join("\n"))
    }
}

impl FileChange {
    /// Returns what to report of it.
    fn add_to(&self, plan: &mut Plan) -> Result<String> {
        let goes = self.is_deleted || self.moved_to.is_some();
        ensure!(!goes || !self.path.is_symlink(), "it is a symlink; move or delete it with run_command");
        let slot = wanted(plan, &self.path)?;
        let old = slot.take();
        let only_adds = !goes && self.hunks.iter().all(|hunk| hunk.old_lines().is_empty());
        ensure!(old.is_some() || only_adds, "there is no such file");
        ensure!(
            !self.is_new || old.as_ref().is_none_or(|it| it.bytes.is_empty()),
            "the patch creates the file, but it exists"
        );
        let verb = if old.is_some() { "Patched" } else { "Created" };
        let Contents { bytes, mode } = old.unwrap_or(Contents { bytes: Vec::new(), mode: None });
        if !self.hunks.is_empty() {
            file::require_text(&bytes)?;
        }
        let (bom, body) = split_bom(&bytes);
        let mode = match self.is_executable {
            Some(true) => Some(mode.unwrap_or(0o644) | 0o111),
            Some(false) => mode.map(|mode| mode & !0o111),
            None => mode,
        };
        let (new, name) =
            (Contents { bytes: [bom, &patched(body, &self.hunks)?].concat(), mode }, self.path.display());
        match &self.moved_to {
            _ if self.is_deleted => {
                ensure!(
                    self.hunks.is_empty() || new.bytes == bom,
                    "the patch deletes it, but not all of its lines"
                );
                Ok(format!("Deleted {name}"))
            }
            Some(to) => {
                ensure!(wanted(plan, to)?.replace(new).is_none(), "{} exists already", to.display());
                Ok(format!("Moved {name} to {}", to.display()))
            }
            None => {
                *slot = Some(new);
                Ok(format!("{verb} {name}"))
            }
        }
    }
}

/// What the file is to hold, which at first is what it does.
fn wanted<'a>(plan: &'a mut Plan, path: &Path) -> Result<&'a mut Option<Contents>> {
    let real = file::resolve(path)?;
    let mut old = None;
    if !plan.contains_key(&real) && real.try_exists()? {
        let mode = Some(real.metadata()?.permissions().mode());
        old = Some(Contents { bytes: file::load_any(&real, MAX_EDIT_BYTES)?, mode });
    }
    Ok(&mut plan.entry(real).or_insert([old.clone(), old])[1])
}

/// Returns what [`save`] does.
fn write(path: &Path, contents: Option<&Contents>) -> Result<&'static str> {
    let Some(Contents { bytes, mode }) = contents else { return Ok(fs::remove_file(path).map(|()| "")?) };
    let remark = save(path, bytes)?;
    if let Some(mode) =
        mode.filter(|mode| path.metadata().is_ok_and(|it| (it.permissions().mode() ^ mode) & 0o7777 != 0))
    {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(remark)
}
