//! The one file that holds a store's small objects, since a file for each costs ten times as much.
//!
//! It is a row of blocks, and only ever appended to or replaced. A block is `MAGIC`, the number of its objects,
//! each one's id and length, and then their contents. Numbers have four bytes, the lowest first.
//!
//! A kill, a full disk or a bad disk can leave bytes that are no block. The blocks after them are found by their
//! ids, which are digests of their contents.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use memchr::memmem;
use tempfile::NamedTempFile;

use super::object_id::{ObjectId, copy_and_hash};

const MAGIC: [u8; 4] = *b"ahp1";
const BLOCK_BYTES: usize = 2 << 20;

/// Each object's id and length.
type Header = Vec<(ObjectId, u64)>;

pub struct Pack {
    path: PathBuf,
    /// `None` until it is first needed.
    file: Option<File>,
    /// Where the last whole block that has been read ends.
    end: u64,
    places: HashMap<ObjectId, Range<u64>>,
    unwritten: Block,
}

#[derive(Default)]
struct Block {
    header: Vec<u8>,
    contents: Vec<u8>,
    places: HashMap<ObjectId, Range<usize>>,
}

impl Block {
    fn add(&mut self, id: ObjectId, contents: &[u8]) {
        self.header.extend(id.0.into_iter().chain((contents.len() as u32).to_le_bytes()));
        self.places.insert(id, self.contents.len()..self.contents.len() + contents.len());
        self.contents.extend_from_slice(contents);
    }

    fn is_full(&self) -> bool {
        self.header.len() + self.contents.len() >= BLOCK_BYTES
    }

    /// Leaves the block empty, unless it fails.
    fn write_to(&mut self, mut file: &File) -> io::Result<()> {
        if !self.places.is_empty() {
            let count = (self.places.len() as u32).to_le_bytes();
            file.write_all(&[&MAGIC[..], &count, &self.header, &self.contents].concat())?;
        }
        *self = Self::default();
        Ok(())
    }
}

impl Pack {
    pub fn at(path: PathBuf) -> Self {
        Self { path, file: None, end: 0, places: HashMap::new(), unwritten: Block::default() }
    }

    /// Returns whether the object is a new one. Other processes get it after [`Self::flush`].
    pub fn add(&mut self, id: ObjectId, contents: &[u8]) -> io::Result<bool> {
        if self.file.is_none() {
            self.read_new_blocks()?;
        }
        if self.places.contains_key(&id) || self.unwritten.places.contains_key(&id) {
            return Ok(false);
        } else if self.unwritten.is_full() {
            self.flush()?;
        }
        self.unwritten.add(id, contents);
        Ok(true)
    }

    pub fn get(&mut self, id: ObjectId) -> io::Result<Option<Vec<u8>>> {
        if let Some(place) = self.unwritten.places.get(&id) {
            return Ok(Some(self.unwritten.contents[place.clone()].into()));
        } else if !self.places.contains_key(&id) {
            self.read_all()?;
        }
        let Some((place, file)) = self.places.get(&id).zip(self.file.as_ref()) else { return Ok(None) };
        let mut contents = vec![0; (place.end - place.start) as usize];
        file.read_exact_at(&mut contents, place.start).map(|()| Some(contents))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.unwritten.places.is_empty() {
            return Ok(());
        }
        let (file, is_locked) = self.lock()?;
        if is_locked {
            self.read_past_damage()?;
            if file.metadata()?.len() > self.end {
                file.set_len(self.end)?;
            }
        }
        self.unwritten.write_to(&file).inspect_err(|_| drop(file.set_len(self.end)))?;
        self.read_new_blocks().map(drop)
    }

