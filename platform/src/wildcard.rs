//! Patterns in which `*` stands for any run of characters. They need no compiling, which matters
//! when hundreds are each used once at every start.

use std::ffi::OsStr;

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
