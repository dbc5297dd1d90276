//! Looking at files in places that a jail can write.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::sys;

/// Opens `path` for reading if no part of it is a symlink, without waiting on a FIFO. The host opens files
/// this way wherever a jail can write.
pub fn open_without_symlinks(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NOFOLLOW_ANY;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Whether one call can show that no part of `path` is a symlink. Here only a folder is safe to open for that.
pub fn has_no_symlink(path: &Path) -> bool {
    path.is_absolute() && open_folder(path).is_ok()
}

/// A handle that does not keep the volume from being ejected.
pub fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    let for_events = OFlags::from_bits_retain(libc::O_EVTONLY as u32);
    let flags = for_events | OFlags::DIRECTORY | OFlags::CLOEXEC | OFlags::NOFOLLOW_ANY;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

/// `path` as the kernel spells it, which is what Seatbelt matches. One place has many names here: in
/// another letter case, in another Unicode form, and by way of `/System/Volumes/Data`. No link is
/// followed, and what does not exist stays as it is.
pub fn as_stored(path: &Path) -> PathBuf {
    if let Ok(stored) = open_folder(path).and_then(|folder| Ok(rustix::fs::getpath(folder)?)) {
        return OsString::from_vec(stored.into_bytes()).into();
    }
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return path.into() };
    let folder = as_stored(folder);
    // Restrictions ignore the case of ASCII letters anyway.
    let stored = if name.is_ascii() { None } else { stored_name(&folder, name) };
    folder.join(stored.as_deref().unwrap_or(name))
}

fn stored_name(folder: &Path, name: &OsStr) -> Option<OsString> {
    let inode = folder.join(name).symlink_metadata().ok()?.ino();
    let same = folder.read_dir().ok()?.flatten().filter(|entry| entry.ino() == inode);
    // With hard links, several names are the same file.
    same.map(|entry| entry.file_name()).max_by_key(|stored| (stored == name, !stored.is_ascii()))
}

/// Clears the immutable and append-only flags, with which a jail can keep a file from being moved.
pub fn clear_immutable(path: &Path) {
    const LOCKS: u32 = libc::UF_IMMUTABLE | libc::UF_APPEND;
    if let Some(flags) = rustix::fs::lstat(path).ok().map(|it| it.st_flags).filter(|it| it & LOCKS != 0) {
        let _ = sys::set_flags(path, flags & !LOCKS);
    }
}
