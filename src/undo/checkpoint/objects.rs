//! Contents, stored once each under their SHA-256: small ones in the [`Pack`], the others in a file each.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::NamedTempFile;

use super::object_id::{ObjectId, copy_and_hash};
use super::pack::Pack;
use crate::base::files::create_private;

const PACK: &str = "pack";
const MAX_PACKED_BYTES: u64 = 1 << 20;

/// Says whether long work is to stop.
pub type IsCancelled<'a> = &'a dyn Fn() -> bool;

/// An object appears whole or not at all, so several processes can add them at once.
pub struct Objects {
    /// It must exist.
    folder: PathBuf,
    pack: Mutex<Pack>,
    added_bytes: AtomicU64,
}

impl Objects {
    pub fn new(folder: PathBuf) -> Self {
        Self { pack: Mutex::new(Pack::at(folder.join(PACK))), folder, added_bytes: AtomicU64::new(0) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Call it when another process may have pruned the objects.
    pub fn reopen(&self) {
        *self.pack() = Pack::at(self.folder.join(PACK));
    }

    /// Call it before anything on disk names the new objects.
    pub fn flush(&self) -> io::Result<()> {
        self.pack().flush()
    }

    /// How much has been stored since the last call.
    pub fn take_added_bytes(&self) -> u64 {
        self.added_bytes.swap(0, Ordering::Relaxed)
    }

    pub fn put(&self, contents: &[u8]) -> io::Result<ObjectId> {
        let id = ObjectId::of(contents);
        if self.pack().add(id, contents)? {
            self.added_bytes.fetch_add(contents.len() as u64, Ordering::Relaxed);
        }
        Ok(id)
    }

    /// Stores at most `size` bytes, so that a growing file has an end. Returns how many there were.
    pub fn put_file(
        &self,
        mut file: &File,
        size: u64,
        is_cancelled: IsCancelled<'_>,
    ) -> io::Result<(ObjectId, u64)> {
        if size <= MAX_PACKED_BYTES {
            let mut contents = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut contents)?;
            return Ok((self.put(&contents)?, contents.len() as u64));
        }
        let disk = rustix::fs::statvfs(&self.folder)?;
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < size {
            return Err(rustix::io::Errno::NOSPC.into());
        }
        let (id, size) = copy_and_hash(file.take(size), &mut |_| Ok(()), is_cancelled)?;
        if self.has_file(id, size) {
            return Ok((id, size));
        }
        // It may have changed since, so it is named after what was really written.
        let new = NamedTempFile::new_in(&self.folder)?;
        file.rewind()?;
        let (id, size) =
            copy_and_hash(file.take(size), &mut |it| write_sparsely(new.as_file(), it), is_cancelled)?;
        new.as_file().set_len(size)?;
        self.add_file(id, size, |path| Ok(new.persist(path).map(drop)?)).map(|()| (id, size))
    }

    /// Stores `file` itself, which takes no room. `link` must give it the name that it is passed. Nobody may write
    /// the file after that.
    pub fn put_by_link(
        &self,
        mut file: &File,
        link: impl FnOnce(&Path) -> io::Result<()>,
        is_cancelled: IsCancelled<'_>,
    ) -> io::Result<(ObjectId, u64)> {
        file.rewind()?;
        let (id, size) = copy_and_hash(file, &mut |_| Ok(()), is_cancelled)?;
        if !self.has_file(id, size) {
            self.add_file(id, size, link)?;
        }
        Ok((id, size))
    }

    pub fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let packed = self.pack().get(id)?;
        let contents = packed.or_else(|| fs::read(self.path(id)).ok());
        contents.filter(|contents| ObjectId::of(contents) == id).ok_or_else(|| self.damaged(id))
    }

    /// What has been written is to be thrown away if this fails.
    pub fn copy(&self, id: ObjectId, to: &mut dyn Write) -> io::Result<()> {
        let Ok(file) = File::open(self.path(id)) else { return to.write_all(&self.read(id)?) };
        let (copied, _) = copy_and_hash(file, &mut |chunk| to.write_all(chunk), &|| false)?;
        if copied == id { Ok(()) } else { Err(self.damaged(id)) }
    }

    /// A file with these contents, for the user to read.
    pub fn as_file(&self, id: ObjectId) -> io::Result<PathBuf> {
        if !self.path(id).exists() {
            let contents = self.read(id)?;
            self.add_file(id, 0, |path| fs::write(path, contents))?;
        }
        Ok(self.path(id))
    }

    /// Removes the other objects. Nobody else may be using any.
    pub fn retain(&self, is_needed: impl Fn(ObjectId) -> bool) -> io::Result<()> {
        for group in self.folder.read_dir()?.flatten().filter(|it| it.file_name() != PACK) {
            if !group.file_type()?.is_dir() {
                fs::remove_file(group.path())?;
                continue;
            }
            for file in group.path().read_dir()?.flatten() {
                let name =
                    [group.file_name(), file.file_name()].map(|part| part.to_string_lossy().into_owned());
                if !ObjectId::try_from(name.concat()).is_ok_and(&is_needed) {
                    fs::remove_file(file.path())?;
                }
            }
        }
        self.pack().retain(is_needed)
    }

    fn pack(&self) -> MutexGuard<'_, Pack> {
        self.pack.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn path(&self, id: ObjectId) -> PathBuf {
        let name = id.to_string();
        self.folder.join(&name[..2]).join(&name[2..])
    }

    /// A power cut can leave a new file empty.
    fn has_file(&self, id: ObjectId, size: u64) -> bool {
        self.path(id).metadata().is_ok_and(|metadata| metadata.len() == size)
    }

    fn add_file(
        &self,
        id: ObjectId,
        size: u64,
        create: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        create_private(&self.path(id).with_file_name(""))?;
        create(&self.path(id))?;
        self.added_bytes.fetch_add(size, Ordering::Relaxed);
        Ok(())
    }

    fn damaged(&self, id: ObjectId) -> io::Error {
        let message = format!("the saved copy {id} in {} is missing or damaged", self.folder.display());
        io::Error::new(io::ErrorKind::InvalidData, message)
    }
}

/// The file's length must be set at the end.
fn write_sparsely(mut file: &File, chunk: &[u8]) -> io::Result<()> {
    static ZEROS: [u8; 4096] = [0; 4096];
    if chunk.chunks(ZEROS.len()).all(|part| part == ZEROS) {
        file.seek_relative(chunk.len() as i64)
    } else {
        file.write_all(chunk)
    }
}
