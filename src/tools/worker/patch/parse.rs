//! Reads a unified diff, or the form that starts with `*** Begin Patch`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::FileChange;
use super::hunk::{Hunk, LineChange};

const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";
const NO_FILE: &str = "/dev/null";

pub fn file_changes(patch: &str) -> Result<Vec<FileChange>> {
    let lines = Vec::from_iter(patch.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).lines());
    let starts_file = |line: &&str| {
        ["Add", "Update", "Delete"].iter().any(|it| line.starts_with(&format!("*** {it} File:")))
    };
    let (mut files, is_unified) = (Vec::new(), !lines.iter().any(starts_file));
    let (mut has_begun, mut has_ended) = (false, false);
    for (index, line) in lines.iter().enumerate() {
        let read = match is_unified {
            true => read_unified(&lines[index..], &mut files),
            false if matches!(line.trim_end(), BEGIN | END) => {
                (has_begun, has_ended) = (true, line.trim_end() == END);
                continue;
            }
            // Such as the end of a here-document.
            false if has_ended && !starts_file(line) => continue,
            false => {
                has_ended = false;
                read_marked(line, &mut files)
            }
        };
        read.with_context(|| format!("line {} of the patch", index + 1))?;
    }
    ensure!(has_ended || !has_begun, "the patch is cut short: it lacks `{END}`");
    Ok(files)
}

fn read_marked(line: &str, files: &mut Vec<FileChange>) -> Result<()> {
    let marker = line.strip_prefix("*** ").map(|rest| rest.split_once(':').unwrap_or((rest.trim_end(), "")));
    let named = marker.map(|(_, name)| PathBuf::from(name.trim())).unwrap_or_default();
    let existing = FileChange { path: named.clone(), ..FileChange::default() };
    match (marker.map(|(marker, _)| marker), files.last_mut()) {
        (Some("Update File"), _) => files.push(existing),
        (Some("Add File"), _) => files.push(FileChange { is_new: true, ..existing }),
        (Some("Delete File"), _) => files.push(FileChange { is_deleted: true, ..existing }),
        // Such as the start of a here-document.
        (_, None) => {}
        (Some("Move to"), Some(file)) => file.moved_to = Some(named),
        (Some("End of File"), Some(file)) => {
            file.hunks.last_mut().into_iter().for_each(|hunk| hunk.is_at_end = true)
        }
        (_, Some(file)) if line.is_empty() && file.hunks.is_empty() => {}
        (_, Some(file)) => {
            let header = line.strip_prefix("@@");
            if file.hunks.last().is_none_or(|last| header.is_some() && !last.changes.is_empty()) {
                file.hunks.push(Hunk::default());
            }
            let hunk = file.hunks.last_mut().context("there is no hunk")?;
            match header.map(|header| (line_of(header), header.trim().trim_end_matches("@@").trim_end())) {
                None => return read_change(line, hunk),
                Some((None, anchor)) => hunk.anchors.extend((!anchor.is_empty()).then(|| anchor.into())),
                Some((line, _)) => hunk.line = line,
            }
        }
    }
    Ok(())
}

/// Reads the first of `rest`.
fn read_unified(rest: &[&str], files: &mut Vec<FileChange>) -> Result<()> {
    let starts = |offset: usize, start: &str| rest.get(offset).is_some_and(|line| line.starts_with(start));
    let (line, has_hunks) = (rest[0], files.last().map(|file| !file.hunks.is_empty()));
    // In a hunk, `--- ` can also be the removal of a line that starts with `-- `.
    let is_header = starts(0, "--- ") && starts(1, "+++ ") && starts(2, "@@");
    if starts(0, "diff ")
        || has_hunks.is_none() && (starts(0, "--- ") || starts(0, "+++ ") || starts(0, "@@"))
        || is_header && has_hunks == Some(true)
    {
        files.push(FileChange::default());
    }
    let Some(file) = files.last_mut() else {
        ensure!(
            !line.starts_with(['-', '+']) || line == "---",
            "it is a change, but no `@@` line comes before it"
        );
        return Ok(());
    };
    if let Some(header) = line.strip_prefix("@@") {
        file.hunks.push(Hunk { line: line_of(header), ..Hunk::default() });
        return Ok(());
    }
    match file.hunks.last_mut() {
        Some(hunk) => read_change(line, hunk),
        None => read_header(line, rest.get(1).unwrap_or(&""), file),
    }
}