    /// Frees the room of the other objects, unless they are a small part. Nobody else may be using the pack.
    pub fn retain(&mut self, is_needed: impl Fn(ObjectId) -> bool) -> io::Result<()> {
        *self = Self::at(self.path.clone());
        self.read_all()?;
        let mut needed = Vec::from_iter(self.places.iter().filter(|(id, _)| is_needed(**id)));
        needed.sort_by_key(|(_, place)| place.start);
        let bytes: u64 = needed.iter().map(|(_, place)| place.end - place.start + 36).sum();
        if bytes >= self.end - self.end / 8 {
            return Ok(());
        }
        let (new, mut block) = (NamedTempFile::new_in(self.path.with_file_name(""))?, Block::default());
        for id in Vec::from_iter(needed.into_iter().map(|(id, _)| *id)) {
            block.add(id, &self.get(id)?.unwrap_or_default());
            if block.is_full() {
                block.write_to(new.as_file())?;
            }
        }
        block.write_to(new.as_file())?;
        // It replaces the only copy of every checkpoint.
        new.as_file().sync_data()?;
        *self = Self::at(self.path.clone());
        Ok(new.persist(&self.path).map(drop)?)
    }

    /// Closing the file unlocks it. Some network file systems have no locks.
    fn lock(&self) -> io::Result<(File, bool)> {
        let file = File::options().append(true).open(&self.path)?;
        let is_locked = file.lock().is_ok();
        Ok((file, is_locked))
    }

    fn read_all(&mut self) -> io::Result<()> {
        if self.read_new_blocks()? { Ok(()) } else { self.lock().and_then(|_held| self.read_past_damage()) }
    }

    /// Hold the lock, or a block that is being written would be taken for damage.
    fn read_past_damage(&mut self) -> io::Result<()> {
        while !self.read_new_blocks()? {
            let Some((start, objects)) = next_intact_block(&File::open(&self.path)?, self.end)? else {
                break;
            };
            self.end = start;
            self.take_block(objects);
        }
        Ok(())
    }

    /// Stops at a block that is not followed by another, or by the file's end. Returns whether it read all.
    fn read_new_blocks(&mut self) -> io::Result<bool> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::options().read(true).append(true).create(true).open(&self.path)?),
        };
        let (length, file) = (file.metadata()?.len(), file.try_clone()?);
        let mut input = BufReader::new(&file);
        input.seek(SeekFrom::Start(self.end))?;
        while self.end < length {
            let objects = match read_header(&mut input) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                objects => objects?,
            };
            let contents: u64 = objects.iter().map(|(_, size)| size).sum();
            let (next, mut magic) = (self.end + header_bytes(objects.len()) + contents, [0; 4]);
            let is_followed =
                next == length || file.read_exact_at(&mut magic, next).is_ok() && magic == MAGIC;
            if objects.is_empty() || !is_followed {
                break;
            }
            self.take_block(objects);
            input.seek_relative(contents.cast_signed())?;
        }
        Ok(self.end >= length)
    }

    /// For the block at `self.end`.
    fn take_block(&mut self, objects: Header) {
        self.end += header_bytes(objects.len());
        for (id, size) in objects {
            self.places.insert(id, self.end..self.end + size);
            self.end += size;
        }
    }
}

fn header_bytes(objects: usize) -> u64 {
    8 + 36 * objects as u64
}

/// The start and the header of the first block from `start` on whose objects all have the right contents.
fn next_intact_block(file: &File, mut start: u64) -> io::Result<Option<(u64, Header)>> {
    let mut window = vec![0; BLOCK_BYTES];
    loop {
        let length = file.read_at(&mut window, start)?;
        if length < MAGIC.len() {
            return Ok(None);
        }
        for at in memmem::find_iter(&window[..length], &MAGIC).map(|at| start + at as u64) {
            match intact_block(file, at) {
                Ok(Some(objects)) => return Ok(Some((at, objects))),
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
                _ => {}
            }
        }
        // The window may have cut the magic in two.
        start += (length + 1 - MAGIC.len()) as u64;
    }
}

