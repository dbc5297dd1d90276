//! Reads a folder of small files that each define something: a command, a subagent or a tool.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ignore::WalkBuilder;

use super::read::read_whole;
use crate::config::PathPattern;

const MAX_FILES: usize = 200;
const MAX_DEPTH: usize = 3;
const MAX_NAMES_WALKED: usize = 10_000;
/// Fits the host's maximum for an answer.
const MAX_TOTAL_BYTES: usize = 1 << 20;

/// A file, and its text or why it has none.
pub type Definition = (PathBuf, Result<String, String>);

/// `top` may be a file too. No link to a folder is followed below it.
pub fn texts_in(top: &Path, endings: &[String], read: &dyn Fn(&Path) -> Result<String>) -> Vec<Definition> {
    let mut walk =
        WalkBuilder::new(top).standard_filters(false).hidden(true).max_depth(Some(MAX_DEPTH)).build();
    let is_wanted = |path: &PathBuf| {
        path.extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
    };
    let entries = walk.by_ref().take(MAX_NAMES_WALKED).flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.into_path()).filter(is_wanted));
    paths.sort();
    let too_many = || (top.into(), Err(format!("only its first {MAX_NAMES_WALKED} names are looked at")));
    let (mut found, mut size) = (Vec::from_iter(walk.next().map(|_| too_many())), 0);
    for path in paths {
        if found.len() == MAX_FILES || size > MAX_TOTAL_BYTES {
            let limit = format!(
                "a folder may have {MAX_FILES} files and 1 MiB, so it and those after it are not read"
            );
            found.push((path, Err(limit)));
            break;
        }
        let text = read(&path).map_err(|error| format!("{error:#}"));
        size += text.as_ref().map_or(0, String::len);
        found.push((path, text));
    }
    found
}

pub(super) fn as_json(top: &Path, endings: &[String], withheld: &[PathPattern]) -> Result<String> {
    let read = |path: &Path| {
        let real = path.canonicalize()?;
        let is_withheld = withheld.iter().any(|pattern| pattern.matches(path) || pattern.matches(&real));
        ensure!(!is_withheld, "a rule keeps it from being read");
        read_whole(path)
    };
    Ok(serde_json::to_string(&texts_in(top, endings, &read))?)
}
