//! An open folder. Each call takes one name and follows no symlink, so a jailed process cannot redirect it,
//! even by a rename during the call.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use nix::sys::stat::{FchmodatFlags, fchmodat};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::object_id::ObjectId;
use super::tree::{Entry, EntryKind, Stamp};

/// Each level of a walk holds a descriptor and a piece of the stack.
pub const MAX_DEPTH: usize = 100;
const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

pub struct OpenFolder {
    handle: OwnedFd,
    /// The mode to restore when this is dropped.
    mode_to_leave: Option<u32>,
}

impl OpenFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { handle: autohand_sandbox::open_without_symlinks(path)?.into(), mode_to_leave: None })
    }

    /// The folder that holds `path`, and its name there.
    pub fn holding(path: &Path) -> io::Result<(Self, &OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        match Self::open(parent) {
            // Other users' homes often have search permission but no read permission.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Ok((Self::open(path)?, ".".as_ref()))
            }
            opened => Ok((opened?, name)),
        }
    }

    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(&self.handle)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                names.push(OsStr::from_bytes(name).to_owned());
            }
        }
        Ok(names)
    }

    /// `lstat` as an entry, with `id` and `ignored` left unset. `None` if the name does not exist.
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    pub fn stat(&self, name: &OsStr) -> io::Result<Option<Entry>> {
        let stat = match fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(None),
            stat => stat?,
        };
        let time = |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        Ok(Some(Entry {
            name: name.into(),
            kind: match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => EntryKind::File,
                FileType::Symlink => EntryKind::Link,
                FileType::Directory => EntryKind::Folder,
                _ => EntryKind::Special,
            },
            ignored: false,
            left_out: None,
            mode: stat.st_mode as u32 & 0o7777,
            user: stat.st_uid,
            group: stat.st_gid,
            size: stat.st_size as u64,
            stamp: Stamp {
                inode: stat.st_ino as u64,
                modified: time(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
                changed: time(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
            },
            id: ObjectId::default(),
        }))
    }

    pub fn enter(&self, name: &OsStr) -> io::Result<Self> {
        let handle = fs::openat(&self.handle, name, READ | OFlags::DIRECTORY, Mode::empty())?;
        Ok(Self { handle, mode_to_leave: None })
    }

    /// A jailed command can remove the owner's permissions on a folder. This adds the `needed` bits until
    /// the result is dropped.
    pub fn enter_as_owner(&self, folder: &Entry, needed: u32) -> io::Result<Self> {
        if !is_closed_to_owner(folder, needed) {
            return self.enter(&folder.name);
        }
        self.set_mode(&folder.name, folder.mode | needed)?;
        let mut entered = self.enter(&folder.name)?;
        entered.mode_to_leave = Some(folder.mode);
        Ok(entered)
    }

    pub fn open_file(&self, name: &OsStr) -> io::Result<File> {
        let file = File::from(fs::openat(&self.handle, name, READ | OFlags::NOCTTY, Mode::empty())?);
        // If it is no regular file, it has been replaced since the `stat`.
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    pub fn open_file_as_owner(&self, file: &Entry) -> io::Result<File> {
        if !is_closed_to_owner(file, 0o400) {
            return self.open_file(&file.name);
        }
        self.set_mode(&file.name, file.mode | 0o400)?;
        let opened = self.open_file(&file.name);
        self.set_mode(&file.name, file.mode).and(opened)
    }

    pub fn read_link(&self, name: &OsStr) -> io::Result<OsString> {
        Ok(OsString::from_vec(fs::readlinkat(&self.handle, name, Vec::new())?.into_bytes()))
    }

    pub fn create_file(&self, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(&self.handle, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn create_link(&self, name: &OsStr, target: &OsStr) -> io::Result<()> {
        Ok(fs::symlinkat(target, &self.handle, name)?)
    }

    /// Gives the file `name` the further name `path`.
    pub fn hard_link(&self, name: &OsStr, path: &Path) -> io::Result<()> {
        Ok(fs::linkat(&self.handle, name, fs::CWD, path, AtFlags::empty())?)
    }

    pub fn create_folder(&self, name: &OsStr) -> io::Result<Self> {
        fs::mkdirat(&self.handle, name, Mode::RWXU)?;
        self.enter(name)
    }

    pub fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.handle, name, AtFlags::empty())?)
    }

    pub fn remove_empty_folder(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.handle, name, AtFlags::REMOVEDIR)?)
    }

    /// Removes a tree of any depth, even where the owner lacks permissions.
    pub fn remove_all(&self, name: &OsStr) -> io::Result<()> {
        if let Some(folder) = self.stat(name)?.filter(Entry::is_folder) {
            let top = self.enter_as_owner(&folder, 0o700)?;
            while let names @ [_, ..] = top.names()?.as_slice() {
                names.iter().try_for_each(|name| top.remove_below(name, &top, 0))?;
            }
        }
        self.remove_below(name, self, 0)
    }

    /// What lies too deep is moved into `top`, for the next round.
    fn remove_below(&self, name: &OsStr, top: &Self, depth: usize) -> io::Result<()> {
        match self.stat(name)? {
            Some(entry) if entry.is_folder() => {
                let inner = self.enter_as_owner(&entry, 0o700)?;
                if depth >= MAX_DEPTH {
                    return self.move_to_free_name(name, top, format!("deep-{}", entry.stamp.inode).as_ref());
                }
                inner.names()?.iter().try_for_each(|name| inner.remove_below(name, top, depth + 1))?;
                self.remove_empty_folder(name)
            }
            Some(_) => self.remove_file(name),
            None => Ok(()),
        }
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(&self.handle, from, &self.handle, to)?)
    }

    pub fn move_to_free_name(&self, name: &OsStr, folder: &Self, new_name: &OsStr) -> io::Result<()> {
        if folder.stat(new_name)?.is_some() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        Ok(fs::renameat(&self.handle, name, &folder.handle, new_name)?)
    }

    /// Root, working in another account's checkout, must not leave files of its own there.
    pub fn give_to_owner(&self, name: &OsStr, like: &Entry) {
        if rustix::process::geteuid().is_root() {
            let (user, group) = (fs::Uid::from_raw(like.user), fs::Gid::from_raw(like.group));
            // In a container, the other account may not be mapped, and `chown` then fails.
            let _ = fs::chownat(&self.handle, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
        }
    }

    pub fn leave_with_mode(&mut self, mode: u32) -> io::Result<()> {
        self.mode_to_leave = None;
        Ok(fs::fchmod(&self.handle, Mode::from_raw_mode(mode as _))?)
    }

    fn set_mode(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        let mode = nix::sys::stat::Mode::from_bits_truncate(mode as _);
        fchmodat(&self.handle, name, mode, FchmodatFlags::NoFollowSymlink)
            .map_err(|error| io::Error::new(io::ErrorKind::PermissionDenied, error))
    }
}

impl Drop for OpenFolder {
    fn drop(&mut self) {
        if let Some(mode) = self.mode_to_leave {
            let _ = self.leave_with_mode(mode);
        }
    }
}

fn is_closed_to_owner(entry: &Entry, needed: u32) -> bool {
    entry.mode & needed != needed && entry.user != 0 && entry.user == rustix::process::geteuid().as_raw()
}

/// Whether the error only says that a name has gone, or has become something else, since it was seen.
pub fn has_vanished(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
        || matches!(
            Errno::from_io_error(error),
            Some(Errno::LOOP | Errno::NOTDIR | Errno::INVAL | Errno::NXIO)
        )
}
