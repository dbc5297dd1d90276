//! Reads and compares files and paths in places that a jail can write, and stores autohand's own files.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use tempfile::NamedTempFile;

const MAX_BYTES: u64 = 4 << 20;

/// Reads a small regular file, following no symlink.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_up_to(path, MAX_BYTES)
}

pub fn read_up_to(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    contents(autohand_sandbox::open_without_symlinks(path)?, max_bytes)
}

/// Refuses a symlink only as the last component. For callers to whom a symlink in a parent folder is no
/// danger, such as those inside the jail, where `openat2` is not available.
pub fn read_nofollow(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    contents(rustix::fs::open(path, flags, Mode::empty())?.into(), max_bytes)
}

fn contents(file: File, max_bytes: u64) -> io::Result<Vec<u8>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    } else if metadata.len() > max_bytes {
        let size = if max_bytes < 1 << 20 {
            format!("{} KiB", max_bytes >> 10)
        } else {
            format!("{} MiB", max_bytes >> 20)
        };
        return Err(io::Error::other(format!("it is larger than {size}")));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a file of git's that holds one path.
pub fn read_path(file: &Path) -> Option<PathBuf> {
    read(file).ok().map(|bytes| path_from(&bytes))
}

/// A path as git reads one from a file: up to a NUL, and without the line ending.
pub fn path_from(mut bytes: &[u8]) -> PathBuf {
    while let [rest @ .., b'\r' | b'\n'] = bytes {
        bytes = rest;
    }
    OsStr::from_bytes(bytes.split(|byte| *byte == 0).next().unwrap_or(bytes)).into()
}

/// The path that the contents of a `.git` file name.
pub fn gitdir_from(pointer: &[u8]) -> Option<PathBuf> {
    pointer.strip_prefix(b"gitdir: ").map(path_from)
}

/// `path` joined to `folder`, or to `home` if it starts with `~`.
pub fn anchored(path: &Path, folder: &Path, home: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| folder.join(path), |rest| home.join(rest))
}

/// Resolves `..` without looking at the file system.
pub fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    normal
}

/// `/dev/shm` does not count, since it is a temp folder.
pub fn is_among_devices(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

pub fn is_within_any(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// Identifies a file across renames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// Tells files apart when an inode number is reused, which can happen at once.
    created: Option<SystemTime>,
}

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        FileStamp::of(path).map(|stamp| stamp.identity)
    }

    /// An id that survives a reboot. It leaves out the device number, which may change.
    pub fn number(&self) -> u64 {
        let created = self.created.and_then(|created| created.duration_since(SystemTime::UNIX_EPOCH).ok());
        self.inode ^ created.unwrap_or_default().as_nanos() as u64
    }
}

/// Differs after any change to a file, or to a folder's entries. No process can set a ctime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStamp {
    pub identity: FileId,
    changed: Duration,
    length: u64,
}

impl FileStamp {
    pub fn of(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::from)
    }

    /// For storing. It leaves out the device number, which may change.
    pub fn number(&self) -> u64 {
        self.identity.number().rotate_left(21) ^ self.changed.as_nanos() as u64 ^ self.length.rotate_left(43)
    }

    /// How long ago the last change was.
    pub fn age(&self) -> Duration {
        (SystemTime::UNIX_EPOCH + self.changed).elapsed().unwrap_or_default()
    }

    /// `None` if the file changed so recently that another change could get the same ctime. File
    /// systems that store whole seconds need a longer wait.
    pub fn if_settled(self) -> Option<Self> {
        let step = Duration::from_millis(if self.changed.subsec_nanos() == 0 { 2000 } else { 20 });
        (self.age() > step).then_some(self)
    }
}

impl From<&Metadata> for FileStamp {
    fn from(metadata: &Metadata) -> Self {
        let identity =
            FileId { device: metadata.dev(), inode: metadata.ino(), created: metadata.created().ok() };
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        Self { identity, changed, length: metadata.len() }
    }
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A temp file of mode 0600 that holds `contents`, for the caller to rename into place.
pub fn draft_in(folder: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(contents).map(|()| draft)
}

/// Refuses a stored file in another format than the `supported` one.
pub fn check_format_version(found: impl Into<u64>, supported: u32) -> anyhow::Result<()> {
    let found = found.into();
    anyhow::ensure!(
        found == u64::from(supported),
        "it has format version {found}, which needs a newer autohand"
    );
    Ok(())
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0)
}

pub fn is_private(folder: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    folder.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o077 == 0)
}
