//! Patterns in which `*` stands for any run of characters. They need no compiling, which matters
//! when hundreds are each used once at every start.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

pub fn matches(pattern: &str, text: impl AsRef<[u8]>) -> bool {
    let text = text.as_ref();
    let Some((head, tail)) = pattern.split_once('*') else { return pattern.as_bytes() == text };
    let (middle, end) = tail.rsplit_once('*').unwrap_or(("", tail));
    let inner = text.strip_prefix(head.as_bytes()).and_then(|rest| rest.strip_suffix(end.as_bytes()));
    let skip_past =
        |rest: &'_ [u8], part: &str| Some(memchr::memmem::find(rest, part.as_bytes())? + part.len());
    inner.is_some_and(|inner| {
        middle.split('*').try_fold(inner, |rest, part| Some(&rest[skip_past(rest, part)?..])).is_some()
    })
}

pub fn matches_name(pattern: &str, name: &OsStr) -> bool {
    matches(pattern, name.as_encoded_bytes())
}

/// The existing paths below `base` that `pattern` names. A `*` stays within one component.
pub fn expand(base: &Path, pattern: &str) -> Vec<PathBuf> {
    if !pattern.contains('*') && !pattern.contains("..") {
        let path = if pattern.is_empty() { base.into() } else { base.join(pattern.trim_matches('/')) };
        return Vec::from_iter(path.exists().then_some(path));
    }
    let mut found = vec![base.to_owned()];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        if part.contains('*') {
            let entries = found.iter().flat_map(fs::read_dir).flatten().flatten();
            found = entries
                .filter(|entry| matches_name(part, &entry.file_name()))
                .map(|entry| entry.path())
                .collect();
        } else if part == ".." {
            found.retain_mut(PathBuf::pop);
        } else {
            found.iter_mut().for_each(|path| path.push(part));
        }
    }
    found.retain(|path| path.exists());
    found.sort();
    found
}

/// How far a path matches a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TreeMatch {
    No,
    /// A folder in which something may match.
    Above,
    Yes,
}

/// `**` stands for any number of folders. At the end, it stands for every file below.
pub fn match_in_tree(pattern: &[&str], path: &[&OsStr], is_folder: bool) -> TreeMatch {
    match (pattern, path) {
        ([], []) => TreeMatch::Yes,
        ([], _) => TreeMatch::No,
        (["**"], [_, ..]) if !is_folder => TreeMatch::Yes,
        (["**"], _) | (_, []) if is_folder => TreeMatch::Above,
        (_, []) => TreeMatch::No,
        (["**", rest @ ..], [_, below @ ..]) => {
            match_in_tree(rest, path, is_folder).max(match_in_tree(pattern, below, is_folder))
        }
        ([part, rest @ ..], [name, below @ ..]) if matches_name(part, name) => {
            match_in_tree(rest, below, is_folder)
        }
        _ => TreeMatch::No,
    }
}
