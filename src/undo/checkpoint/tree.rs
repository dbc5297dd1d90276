//! Snapshots. Each folder's list is an object of its own, so a folder that has not changed costs nothing.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use autohand_sandbox::ledger::FileState;
use serde::{Deserialize, Serialize};

use super::object_id::ObjectId;
use super::objects::Objects;
use super::stored_path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[repr(u8)]
pub enum EntryKind {
    File = b'f',
    Link = b'l',
    Folder = b'd',
    /// A pipe, a socket or a device.
    Special = b's',
    /// It was there, and its contents were not saved.
    UnsavedFile = b'F',
    UnsavedFolder = b'D',
}

impl EntryKind {
    const ALL: [Self; 6] =
        [Self::File, Self::Link, Self::Folder, Self::Special, Self::UnsavedFile, Self::UnsavedFolder];

    pub fn is_unsaved(self) -> bool {
        matches!(self, Self::UnsavedFile | Self::UnsavedFolder)
    }

    pub fn has_contents(self) -> bool {
        matches!(self, Self::File | Self::Link)
    }
}

/// Why a snapshot lacks the contents of a file or folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[repr(u8)]
pub enum LeftOut {
    /// A tool can make it again, or the jail cannot change it.
    Built = 1,
    /// It is saved only when the jail is about to destroy it.
    Large = 2,
    Unreadable = 3,
}

/// While this stays the same, a file need not be read again. The times are in nanoseconds, and a
/// saved folder has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub modified: i64,
    /// The ctime, or 0 if it was too recent to rely on. An unsaved entry has its birth time here.
    pub changed: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// An absolute path at the top of a snapshot.
    #[serde(with = "stored_path")]
    pub name: OsString,
    pub kind: EntryKind,
    /// Git would not list it: it is ignored and untracked, or part of a git folder.
    pub ignored: bool,
    /// On a saved folder it is `Large`, and means that the list has only the names that a task touched.
    #[serde(default, rename = "leftOut", skip_serializing_if = "Option::is_none")]
    pub left_out: Option<LeftOut>,
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    pub size: u64,
    pub stamp: Stamp,
    /// The contents, the link's target or the folder's list. For a large unsaved file, its size and time.
    pub id: ObjectId,
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        self.kind == EntryKind::Folder
    }

    pub fn is_built(&self) -> bool {
        self.left_out == Some(LeftOut::Built)
    }

    pub fn is_large(&self) -> bool {
        self.left_out == Some(LeftOut::Large)
    }

    /// The version of a file or symlink, as a ledger notes it.
    pub fn state(&self) -> FileState {
        let kind = if self.kind == EntryKind::Link { 0o120_000 } else { 0o100_000 };
        let Stamp { inode, modified, .. } = self.stamp;
        FileState { inode, length: self.size, modified, mode: kind | self.mode }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend([self.kind as u8, u8::from(self.ignored) | self.left_out.map_or(0, |why| why as u8) << 1]);
        out.extend([self.mode, self.user, self.group].map(u32::to_le_bytes).as_flattened());
        out.extend([self.size, self.stamp.inode].map(u64::to_le_bytes).as_flattened());
        out.extend([self.stamp.modified, self.stamp.changed].map(i64::to_le_bytes).as_flattened());
        out.extend(self.id.0);
        out.extend(self.name.as_bytes());
        out.push(0);
    }

    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
            input.split_off(..N)?.try_into().ok()
        }
        let [kind, flags] = take(input)?;
        Some(Self {
            kind: EntryKind::ALL.into_iter().find(|known| *known as u8 == kind)?,
            ignored: flags & 1 != 0,
            left_out: [LeftOut::Built, LeftOut::Large, LeftOut::Unreadable]
                .into_iter()
                .find(|it| *it as u8 == flags >> 1),
            mode: u32::from_le_bytes(take(input)?),
            user: u32::from_le_bytes(take(input)?),
            group: u32::from_le_bytes(take(input)?),
            size: u64::from_le_bytes(take(input)?),
            stamp: Stamp {
                inode: u64::from_le_bytes(take(input)?),
                modified: i64::from_le_bytes(take(input)?),
                changed: i64::from_le_bytes(take(input)?),
            },
            id: ObjectId(take(input)?),
            name: OsStr::from_bytes(input.split_off(..=memchr::memchr(0, input)?)?.split_last()?.1).into(),
        })
    }
}