fn read_header(line: &str, next: &str, file: &mut FileChange) -> Result<()> {
    fn without_date(text: &str) -> &str {
        text.split('\t').next().unwrap_or(text).trim()
    }
    let name = |text: &str| unquoted(without_date(text));
    let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
    match (word, rest.rsplit_once(' ')) {
        ("diff", _) => file.path = rest.rsplit_once(" b/").map(|(_, path)| path.into()).unwrap_or_default(),
        ("---", _) => {
            let (old, new) = (name(rest), next.strip_prefix("+++ ").map(name).unwrap_or_default());
            (file.is_new, file.is_deleted) = (old == NO_FILE, new == NO_FILE);
            // Git's prefixes come as a pair, which tells them from folders called `a` and `b`.
            let path = match (old.strip_prefix("a/"), new.strip_prefix("b/")) {
                (Some(old), new) if new.is_some() || file.is_deleted => old,
                (_, Some(new)) if file.is_new => new,
                _ if file.is_deleted || new.is_empty() => &old,
                _ => &new,
            };
            file.path = path.into();
        }
        ("+++", _) if file.path.as_os_str().is_empty() => {
            file.path = name(rest).trim_start_matches("b/").into()
        }
        ("+++", _) => {}
        ("rename", _) if rest.starts_with("from ") => file.path = name(&rest[5..]).into(),
        ("rename", _) if rest.starts_with("to ") => file.moved_to = Some(name(&rest[3..]).into()),
        ("deleted", _) => file.is_deleted = true,
        ("new", Some((what, mode))) => {
            ensure!(mode.starts_with("100"), "a patch can make only regular files; use run_command");
            (file.is_new, file.is_executable) = (what == "file mode", Some(mode.ends_with("755")));
        }
        ("copy" | "Binary" | "GIT", _) => {
            bail!("a patch cannot copy a file or change a binary one; use run_command")
        }
        _ => ensure!(!line.starts_with(['-', '+']), "it is a change, but no `@@` line comes before it"),
    }
    Ok(())
}

/// Git quotes an unusual name as C would.
fn unquoted(name: &str) -> String {
    let Some(mut rest) = name.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else {
        return name.into();
    };
    let mut bytes = Vec::new();
    while let Some((plain, escape)) = rest.split_once('\\') {
        let octal = escape.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        let letter = escape.bytes().next().map(|it| if it == b't' { b'\t' } else { it });
        bytes.extend(plain.bytes().chain(octal.or(letter)));
        rest = escape.get(if octal.is_some() { 3 } else { 1 }..).unwrap_or_default();
    }
    String::from_utf8_lossy(&[&bytes, rest.as_bytes()].concat()).into()
}

fn line_of(header: &str) -> Option<usize> {
    header.trim_start().strip_prefix('-')?.split([',', ' ']).next()?.parse().ok()
}

fn read_change(line: &str, hunk: &mut Hunk) -> Result<()> {
    match line.split_at_checked(1) {
        // The space before an empty line of context is often lost.
        None if line.is_empty() => hunk.changes.push(LineChange::Keep(String::new())),
        Some((" ", text)) => hunk.changes.push(LineChange::Keep(text.into())),
        Some(("-", text)) => hunk.changes.push(LineChange::Remove(text.into())),
        Some(("+", text)) => hunk.changes.push(LineChange::Add(text.into())),
        Some(("\\", _)) => {
            hunk.old_ends_bare |= !matches!(hunk.changes.last(), Some(LineChange::Add(_)));
            hunk.new_ends_bare |= !matches!(hunk.changes.last(), Some(LineChange::Remove(_)));
        }
        _ => bail!("it starts with none of ` `, `-`, `+` and `@@`"),
    }
    Ok(())
}
