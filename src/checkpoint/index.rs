//! Reads git's index, as gitformat-index(5) describes it. The jail writes that file, so git on the
//! host is not asked.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::objects::Objects;
use super::revert::Sides;
use super::tree::{Entry, Kind};
use crate::broker::files;

/// The times, device and inode, which say nothing about what is staged.
const STAT_BYTES: usize = 24;
const HAS_MORE_FLAGS: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;
/// Version 4 shortens names, so a small file could otherwise fill the memory with them.
const MAX_NAME_BYTES_IN_ALL: usize = 512 << 20;

#[derive(PartialEq, Eq)]
pub struct Staged<'a> {
    pub name: Vec<u8>,
    mode: &'a [u8],
    object_and_flags: &'a [u8],
}

pub struct Index<'a> {
    pub entries: Vec<Staged<'a>>,
    /// More entries are in a `sharedindex.*` file.
    pub is_split: bool,
}

impl<'a> Index<'a> {
    /// The file does not say whether its objects are named by SHA-1 or by SHA-256.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        [20, 32].into_iter().find_map(|hash_bytes| Self::parse_with(bytes, hash_bytes))
    }

    fn parse_with(bytes: &'a [u8], hash_bytes: usize) -> Option<Self> {
        let mut input = bytes.strip_prefix(b"DIRC")?;
        let mut number = || Some(u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?));
        let (version, count) = (number().filter(|version| (2..=4).contains(version))?, number()?);
        let mut entries: Vec<Staged<'_>> = Vec::new();
        let mut room = MAX_NAME_BYTES_IN_ALL;
        for _ in 0..count {
            let start = input.len();
            let mode = input.split_off(..STAT_BYTES + 16)?.get(STAT_BYTES..STAT_BYTES + 4)?;
            let flags = u16::from_be_bytes(*input.get(hash_bytes..)?.first_chunk()?);
            let object_and_flags =
                input.split_off(..hash_bytes + if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 })?;
            let mut name = Vec::new();
            if version == 4 {
                let last = entries.last().map_or(&[][..], |last| &last.name);
                name.extend(&last[..last.len().checked_sub(varint(&mut input)?)?]);
            }
            name.extend(input.split_off(..memchr::memchr(0, input)?)?);
            input.split_off(..if version == 4 { 1 } else { 8 - (start - input.len()) % 8 })?;
            if name.len().min(NAME_LENGTH.into()) != usize::from(flags & NAME_LENGTH) {
                return None;
            }
            room = room.checked_sub(name.len())?;
            entries.push(Staged { name, mode, object_and_flags });
        }
        Some(Self { entries, is_split: memchr::memmem::find(input, b"link\0").is_some() })
    }
}

/// Even `git status` rewrites the index, with nothing in it changed but times.
pub fn is_only_refreshed(
    path: &Path,
    old: Option<&Entry>,
    new: Option<&Entry>,
    objects: &Objects,
) -> io::Result<bool> {
    let are_files =
        |(old, new): &(&Entry, &Entry)| [old.kind, new.kind] == [Kind::File; 2] && old.mode == new.mode;
    match old.zip(new).filter(are_files) {
        Some((old, new)) if path.ends_with("index") => {
            Ok(stage_the_same(&objects.read(old.id)?, &objects.read(new.id)?))
        }
        _ => Ok(false),
    }
}

pub fn stage_the_same(one: &[u8], other: &[u8]) -> bool {
    let whole = |bytes| Index::parse(bytes).filter(|index| !index.is_split);
    whole(one).zip(whole(other)).is_some_and(|(one, other)| one.entries == other.entries)
}

/// The paths that were staged between `before` and `after`, and still are as they were then.
pub fn still_staged(indexes: Sides<&[u8]>) -> Vec<PathBuf> {
    let [Some(before), Some(after), Some(now)] = indexes.all().map(|bytes| {
        let index = Index::parse(bytes).filter(|index| !index.is_split);
        let entries = index.map(|index| index.entries).or(bytes.is_empty().then(Vec::new))?;
        Some(BTreeMap::from_iter(entries.into_iter().map(|it| (it.name, (it.mode, it.object_and_flags)))))
    }) else {
        return Vec::new();
    };
    let names = BTreeSet::from_iter(before.keys().chain(after.keys())).into_iter();
    let staged = names.filter(|it| before.get(*it) != after.get(*it) && after.get(*it) == now.get(*it));
    staged.map(|name| files::path_from(name)).collect()
}

fn varint(input: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *input.split_off_first()?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
