//! Reads a text file: in numbered pages for `read_file`, or whole.

use std::io::{BufRead, BufReader, Read};
use std::num::NonZeroUsize;
use std::path::Path;

use super::file::{self, MAX_WHOLE_BYTES};
use super::output::{MAX_ANSWER_BYTES, MAX_LINE_BYTES, shown_line};
use crate::base::text::split_bom;

const DEFAULT_LINES: usize = 2000;
pub const MAX_DOCUMENT_BYTES: u64 = 1 << 20;

/// Holds one line at a time, so the file can be of any size.
pub fn numbered(path: &Path, offset: Option<usize>, limit: Option<NonZeroUsize>) -> anyhow::Result<String> {
    let mut reader = BufReader::new(file::open(path)?);
    let start = reader.fill_buf()?;
    file::require_text(start)?;
    let bom = split_bom(start).0.len();
    reader.consume(bom);

    let first = offset.unwrap_or(1).max(1);
    let end = first.saturating_add(limit.map_or(DEFAULT_LINES, NonZeroUsize::get));
    let mut number = 1;
    while number < first && reader.skip_until(b'\n')? > 0 {
        number += 1;
    }

    let mut answer = String::new();
    while !reader.fill_buf()?.is_empty() {
        if number == end || answer.len() > MAX_ANSWER_BYTES {
            return Ok(format!("{answer}[the file goes on; continue with offset {number}]"));
        }
        let mut line = Vec::new();
        (&mut reader).take(MAX_LINE_BYTES as u64 + 2).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        answer.push_str(&format!("{number}\t{}\n", shown_line(&line)));
        number += 1;
    }
    Ok(match number - 1 {
        0 => "[the file is empty]".into(),
        last if answer.is_empty() => format!("[the file ends at line {last}]"),
        _ => answer,
    })
}

/// A small text file, without its byte order mark.
pub fn read_whole(path: &Path) -> anyhow::Result<String> {
    let bytes = file::load(path, MAX_WHOLE_BYTES)?;
    Ok(String::from_utf8_lossy(split_bom(&bytes).1).into_owned())
}

pub fn documents(folder: &Path, names: &[String]) -> anyhow::Result<String> {
    let read = |name: &String| {
        let bytes = file::load_any(&folder.join(name), MAX_DOCUMENT_BYTES)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        file::require_text(text.as_bytes())?;
        // A control character would take seven bytes of the answer.
        anyhow::Ok(text.replace("\r\n", "\n").replace(|it: char| it.is_control() && it != '\n', " "))
    };
    let texts = names.iter().map(|name| read(name).map_err(|error| format!("{error:#}")));
    Ok(serde_json::to_string(&Vec::from_iter(texts))?)
}
