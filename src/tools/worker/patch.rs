//! `apply_patch`. Models miscount lines, so a hunk's counts are not read and its position is only
//! a hint. Its text must match exactly, line endings aside.

use std::path::Path;

use anyhow::{Context, bail, ensure};

use super::file::{self, MAX_EDIT_BYTES};
use super::save::save;
use crate::base::text::split_bom;

#[derive(Default)]
struct Hunk<'a> {
    /// The first number of the header, if it has one.
    line: Option<usize>,
    changes: Vec<LineChange<'a>>,
    /// Set by `\ No newline at end of file`, for the side that it follows.
    old_ends_bare: bool,
    new_ends_bare: bool,
}

#[derive(Clone, Copy)]
enum LineChange<'a> {
    Keep(&'a str),
    Remove(&'a str),
    Add(&'a str),
}

pub fn apply(path: &Path, patch: &str) -> anyhow::Result<String> {
    let hunks = parse(patch)?;
    let creates = !path.try_exists()? && hunks.iter().all(|hunk| hunk.old_lines().is_empty());
    let bytes = if creates { Vec::new() } else { file::load(path, MAX_EDIT_BYTES)? };
    let mut header = patch.lines().take_while(|line| !line.starts_with("@@"));
    let from_nothing = header.any(|line| line.starts_with("--- /dev/null"));
    ensure!(bytes.is_empty() || !from_nothing, "the patch creates the file, but it exists");

    let (bom, body) = split_bom(&bytes);
    let remark = save(path, &[bom, &patched(body, &hunks)?].concat())?;
    Ok(format!("{} {}{remark}", if creates { "Created" } else { "Patched" }, path.display()))
}

fn parse(patch: &str) -> anyhow::Result<Vec<Hunk<'_>>> {
    let lines: Vec<&str> = patch.trim_end_matches(['\r', '\n']).lines().collect();
    let mut hunks: Vec<Hunk<'_>> = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        if let Some(header) = line.strip_prefix("@@") {
            let number = header.trim_start().strip_prefix('-').and_then(|rest| rest.split([',', ' ']).next());
            hunks.push(Hunk { line: number.and_then(|number| number.parse().ok()), ..Hunk::default() });
            continue;
        }
        let Some(hunk) = hunks.last_mut() else {
            ensure!(!line.starts_with("+++ /dev/null"), "a patch cannot delete a file; use run_command");
            let is_change =
                line.starts_with(['-', '+']) && !line.starts_with("---") && !line.starts_with("+++");
            ensure!(
                !is_change,
                "line {} of the patch is a change, but no `@@` line comes before it",
                index + 1
            );
            continue;
        };
        let starts = |offset: usize, start: &str| {
            lines.get(index + offset).is_some_and(|line| line.starts_with(start))
        };
        let is_next_file = starts(0, "diff ") || (starts(0, "--- ") && starts(1, "+++ ") && starts(2, "@@"));
        ensure!(!is_next_file, "the patch covers several files; send one for each");
        match line.split_at_checked(1) {
            // The space before an empty line of context is often lost.
            None if line.is_empty() => hunk.changes.push(LineChange::Keep("")),
            Some((" ", text)) => hunk.changes.push(LineChange::Keep(text)),
            Some(("-", text)) => hunk.changes.push(LineChange::Remove(text)),
            Some(("+", text)) => hunk.changes.push(LineChange::Add(text)),
            Some(("\\", _)) => {
                hunk.old_ends_bare |= !matches!(hunk.changes.last(), Some(LineChange::Add(_)));
                hunk.new_ends_bare |= !matches!(hunk.changes.last(), Some(LineChange::Remove(_)));
            }
            _ => bail!("line {} of the patch starts with none of ` `, `-`, `+` and `@@`", index + 1),
        }
    }
    let changes_something =
        hunks.iter().flat_map(|hunk| &hunk.changes).any(|it| !matches!(it, LineChange::Keep(_)));
    ensure!(changes_something, "the patch has no hunk that starts with `@@` and changes a line");
    Ok(hunks)
}

fn patched(body: &[u8], hunks: &[Hunk<'_>]) -> anyhow::Result<Vec<u8>> {
    let old: Vec<(&[u8], &[u8])> = file::lines(body).map(file::split_ending).collect();
    let usual_ending = file::ending_near(body, 0).as_bytes();
    let mut ends_bare = old.last().is_some_and(|(_, ending)| ending.is_empty());
    let mut new = Vec::new();
    let mut next = 0;
    for (index, hunk) in hunks.iter().enumerate() {
        let start =
            hunk.locate(&old, next).with_context(|| format!("nothing was changed: hunk {}", index + 1))?;
        new.extend_from_slice(&old[next..start]);
        next = start;
        let ending = old.get(start).map_or(usual_ending, |(_, ending)| ending);
        for change in &hunk.changes {
            match change {
                LineChange::Keep(_) => new.push(old[next]),
                LineChange::Remove(_) => {}
                LineChange::Add(text) => new.push((text.as_bytes(), ending)),
            }
            next += usize::from(!matches!(change, LineChange::Add(_)));
        }
        if next == old.len() && (hunk.old_ends_bare || hunk.new_ends_bare) {
            ends_bare = hunk.new_ends_bare;
        }
    }
    new.extend_from_slice(&old[next..]);

    let mut bytes = Vec::with_capacity(body.len());
    for (index, (text, ending)) in new.iter().enumerate() {
        bytes.extend_from_slice(text);
        if !(ends_bare && index + 1 == new.len()) {
            bytes.extend_from_slice(if ending.is_empty() { usual_ending } else { ending });
        }
    }
    Ok(bytes)
}

impl Hunk<'_> {
    fn old_lines(&self) -> Vec<&[u8]> {
        let old = self.changes.iter().filter_map(|change| match change {
            LineChange::Keep(text) | LineChange::Remove(text) => Some(text.as_bytes()),
            LineChange::Add(_) => None,
        });
        old.collect()
    }

    /// The index, `from` or later, at which the hunk's old lines are.
    fn locate(&self, lines: &[(&[u8], &[u8])], from: usize) -> anyhow::Result<usize> {
        let wanted = self.old_lines();
        if wanted.is_empty() {
            let after = self.line.or(lines.is_empty().then_some(0));
            return after
                .filter(|after| (from..=lines.len()).contains(after))
                .context("it needs lines of context");
        }
        let fits =
            |start: &usize| lines[*start..].iter().map(|(text, _)| text).take(wanted.len()).eq(&wanted);
        let stated = self.line.map(|line| line.saturating_sub(1));
        if let Some(stated) = stated.filter(|start| (from..lines.len()).contains(start) && fits(start)) {
            return Ok(stated);
        }
        match (from..lines.len()).filter(fits).collect::<Vec<_>>().as_slice() {
            [] => bail!("its old lines are not in the file, or come before the previous hunk's"),
            [only] => Ok(*only),
            places => bail!("it fits in {} places; give more context or the exact line number", places.len()),
        }
    }
}
