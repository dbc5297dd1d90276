//! The worker that performs the file tools. It runs inside the jail, so the kernel decides what it can open.

mod edit;
mod file;
mod notes;
mod patch;
mod read;
mod save;
mod search;
#[cfg(test)]
mod tests;
mod walk;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

pub use self::file::trace;
pub use self::notes::{add_note, list_notes};
use super::call::Operation;
use crate::config::PathPattern;

/// The builtin's name.
pub const NAME: &str = "files";
/// An answer stops at the first line that ends past this.
const MAX_ANSWER_BYTES: usize = 48 << 10;
const MAX_LINE_BYTES: usize = 2000;
const LINE_IS_CUT: &str = "[... the rest of this line is cut]";
const MAX_WHOLE_BYTES: u64 = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct FileRequest {
    /// Relative to the worker's current folder.
    pub path: PathBuf,
    pub operation: Operation,
    /// The paths that a walk skips.
    pub withheld: Vec<PathPattern>,
}

pub(super) type FileAnswer = Result<String, String>;

/// Reads one request from stdin and writes its answer to stdout.
pub fn serve(_arguments: &[OsString]) -> u8 {
    let exchange = || -> io::Result<bool> {
        let answer = answer(serde_json::from_reader(io::stdin().lock())?);
        let mut stdout = io::stdout().lock();
        stdout.write_all(&serde_json::to_vec(&answer)?)?;
        stdout.flush().map(|()| answer.is_ok())
    };
    u8::from(!exchange().unwrap_or(false))
}

fn answer(request: FileRequest) -> FileAnswer {
    let path = request.path.clone();
    perform(request).map_err(|error| format!("{}: {error:#}", path.display()))
}

fn perform(FileRequest { path, operation, withheld }: FileRequest) -> anyhow::Result<String> {
    let as_text =
        |path: PathBuf| path.into_os_string().into_string().ok().context("its real name is not UTF-8");
    match operation {
        Operation::ReadFile { offset, limit } => read::numbered(&path, offset, limit),
        Operation::ReadWhole => read_whole(&path),
        Operation::WriteFile { contents } => edit::write(&path, &contents),
        Operation::EditFile { old_string, new_string, replace_all } => {
            edit::replace(&path, &old_string, &new_string, replace_all)
        }
        Operation::ApplyPatch { patch } => patch::apply(&path, &patch),
        Operation::Search { query, glob } => {
            search::search(&walk::Walk::new(&path, glob.as_deref(), withheld)?, &query)
        }
        Operation::ListTree { depth, glob } => walk::Walk::new(&path, glob.as_deref(), withheld)?.list(depth),
        Operation::AddNote { line } => add_note(&path, &line),
        Operation::ListNotes => Ok(list_notes(&path).join("\n")),
        Operation::ListPaths => Ok(walk::Walk::new(&path, None, withheld)?.paths()),
        Operation::Resolve => as_text(file::resolve(&path)?),
        Operation::ResolveFolder => {
            ensure!(path.metadata()?.is_dir(), "it is not a folder");
            as_text(path.canonicalize()?)
        }
        Operation::Find => match path.symlink_metadata() {
            Ok(_) => as_text(file::resolve(&path)?),
            Err(_) => Ok(String::new()),
        },
    }
}

/// A small text file, without its byte order mark.
pub fn read_whole(path: &Path) -> anyhow::Result<String> {
    let bytes = file::load(path, MAX_WHOLE_BYTES)?;
    Ok(String::from_utf8_lossy(file::split_mark(&bytes).1).into_owned())
}

/// A line without its ending, and cut if it is very long.
fn shown_line(line: &[u8]) -> String {
    let line = file::split_ending(line).0;
    match line.split_at_checked(MAX_LINE_BYTES) {
        Some((start, [_, ..])) => {
            format!("{} {LINE_IS_CUT}", String::from_utf8_lossy(start))
        }
        _ => String::from_utf8_lossy(line).into_owned(),
    }
}
