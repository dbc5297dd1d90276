//! Reads git's index, as gitformat-index(5) describes it. The jail can write that file, so it is not
//! given to git on the host.

pub const MAX_BYTES: u64 = 256 << 20;
pub const SHA1_BYTES: usize = 20;
pub const SHA256_BYTES: usize = 32;
/// The times, device and inode, which say nothing about what is staged.
const STAT_BYTES: usize = 24;
const HAS_MORE_FLAGS: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;
/// Version 4 shortens names, so a small file could otherwise fill the memory with them.
const MAX_NAME_BYTES_IN_ALL: usize = 512 << 20;

#[derive(PartialEq, Eq)]
pub struct IndexEntry<'a> {
    pub name: Vec<u8>,
    pub mode: u32,
    pub object_and_flags: &'a [u8],
}

impl IndexEntry<'_> {
    /// Git never writes a name that leaves the worktree, but does not check the names that it reads.
    pub fn stays_in_worktree(&self) -> bool {
        !self.name.starts_with(b"/") && self.name.split(|byte| *byte == b'/').all(|part| part != b"..")
    }
}

#[derive(PartialEq, Eq)]
pub enum IndexEntryKind {
    /// A repository that `git status` enters.
    Gitlink,
    /// In a sparse index, one entry for a folder and all its contents.
    Folder,
    Other,
}

impl IndexEntryKind {
    /// As in git, only the file type bits count.
    pub fn of(mode: u32) -> Self {
        match mode & 0o170000 {
            0o160000 => Self::Gitlink,
            0o040000 => Self::Folder,
            _ => Self::Other,
        }
    }
}

pub struct Index<'a> {
    pub entries: Vec<IndexEntry<'a>>,
    /// More entries are in a `sharedindex.*` file.
    pub is_split: bool,
}

impl<'a> Index<'a> {
    /// The file does not say whether its objects are named by SHA-1 or by SHA-256.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        [SHA1_BYTES, SHA256_BYTES].into_iter().find_map(|hash_bytes| Self::parse_with(bytes, hash_bytes))
    }

    /// Whether git sees these entries and no others, even in a contrived file.
    pub fn lists_every_path(&self) -> bool {
        !self.is_split
            && self.entries.iter().all(|entry| IndexEntryKind::of(entry.mode) != IndexEntryKind::Folder)
    }

    pub fn parse_with(bytes: &'a [u8], hash_bytes: usize) -> Option<Self> {
        let mut input = bytes.strip_prefix(b"DIRC")?;
        let mut number = || Some(u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?));
        let (version, count) = (number().filter(|version| (2..=4).contains(version))?, number()?);
        let mut entries: Vec<IndexEntry<'_>> = Vec::new();
        // Where each entry starts, if git could start to read there.
        let mut starts = Vec::new();
        let mut bytes_left = MAX_NAME_BYTES_IN_ALL;
        for _ in 0..count {
            let start = input.len();
            let mode = u32::from_be_bytes(*input.split_off(..STAT_BYTES + 16)?[STAT_BYTES..].first_chunk()?);
            let flags = u16::from_be_bytes(*input.get(hash_bytes..)?.first_chunk()?);
            let object_and_flags =
                input.split_off(..hash_bytes + if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 })?;
            let mut name = Vec::new();
            if version == 4 {
                let last = entries.last().map_or(&[][..], |last| &last.name);
                name.extend(&last[..last.len().checked_sub(varint(&mut input)?)?]);
            }
            starts.push(name.is_empty().then_some(bytes.len() - start));
            name.extend(input.split_off(..memchr::memchr(0, input)?)?);
            input.split_off(..if version == 4 { 1 } else { 8 - (start - input.len()) % 8 })?;
            if name.len().min(NAME_LENGTH.into()) != usize::from(flags & NAME_LENGTH) {
                return None;
            }
            bytes_left = bytes_left.checked_sub(name.len())?;
            entries.push(IndexEntry { name, mode, object_and_flags });
        }
        let mut tables = memchr::memmem::find_iter(bytes, b"IEOT").map(|at| &bytes[at + 4..]);
        let is_split = memchr::memmem::find(input, b"link\0").is_some();
        tables
            .all(|table| lists_true_starts(table, &starts).unwrap_or(true))
            .then_some(Self { entries, is_split })
    }
}

/// An offset table tells git's threads where blocks of entries start, and a forged one could point at
/// entries that this parser did not see. `None` if `table` is not an offset table.
fn lists_true_starts(table: &[u8], starts: &[Option<usize>]) -> Option<bool> {
    let mut numbers = table.as_chunks().0.iter().map(|number| u32::from_be_bytes(*number) as usize);
    let (size, _version) = (numbers.next()?, numbers.next().filter(|version| *version == 1)?);
    let mut next_entry = 0;
    Some((0..size.saturating_sub(4) / 8).all(|_| {
        let Some((offset, count)) = numbers.next().zip(numbers.next()) else { return false };
        next_entry += count;
        starts.get(next_entry - count) == Some(&Some(offset)) && next_entry <= starts.len()
    }))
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
