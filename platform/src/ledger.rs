//! The record of what one jail changed in its guarded folders.
//!
//! The file starts with `HEADER` and a letter that says whether it is complete. Each entry is the letter
//! of a [`ChangeKind`] and a path; a move, an exchange and a link have a second path. Every path ends in a
//! NUL. An entry is written before its change is made, so a kill can leave one too many. A guarded file is
//! the exception: the host writes the file, and the entry follows.
//!
//! While versions are [tracked](crate::Jail::track_versions), there are also notes: a letter and a
//! [`FileState`] in decimal numbers.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const HEADER: &[u8] = b"autohand ledger 1 ";
const COMPLETE: &[u8] = b"c";
const INCOMPLETE: &[u8] = b"i";
const MAX_BYTES: u64 = 64 << 20;

/// The letters of the notes for [`LedgerEntry::found`], [`Ledger::left`] and [`Ledger::held_open`].
const FOUND: u8 = b'f';
const FOUND_OWN: u8 = b'o';
const LEFT: u8 = b'l';
const HELD_OPEN: u8 = b'h';
/// This note has no state.
const TRACKING_ENDED: u8 = b'e';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ChangeKind {
    Created = b'c',
    /// Opened for writing, or given another mode, owner, time or attribute.
    Changed = b'w',
    Removed = b'r',
    /// A moved folder's contents get no entries of their own.
    Moved = b'm',
    /// The two paths have swapped their files.
    Exchanged = b'x',
    Linked = b'k',
}

impl ChangeKind {
    const ALL: [Self; 6] =
        [Self::Created, Self::Changed, Self::Removed, Self::Moved, Self::Exchanged, Self::Linked];

    fn has_source(self) -> bool {
        matches!(self, Self::Moved | Self::Exchanged | Self::Linked)
    }
}

/// Tells one version of a file from the next. A rename or a link leaves it as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileState {
    pub inode: u64,
    pub length: u64,
    /// In nanoseconds since 1970.
    pub modified: i64,
    /// With the bits for the file's type.
    pub mode: u32,
}

impl From<&Metadata> for FileState {
    fn from(file: &Metadata) -> Self {
        let modified = file.mtime().wrapping_mul(1_000_000_000).wrapping_add(file.mtime_nsec());
        Self { inode: file.ino(), length: file.len(), modified, mode: file.mode() }
    }
}

impl FileState {
    fn note(self, letter: u8) -> String {
        format!("{}{} {} {} {}\0", char::from(letter), self.inode, self.length, self.modified, self.mode)
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let mut numbers = str::from_utf8(text).ok()?.split(' ');
        Some(Self {
            inode: numbers.next()?.parse().ok()?,
            length: numbers.next()?.parse().ok()?,
            modified: numbers.next()?.parse().ok()?,
            mode: numbers.next()?.parse().ok()?,
        })
    }
}

/// A file or folder as a change found it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundVersion {
    pub state: FileState,
    /// The jail had made this version, though somebody else may have moved it since.
    pub is_own: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerEntry {
    pub kind: ChangeKind,
    pub path: PathBuf,
    /// The old path of a move or a link, or the other one of an exchange.
    pub source: Option<PathBuf>,
    /// What this changed, replaced, removed or linked.
    pub found: Option<FoundVersion>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    pub entries: Vec<LedgerEntry>,
    /// The versions that the jail has made.
    pub left: Vec<FileState>,
    /// Those of `left` that a job still had open for writing, so that others may have written them unnoticed.
    pub held_open: Vec<FileState>,
    /// False if the disk or the ledger was full, so that entries are missing.
    pub is_complete: bool,
}

impl Ledger {
    /// A truncated last entry is skipped.
    pub fn read(file: &File) -> io::Result<Self> {
        Self::read_part(file, None)
    }

    /// The entries of the time of tracking that began at [`crate::SaveRequests::ledger_start`].
    pub fn read_tracked(file: &File, start: u64) -> io::Result<Self> {
        Self::read_part(file, Some(start))
    }