/// Whether the two are alike, leaving aside what is in a folder.
pub fn is_alike(one: Option<&Entry>, other: Option<&Entry>) -> bool {
    let key = |entry: &Entry| match entry.kind {
        EntryKind::File => (entry.kind, entry.mode, entry.id),
        EntryKind::Link | EntryKind::UnsavedFile => (entry.kind, 0, entry.id),
        EntryKind::Folder => (entry.kind, entry.mode, ObjectId::default()),
        EntryKind::Special | EntryKind::UnsavedFolder => (entry.kind, 0, ObjectId::default()),
    };
    one.map(key) == other.map(key)
}

/// Whether the two are alike and have the same object id. For folders that differ only in stamps, this is
/// false.
pub fn is_same(one: Option<&Entry>, other: Option<&Entry>) -> bool {
    is_alike(one, other) && one.map(|entry| entry.id) == other.map(|entry| entry.id)
}

/// Entries in the order of their names: a folder's, or the roots of a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree(Vec<Entry>);

impl FromIterator<Entry> for Tree {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        Self(entries)
    }
}

impl Tree {
    /// Empty for all that is no folder.
    pub fn within(entry: Option<&Entry>, objects: &Objects) -> io::Result<Self> {
        let Some(folder) = entry.filter(|entry| entry.is_folder()) else { return Ok(Self::default()) };
        let bytes = objects.read(folder.id)?;
        let (mut input, mut entries) = (bytes.as_slice(), Vec::new());
        while !input.is_empty() {
            entries.push(Entry::decode(&mut input).ok_or(io::ErrorKind::InvalidData)?);
        }
        Ok(Self(entries))
    }

    pub fn save(&self, objects: &Objects) -> io::Result<ObjectId> {
        let mut bytes = Vec::new();
        self.0.iter().for_each(|entry| entry.encode(&mut bytes));
        objects.put(&bytes)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&Entry> {
        let found = self.0.binary_search_by(|entry| entry.name.as_os_str().cmp(name.as_ref()));
        found.ok().map(|position| &self.0[position])
    }

    pub fn names<'a>(trees: impl IntoIterator<Item = &'a Self>) -> BTreeSet<&'a OsStr> {
        trees.into_iter().flat_map(|tree| &tree.0).map(|entry| entry.name.as_os_str()).collect()
    }

    /// What a snapshot has at an absolute path.
    pub fn find(&self, path: &Path, objects: &Objects) -> io::Result<Option<Entry>> {
        let below = self.0.iter().find_map(|root| Some((root, path.strip_prefix(&root.name).ok()?)));
        let Some((root, rest)) = below else { return Ok(None) };
        rest.iter().try_fold(Some(root.clone()), |entry, name| {
            Ok(Self::within(entry.as_ref(), objects)?.get(name).cloned())
        })
    }

    /// The contents of the regular file at an absolute path, if the snapshot has one there.
    pub fn read_file(&self, path: &Path, objects: &Objects) -> io::Result<Option<Vec<u8>>> {
        let file = self.find(path, objects)?.filter(|entry| entry.kind == EntryKind::File);
        file.map(|file| objects.read(file.id)).transpose()
    }

    /// Visits all that is below `folder` and is no saved folder.
    pub fn walk(
        &self,
        folder: &Path,
        objects: &Objects,
        visit: &mut dyn FnMut(PathBuf, &Entry) -> io::Result<()>,
    ) -> io::Result<()> {
        self.0.iter().try_for_each(|entry| match folder.join(&entry.name) {
            path if entry.is_folder() => Self::within(Some(entry), objects)?.walk(&path, objects, visit),
            path => visit(path, entry),
        })
    }
}

#[derive(Clone, Debug)]
pub struct TreeChange {
    pub path: PathBuf,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl TreeChange {
    pub fn sides(&self) -> impl Iterator<Item = &Entry> {
        self.old.iter().chain(&self.new)
    }
}

/// Every path below `folder` at which the two are not alike.
pub fn changes(folder: &Path, old: &Tree, new: &Tree, objects: &Objects) -> io::Result<Vec<TreeChange>> {
    let mut found = Vec::new();
    for name in Tree::names([old, new]) {
        found.extend(changes_at(&folder.join(name), old.get(name), new.get(name), objects)?);
    }
    Ok(found)
}

/// As [`changes`], at `path` and below it.
pub fn changes_at(
    path: &Path,
    old: Option<&Entry>,
    new: Option<&Entry>,
    objects: &Objects,
) -> io::Result<Vec<TreeChange>> {
    if is_same(old, new) {
        return Ok(Vec::new());
    }
    let own =
        (!is_alike(old, new)).then(|| TreeChange { path: path.into(), old: old.cloned(), new: new.cloned() });
    let inner = changes(path, &Tree::within(old, objects)?, &Tree::within(new, objects)?, objects)?;
    Ok(own.into_iter().chain(inner).collect())
}
