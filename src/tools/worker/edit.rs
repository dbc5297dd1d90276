//! `write_file` and `edit_file`. The model sees neither a byte order mark nor carriage returns, so
//! it cannot be asked to reproduce them: they are carried over here.

use std::io::Read;
use std::path::Path;

use anyhow::{bail, ensure};
use memchr::memmem;

use super::file::{self, MAX_EDIT_BYTES};
use super::output::LINE_IS_CUT;
use super::save::save;
use crate::base::text::{line_number, split_bom};
use crate::config::HIDDEN_KEY;

const MAX_LINES_NAMED: usize = 20;
/// What the model is shown in place of a file's real bytes. Writing one back would destroy those bytes.
const PLACEHOLDERS: [&str; 3] = ["\u{fffd}", LINE_IS_CUT, HIDDEN_KEY];

pub fn write(path: &Path, contents: &str) -> anyhow::Result<String> {
    ensure!(!path.as_os_str().as_encoded_bytes().ends_with(b"/"), "that names a folder");
    let existed = path.try_exists()?;
    let mut old = Vec::new();
    if existed {
        file::open(path)?.take(MAX_EDIT_BYTES).read_to_end(&mut old)?;
        refuse_placeholders(&old, contents)?;
    }
    let bom = if contents.starts_with('\u{feff}') { &[] } else { split_bom(&old).0 };
    let ending = if contents.contains('\r') { "\n" } else { file::ending_near(&old, 0) };
    let bytes = [bom, contents.replace('\n', ending).as_bytes()].concat();
    let remark = save(path, &bytes)?;
    let verb = if existed { "Replaced" } else { "Created" };
    Ok(format!("{verb} {} ({} bytes){remark}", path.display(), bytes.len()))
}

fn refuse_placeholders(old: &[u8], new: &str) -> anyhow::Result<()> {
    for placeholder in PLACEHOLDERS {
        ensure!(
            !new.contains(placeholder) || memmem::find(old, placeholder.as_bytes()).is_some(),
            "`{placeholder}` is not in the file, but stands for what read_file cannot show; use edit_file, which \
             keeps that"
        );
    }
    Ok(())
}

pub fn replace(path: &Path, old: &str, new: &str, replace_all: bool) -> anyhow::Result<String> {
    let (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    ensure!(!old.is_empty(), "old_string is empty; write_file creates files");
    ensure!(old != new, "old_string and new_string are the same");
    let bytes = file::load(path, MAX_EDIT_BYTES)?;
    let view = UnixView::of(&bytes);

    let starts: Vec<usize> = memmem::find_iter(&view.text, &old).collect();
    let Some(first) = starts.first() else {
        ensure!(
            !old.contains('\u{fffd}'),
            "old_string has \u{fffd} for bytes that are not UTF-8; leave those out"
        );
        let lines = || view.text.split(|byte| *byte == b'\n');
        let lacking = old
            .lines()
            .take(MAX_LINES_NAMED)
            .find(|line| memmem::find(&view.text, line.as_bytes()).is_none());
        let similar =
            lacking.map(|line| file::about_a_similar_line(lines(), line.as_bytes())).unwrap_or_default();
        bail!("old_string is not in the file; read it again, and mind the white space{similar}");
    };
    // Searching on from the next byte also finds a second match that overlaps the first.
    if !replace_all && memmem::find(&view.text[first + 1..], old.as_bytes()).is_some() {
        let numbers =
            Vec::from_iter(starts.iter().take(MAX_LINES_NAMED).map(|start| line_number(&view.text, *start)));
        bail!(
            "old_string is in the file more than once, at lines {numbers:?}; add surrounding lines, or set replace_all"
        );
    }

    let mut edited = Vec::new();
    let (mut copied, mut line_end, mut ending) = (0, 0, "\n");
    for start in &starts {
        let span = view.original(*start)..view.original(start + old.len());
        edited.extend_from_slice(&bytes[copied..span.start]);
        // Looked up once per line, since a minified file is one line with many matches.
        if span.start >= line_end {
            ending = file::ending_near(&bytes, span.start);
            line_end = span.start + file::lines(&bytes[span.start..]).next().map_or(0, <[u8]>::len);
        }
        edited.extend_from_slice(new.replace('\n', ending).as_bytes());
        file::require_editable_size(&edited)?;
        copied = span.end;
    }
    edited.extend_from_slice(&bytes[copied..]);
    let remark = save(path, &edited)?;
    Ok(match starts.len() {
        1 => format!("Edited {}{remark}", path.display()),
        count => format!("Edited {} in {count} places{remark}", path.display()),
    })
}

/// A file with every CRLF shortened to LF, and the map back to the original offsets.
struct UnixView {
    text: Vec<u8>,
    /// The positions in `text` of the line feeds that lost a carriage return.
    shortened: Vec<usize>,
}

impl UnixView {
    fn of(bytes: &[u8]) -> Self {
        let mut view = Self { text: Vec::with_capacity(bytes.len()), shortened: Vec::new() };
        for (text, ending) in file::lines(bytes).map(file::split_ending) {
            view.text.extend_from_slice(text);
            if ending == b"\r\n" {
                view.shortened.push(view.text.len());
            }
            view.text.extend(ending.last());
        }
        view
    }

    fn original(&self, position: usize) -> usize {
        position + self.shortened.partition_point(|feed| *feed < position)
    }
}