    fn read_part(mut file: &File, start: Option<u64>) -> io::Result<Self> {
        let (mut header, mut body) = (Vec::new(), Vec::new());
        file.take(HEADER.len() as u64 + 1).read_to_end(&mut header)?;
        let state = match header.strip_prefix(HEADER) {
            Some(state) => state,
            None if header.is_empty() => COMPLETE,
            None if header.len() == 1 => INCOMPLETE,
            None => return Err(io::Error::other("it is damaged, or was written by a newer version")),
        };
        file.seek(SeekFrom::Start(start.unwrap_or(0).max(header.len() as u64)))?;
        file.read_to_end(&mut body)?;
        let mut fields =
            body.split_inclusive(|byte| *byte == 0).filter_map(|field| field.strip_suffix(b"\0"));
        let path = |bytes| PathBuf::from(OsStr::from_bytes(bytes));
        let (mut ledger, mut found) = (Self { is_complete: state == COMPLETE, ..Self::default() }, None);
        let mut read_next = || {
            match fields.next()?.split_first()? {
                (letter @ (&FOUND | &FOUND_OWN), text) => {
                    found =
                        Some(FoundVersion { state: FileState::parse(text)?, is_own: *letter == FOUND_OWN })
                }
                (&LEFT, text) => ledger.left.push(FileState::parse(text)?),
                (&HELD_OPEN, text) => ledger.held_open.push(FileState::parse(text)?),
                (&TRACKING_ENDED, _) => return start.is_none().then_some(()),
                (letter, target) => {
                    let kind = ChangeKind::ALL.into_iter().find(|kind| *kind as u8 == *letter)?;
                    let source = if kind.has_source() { Some(path(fields.next()?)) } else { None };
                    ledger.entries.push(LedgerEntry {
                        kind,
                        path: path(target),
                        source,
                        found: found.take(),
                    });
                }
            }
            Some(())
        };
        while read_next().is_some() {}
        Ok(ledger)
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

    pub fn append(
        &mut self,
        kind: ChangeKind,
        path: &Path,
        source: Option<&Path>,
        found: Option<FoundVersion>,
    ) {
        let note = found.map(|found| found.state.note(if found.is_own { FOUND_OWN } else { FOUND }));
        let mut entry = note.unwrap_or_default().into_bytes();
        entry.push(kind as u8);
        for path in [path].into_iter().chain(source) {
            entry.extend(path.as_os_str().as_bytes());
            entry.push(0);
        }
        self.write(entry);
    }

    pub fn note_left(&mut self, state: FileState) {
        self.write(state.note(LEFT).into());
    }

    pub fn note_held_open(&mut self, state: FileState) {
        self.write((state.note(LEFT) + &state.note(HELD_OPEN)).into());
    }

    pub fn note_tracking_ended(&mut self) {
        self.write(vec![TRACKING_ENDED, 0]);
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    fn write(&mut self, mut entry: Vec<u8>) {
        if self.length == 0 {
            entry = [HEADER, COMPLETE, &entry].concat();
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
        file.write_all_at(bytes, 0).and_then(|()| Ledger::read(&file))
    }

    fn written(write: impl FnOnce(&mut LedgerWriter)) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        write(&mut LedgerWriter::new(file.reopen().unwrap()));
        std::fs::read(file.path()).unwrap()
    }

    #[test]
    fn any_path_comes_back_and_a_failed_change_does_not() {
        let odd = Path::new(OsStr::from_bytes(b"/w/\xff\n m"));
        let state = FileState { inode: u64::MAX, length: 0, modified: -1, mode: 0o100644 };
        let found = Some(FoundVersion { state, is_own: true });
        let bytes = written(|writer| {
            writer.append(ChangeKind::Moved, odd, Some(Path::new("/w/a")), found);
            writer.append(ChangeKind::Removed, Path::new("/w/failed"), None, found);
            writer.retract();
            writer.note_held_open(state);
            writer.append(ChangeKind::Created, Path::new("/w/b"), None, None);
        });
        let source = Some("/w/a".into());
        let moved = LedgerEntry { kind: ChangeKind::Moved, path: odd.into(), source, found };
        let created =
            LedgerEntry { kind: ChangeKind::Created, path: "/w/b".into(), source: None, found: None };
        assert_eq!(parse(&bytes).map(|it| (it.left, it.held_open)).unwrap(), (vec![state], vec![state]));
        assert_eq!(parse(&bytes).unwrap().entries, [moved.clone(), created]);
        assert_eq!(parse(&bytes[..bytes.len() - 2]).unwrap().entries, [moved]);
    }

    #[test]
    fn a_full_ledger_says_that_it_is_incomplete() {
        let bytes = written(|writer| {
            writer.append(ChangeKind::Created, Path::new("/w/a"), None, None);
            writer.length = MAX_BYTES;
            writer.append(ChangeKind::Created, Path::new("/w/b"), None, None);
        });
        let ledger = parse(&bytes).unwrap();
        assert_eq!((ledger.entries.len(), ledger.is_complete), (1, false));
    }
}
