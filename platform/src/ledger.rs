//! The record of what one jail changed in its guarded folders.
//!
//! The file starts with `HEADER` and a letter that says whether it is complete. Each entry is the letter
//! of a [`ChangeKind`] and a path; a move has a second path. Every path ends in a NUL. An entry is written
//! before its change is made, so a kill can leave one too many. A guarded file is the exception: the host
//! writes the file, and the entry follows.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const HEADER: &[u8] = b"autohand ledger 1 ";
const COMPLETE: &[u8] = b"c";
const INCOMPLETE: &[u8] = b"i";
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ChangeKind {
    Created = b'c',
    /// Opened for writing, or given another mode, owner, time or attribute.
    Changed = b'w',
    Removed = b'r',
    /// A moved folder's contents get no entries of their own.
    Moved = b'm',
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerEntry {
    pub kind: ChangeKind,
    pub path: PathBuf,
    pub moved_from: Option<PathBuf>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    pub entries: Vec<LedgerEntry>,
    /// False if the disk or the ledger was full, so that entries are missing.
    pub is_complete: bool,
}

impl Ledger {
    /// The entries that were written since the file had the length `start`. A truncated last entry is
    /// skipped.
    pub fn read(mut file: &File, start: u64) -> io::Result<Self> {
        let (mut header, mut body) = (Vec::new(), Vec::new());
        file.take(HEADER.len() as u64 + 1).read_to_end(&mut header)?;
        let state = match header.strip_prefix(HEADER) {
            Some(state) => state,
            None if header.is_empty() => COMPLETE,
            None if header.len() == 1 => INCOMPLETE,
            None => return Err(io::Error::other("it is damaged, or was written by a newer version")),
        };
        file.seek(SeekFrom::Start(start.max(header.len() as u64)))?;
        file.read_to_end(&mut body)?;
        let mut fields =
            body.split_inclusive(|byte| *byte == 0).filter_map(|field| field.strip_suffix(b"\0"));
        let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        let next = || {
            let (letter, target) = fields.next()?.split_first()?;
            let kinds = [ChangeKind::Created, ChangeKind::Changed, ChangeKind::Removed, ChangeKind::Moved];
            let kind = kinds.into_iter().find(|kind| *kind as u8 == *letter)?;
            let moved_from = if kind == ChangeKind::Moved { Some(path(fields.next()?)) } else { None };
            Some(LedgerEntry { kind, path: path(target), moved_from })
        };
        Ok(Self { entries: std::iter::from_fn(next).collect(), is_complete: state == COMPLETE })
    }
}

/// A full disk must not keep a command from deleting files, so a failed write only marks the ledger
/// incomplete.
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only a supervisor writes one"))]
pub(crate) struct LedgerWriter {
    file: File,
    length: u64,
    /// Where the last entry starts.
    last: u64,
    is_complete: bool,
}

#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only a supervisor writes one"))]
impl LedgerWriter {
    pub fn new(file: File) -> Self {
        Self { file, length: 0, last: 0, is_complete: true }
    }

    pub fn append(&mut self, kind: ChangeKind, path: &Path, moved_from: Option<&Path>) {
        let mut entry = if self.length == 0 { [HEADER, COMPLETE].concat() } else { Vec::new() };
        entry.push(kind as u8);
        for path in [path].into_iter().chain(moved_from) {
            entry.extend(path.as_os_str().as_bytes());
            entry.push(0);
        }
        self.last = self.length;
        if self.is_complete && self.length < MAX_BYTES && self.file.write_all_at(&entry, self.length).is_ok()
        {
            self.length += entry.len() as u64;
        } else {
            self.is_complete = false;
            // If even the header does not fit, a file of length one means incomplete, and needs no disk
            // block.
            let marked = self.file.write_all_at(&[HEADER, INCOMPLETE].concat(), 0);
            let _ = marked.or_else(|error| if self.length == 0 { self.file.set_len(1) } else { Err(error) });
        }
    }

    /// Removes the last entry, after its change has failed.
    pub fn retract(&mut self) {
        if self.is_complete && self.file.set_len(self.last).is_ok() {
            self.length = self.last;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(bytes: &[u8]) -> io::Result<Ledger> {
        let file = tempfile::tempfile()?;
        file.write_all_at(bytes, 0).and_then(|()| Ledger::read(&file, 0))
    }

    fn written(write: impl FnOnce(&mut LedgerWriter)) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        write(&mut LedgerWriter::new(file.reopen().unwrap()));
        std::fs::read(file.path()).unwrap()
    }

    #[test]
    fn any_path_comes_back_and_a_failed_change_does_not() {
        let odd = Path::new(OsStr::from_bytes(b"/w/\xff\n m"));
        let bytes = written(|writer| {
            writer.append(ChangeKind::Removed, Path::new("/w/failed"), None);
            writer.retract();
            writer.append(ChangeKind::Moved, odd, Some(Path::new("/w/a")));
            writer.append(ChangeKind::Created, Path::new("/w/b"), None);
        });
        let moved =
            LedgerEntry { kind: ChangeKind::Moved, path: odd.into(), moved_from: Some("/w/a".into()) };
        let created = LedgerEntry { kind: ChangeKind::Created, path: "/w/b".into(), moved_from: None };
        assert_eq!(parse(&bytes).unwrap().entries, [moved.clone(), created]);
        assert_eq!(parse(&bytes[..bytes.len() - 2]).unwrap().entries, [moved]);
    }

    #[test]
    fn a_full_ledger_says_that_it_is_incomplete() {
        let bytes = written(|writer| {
            writer.append(ChangeKind::Created, Path::new("/w/a"), None);
            writer.length = MAX_BYTES;
            writer.append(ChangeKind::Created, Path::new("/w/b"), None);
        });
        let ledger = parse(&bytes).unwrap();
        assert_eq!((ledger.entries.len(), ledger.is_complete), (1, false));
    }
}
