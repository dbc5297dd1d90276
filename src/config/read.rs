//! Reads the text of a settings file.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::ensure;
use rustix::fs::OFlags;

pub const MAX_BYTES: u64 = 1 << 20;

/// A file that cannot be reached, or a dangling symlink, counts as present, so that reading it reports the error.
pub fn is_present(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

pub fn text_at(path: &Path) -> anyhow::Result<String> {
    // Without `O_NONBLOCK`, opening a FIFO waits for a writer.
    let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path)?;
    Ok(text_of_file(file)?.replace("\r\n", "\n"))
}

pub fn text_of_file(file: File) -> anyhow::Result<String> {
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    text_of(file)
}

/// UTF-8, or UTF-16 if a BOM says so, as Notepad and PowerShell write it.
pub fn text_of(file: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}