fn intact_block(file: &File, start: u64) -> io::Result<Option<Header>> {
    let mut input = BufReader::new(file);
    input.seek(SeekFrom::Start(start))?;
    let objects = read_header(&mut input)?;
    for (id, size) in &objects {
        if copy_and_hash(input.by_ref().take(*size), &mut |_| Ok(()), &|| false)? != (*id, *size) {
            return Ok(None);
        }
    }
    Ok(Some(objects).filter(|objects| !objects.is_empty()))
}

/// Empty if no block starts here.
fn read_header(input: &mut impl Read) -> io::Result<Header> {
    fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        input.read_exact(&mut bytes).map(|()| bytes)
    }
    let count = if take(input)? == MAGIC { u32::from_le_bytes(take(input)?) } else { 0 };
    // A block is written as soon as it is full, so a larger number is damage.
    let count = if header_bytes(count as usize) > 2 * BLOCK_BYTES as u64 { 0 } else { count };
    (0..count).map(|_| Ok((ObjectId(take(input)?), u32::from_le_bytes(take(input)?).into()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(pack: &mut Pack, contents: &[u8]) {
        pack.add(ObjectId::of(contents), contents).unwrap();
        pack.flush().unwrap();
    }

    fn has(path: &std::path::Path, contents: &[u8]) -> bool {
        Pack::at(path.into()).get(ObjectId::of(contents)).unwrap().is_some_and(|it| it == contents)
    }

    #[test]
    fn a_block_that_was_cut_anywhere_costs_no_other() {
        let folder = tempfile::tempdir().unwrap();
        for cut in 1..8 + 36 + 4 {
            let path = folder.path().join(cut.to_string());
            let mut early = Pack::at(path.clone());
            add(&mut early, b"first");
            add(&mut Pack::at(path.clone()), b"torn");
            let file = File::options().write(true).open(&path).unwrap();
            file.set_len(file.metadata().unwrap().len() - cut).unwrap();
            add(&mut early, b"last");
            assert_eq!(
                [&b"first"[..], b"torn", b"last"].map(|it| has(&path, it)),
                [true, false, true],
                "{cut}"
            );
        }
    }

    #[test]
    fn a_damaged_byte_costs_no_other_block() {
        let folder = tempfile::tempdir().unwrap();
        let (first, block_bytes) = (8 + 36 + b"first".len(), 8 + 36 + b"damaged".len());
        for (at, bits) in (first..first + block_bytes).flat_map(|at| [(at, 1), (at, 8), (at, 0xff)]) {
            let path = folder.path().join(format!("{at}-{bits}"));
            [&b"first"[..], b"damaged", b"third"].iter().for_each(|it| add(&mut Pack::at(path.clone()), it));
            let mut bytes = std::fs::read(&path).unwrap();
            bytes[at] ^= bits;
            std::fs::write(&path, bytes).unwrap();
            assert!(has(&path, b"third"), "{at} {bits}");
            add(&mut Pack::at(path.clone()), b"last");
            Pack::at(path.clone()).retain(|_| true).unwrap();
            assert_eq!([&b"first"[..], b"third", b"last"].map(|it| has(&path, it)), [true; 3], "{at} {bits}");
        }
    }

    #[test]
    fn a_block_is_found_after_damage_of_any_length() {
        let folder = tempfile::tempdir().unwrap();
        for length in BLOCK_BYTES - MAGIC.len()..=BLOCK_BYTES {
            let path = folder.path().join(length.to_string());
            add(&mut Pack::at(path.clone()), b"kept");
            std::fs::write(&path, [vec![0; length], std::fs::read(&path).unwrap()].concat()).unwrap();
            assert!(has(&path, b"kept"), "{length}");
        }
    }

    #[test]
    fn only_what_is_needed_is_retained() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pack");
        let (mut pack, all) = (Pack::at(path.clone()), [&b""[..], b"gone", &[7; 1000], &[8; 1000]]);
        all.iter().for_each(|contents| add(&mut pack, contents));
        pack.retain(|id| [all[0], all[3]].map(ObjectId::of).contains(&id)).unwrap();
        assert_eq!(all.map(|it| has(&path, it)), [true, false, false, true]);
    }
}
