//! The files of a memory folder.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};

use super::file::{self, MAX_WHOLE_BYTES};
use super::save::save;
use crate::base::text::split_bom;

/// Appends, so that neither another session's note nor the user's edit is lost.
pub fn add_note(path: &Path, line: &str) -> anyhow::Result<String> {
    fs::create_dir_all(path.parent().context("it is a folder")?)?;
    let old = if path.try_exists()? { file::load(path, MAX_WHOLE_BYTES)? } else { Vec::new() };
    if file::lines(split_bom(&old).1).any(|known| file::split_ending(known).0 == line.as_bytes()) {
        return Ok(format!("{} has that already", path.display()));
    }
    let ending = file::ending_near(&old, 0);
    let gap = if old.is_empty() || old.ends_with(b"\n") { "" } else { ending };
    let addition = [gap, line, ending].concat();
    ensure!((old.len() + addition.len()) as u64 <= MAX_WHOLE_BYTES, "it is full; ask the user to shorten it");
    OpenOptions::new().append(true).create(true).open(path)?.write_all(addition.as_bytes())?;
    Ok(format!("Saved in {}", path.display()))
}

/// `earlier` lines are the same as `old`, and stay.
pub fn change_note(path: &Path, old: &str, earlier: usize, new: Option<&str>) -> anyhow::Result<String> {
    let bytes = file::load(path, MAX_WHOLE_BYTES)?;
    let (bom, text) = split_bom(&bytes);
    let mut lines = Vec::from_iter(file::lines(text).map(file::split_ending));
    let mut places = (0..lines.len()).filter(|place| String::from_utf8_lossy(lines[*place].0) == old);
    let place = places.nth(earlier).context("that note is no longer there")?;
    lines[place] = new.map_or_else(Default::default, |new| (new.as_bytes(), lines[place].1));
    let pieces = lines.into_iter().flat_map(<[&[u8]; 2]>::from);
    save(path, &Vec::from_iter([bom].into_iter().chain(pieces)).concat()).map(String::from)
}

pub fn list_notes(folder: &Path) -> Vec<String> {
    let names =
        folder.read_dir().into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok());
    let mut notes: Vec<_> =
        names.filter(|name| name.to_lowercase().ends_with(".md") && !name.starts_with('.')).collect();
    notes.sort();
    notes
}
