//! Contents, stored once each under their SHA-256.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::base::files::create_private;

const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ObjectId(pub [u8; 32]);

impl ObjectId {
    fn of(contents: &[u8]) -> Self {
        Self(Sha256::digest(contents).into())
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ObjectId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self).or(Err("not a SHA-256"))
    }
}

/// An object appears by a rename, whole or not at all, so writers need no lock against each other.
pub struct Objects {
    folder: PathBuf,
    added_bytes: AtomicU64,
}

impl Objects {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, added_bytes: AtomicU64::new(0) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self, id: ObjectId) -> PathBuf {
        let name = id.to_string();
        self.folder.join(&name[..2]).join(&name[2..])
    }

    /// How much has been stored since the last call.
    pub fn take_added_bytes(&self) -> u64 {
        self.added_bytes.swap(0, Ordering::Relaxed)
    }

    pub fn put(&self, contents: &[u8]) -> io::Result<ObjectId> {
        let (id, size) = (ObjectId::of(contents), contents.len() as u64);
        if !self.has(id, size) {
            let mut new = self.new_file(id)?;
            new.as_file_mut().write_all(contents)?;
            self.keep(new, id, size)?;
        }
        Ok(id)
    }

    /// Stores at most `size` bytes, so that a growing file has an end. Returns how many there were.
    pub fn put_file(
        &self,
        mut file: &File,
        size: u64,
        cancelled: &AtomicBool,
    ) -> io::Result<(ObjectId, u64)> {
        if size <= CHUNK_BYTES {
            let mut contents = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut contents)?;
            return Ok((self.put(&contents)?, contents.len() as u64));
        }
        create_private(&self.folder)?;
        let disk = rustix::fs::statvfs(&self.folder)?;
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < size {
            return Err(rustix::io::Errno::NOSPC.into());
        }
        let (id, size) = copy_and_hash(file.take(size), &mut io::sink(), cancelled)?;
        if self.has(id, size) {
            return Ok((id, size));
        }
        // It may have changed since, so it is named after what was really written.
        let mut new = self.new_file(id)?;
        file.rewind()?;
        let (id, size) = copy_and_hash(file.take(size), new.as_file_mut(), cancelled)?;
        create_private(&self.path(id).with_file_name(""))?;
        self.keep(new, id, size).map(|()| (id, size))
    }

    pub fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let contents = fs::read(self.path(id)).map_err(|_| self.damaged(id))?;
        if ObjectId::of(&contents) == id { Ok(contents) } else { Err(self.damaged(id)) }
    }

    /// What has been written is to be thrown away if this fails.
    pub fn copy(&self, id: ObjectId, to: &mut dyn Write) -> io::Result<()> {
        let file = File::open(self.path(id)).map_err(|_| self.damaged(id))?;
        if copy_and_hash(file, to, &AtomicBool::new(false))?.0 == id { Ok(()) } else { Err(self.damaged(id)) }
    }

    /// A power cut can leave a new file empty.
    fn has(&self, id: ObjectId, size: u64) -> bool {
        self.path(id).metadata().is_ok_and(|metadata| metadata.len() == size)
    }

    fn new_file(&self, id: ObjectId) -> io::Result<NamedTempFile> {
        let folder = self.path(id).with_file_name("");
        NamedTempFile::new_in(&folder)
            .or_else(|_| create_private(&folder).and_then(|()| NamedTempFile::new_in(&folder)))
    }

    fn keep(&self, new: NamedTempFile, id: ObjectId, size: u64) -> io::Result<()> {
        new.persist(self.path(id))?;
        self.added_bytes.fetch_add(size, Ordering::Relaxed);
        Ok(())
    }

    fn damaged(&self, id: ObjectId) -> io::Error {
        io::Error::other(format!("the saved copy {} is missing or damaged", self.path(id).display()))
    }
}

fn copy_and_hash(
    mut from: impl Read,
    to: &mut dyn Write,
    cancelled: &AtomicBool,
) -> io::Result<(ObjectId, u64)> {
    let (mut hash, mut size, mut chunk) = (Sha256::new(), 0, Vec::new());
    while from.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        if cancelled.load(Ordering::Relaxed) {
            return Err(io::Error::other("cancelled"));
        }
        hash.update(&chunk);
        to.write_all(&chunk)?;
        size += chunk.len() as u64;
        chunk.clear();
    }
    Ok((ObjectId(hash.finalize().into()), size))
}
