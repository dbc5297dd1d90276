//! Opening files without hanging on a FIFO, and taking their text apart.

use std::fs::{self, File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use nix::fcntl::OFlag;

use crate::base::resolve::ResolvedPath;
use crate::base::text::is_binary;

pub const MAX_EDIT_BYTES: u64 = 16 << 20;
/// For files that go into a prompt whole, such as instructions and notes.
pub const MAX_WHOLE_BYTES: u64 = 64 << 10;

pub fn open(path: &Path) -> anyhow::Result<File> {
    open_regular(path, OpenOptions::new().read(true))
}

/// For a path that a folder's listing has just shown as a regular file.
pub fn open_listed(path: &Path) -> anyhow::Result<File> {
    open_and_check(path, OpenOptions::new().read(true))
}

/// Checks the file type first, so that a device is never opened.
pub fn open_regular(path: &Path, options: &mut OpenOptions) -> anyhow::Result<File> {
    require_regular(&path.metadata()?)?;
    open_and_check(path, options)
}

/// The flags and the `fstat` guard against the file being replaced since its type was checked.
fn open_and_check(path: &Path, options: &mut OpenOptions) -> anyhow::Result<File> {
    let file = options.custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits()).open(path)?;
    require_regular(&file.metadata()?)?;
    Ok(file)
}

fn require_regular(kind: &fs::Metadata) -> anyhow::Result<()> {
    ensure!(!kind.is_dir(), "it is a folder");
    ensure!(kind.is_file(), "it is not a regular file");
    Ok(())
}

/// A text file's bytes.
pub fn load(path: &Path, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    let bytes = load_any(path, max_bytes)?;
    require_text(&bytes).map(|()| bytes)
}

pub fn load_any(path: &Path, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= max_bytes, "it is larger than {} KiB", max_bytes >> 10);
    Ok(bytes)
}

pub fn require_text(bytes: &[u8]) -> anyhow::Result<()> {
    ensure!(!is_binary(bytes), "it is a binary or UTF-16 file");
    Ok(())
}

pub fn require_editable_size(bytes: &[u8]) -> anyhow::Result<()> {
    ensure!(bytes.len() as u64 <= MAX_EDIT_BYTES, "it would be larger than {} KiB", MAX_EDIT_BYTES >> 10);
    Ok(())
}

/// Like `canonicalize`, but the path, or a link's target, need not exist yet.
pub fn resolve(path: &Path) -> anyhow::Result<PathBuf> {
    let resolved = ResolvedPath::by(&std::path::absolute(path)?, &|step| step.read_link().ok());
    Ok(resolved.ok().context("its symlinks form a loop")?.end)
}

/// A line's text, and its ending if it has one.
pub fn split_ending(line: &[u8]) -> (&[u8], &[u8]) {
    let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
    line.split_at(text.len())
}

pub fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

/// The ending of the line that holds `position`, or else of the line before it.
pub fn ending_near(bytes: &[u8], position: usize) -> &'static str {
    let next = memchr::memchr(b'\n', &bytes[position..]).map(|offset| position + offset);
    match next.or_else(|| memchr::memrchr(b'\n', bytes)) {
        Some(end) if bytes[..end].ends_with(b"\r") => "\r\n",
        _ => "\n",
    }
}

/// What to add to an error, if one of `lines` differs from `wanted` only in its white space.
pub fn about_a_similar_line<'a>(lines: impl Iterator<Item = &'a [u8]>, wanted: &[u8]) -> String {
    let dense = |line: &[u8]| Vec::from_iter(line.iter().copied().filter(|it| !it.is_ascii_whitespace()));
    let similar = (1..).zip(lines).find(|(_, line)| *line != wanted && dense(line) == dense(wanted));
    let told = |(number, line)| format!("; line {number} is {:?}", super::output::shown_line(line));
    similar.filter(|_| !dense(wanted).is_empty()).map(told).unwrap_or_default()
}
