//! Resolves a path as the caller would, and keeps a descriptor of the result.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::{Caller, PathArgument};
use crate::AbsPath;
use crate::ledger::FileState;
use crate::linux::files::path_handle;
use crate::linux::processes;
use crate::path::below;
use crate::secrets::FileVersion;

/// The kernel's own maximum for one path.
pub const MAX_LINKS: u32 = 40;

/// Identifies an inode. The birth time tells it from a later one with the same number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    pub device: (u32, u32),
    pub inode: u64,
    born: (i64, u32),
}

impl Identity {
    pub fn of(device: u64, version: &FileVersion) -> Self {
        let device = (rustix::fs::major(device), rustix::fs::minor(device));
        Self { device, inode: version.inode, born: version.born }
    }
}

#[derive(Clone, Copy)]
pub struct FileFacts {
    pub identity: Identity,
    pub kind: FileType,
    /// The number of hard links.
    pub links: u32,
    pub version: FileVersion,
    mode: u32,
}

impl FileFacts {
    /// An empty `name` means `from` itself. A link is not followed.
    pub fn at(from: impl AsFd, name: impl rustix::path::Arg) -> Result<Self, Errno> {
        let wanted = StatxFlags::TYPE
            | StatxFlags::MODE
            | StatxFlags::INO
            | StatxFlags::NLINK
            | StatxFlags::BTIME
            | StatxFlags::MTIME
            | StatxFlags::SIZE;
        let stat = rustix::fs::statx(from, name, AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW, wanted)?;
        let identity = Identity {
            device: (stat.stx_dev_major, stat.stx_dev_minor),
            inode: stat.stx_ino,
            born: (stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec),
        };
        let modified = (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec);
        let version =
            FileVersion { inode: identity.inode, born: identity.born, modified, length: stat.stx_size };
        Ok(Self {
            identity,
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            links: stat.stx_nlink,
            version,
            mode: stat.stx_mode.into(),
        })
    }

    pub fn state(self) -> FileState {
        let FileVersion { inode, length, modified: (seconds, rest), .. } = self.version;
        let modified = seconds.wrapping_mul(1_000_000_000).wrapping_add(rest.into());
        FileState { inode, length, modified, mode: self.mode }
    }
}

/// A file that exists.
pub struct OpenFile {
    /// Opened with `O_PATH`, which has no effect on the file.
    pub fd: OwnedFd,
    /// Where the kernel says that it is.
    pub path: PathBuf,
    /// False if the file has been unlinked from `path`, or never had a name.
    pub is_named: bool,
    pub facts: FileFacts,
}

impl OpenFile {
    /// A `/proc` path to this inode, for calls that do not take an `O_PATH` descriptor.
    pub fn proc_path(&self) -> String {
        proc_path(&self.fd)
    }
}

/// A name in a folder that exists.
pub struct FolderEntry {
    pub folder: OpenFile,
    /// As the caller wrote it, with any slashes after it. No call made with it follows a link.
    pub name: Vec<u8>,
    pub path: PathBuf,
    /// The file that has this name now.
    pub existing: Option<FileFacts>,
}

impl FolderEntry {
    pub fn is_folder(&self) -> bool {
        self.existing.is_some_and(|facts| facts.kind == FileType::Directory)
    }

    fn of(folder: OpenFile, bare_name: &[u8], name: &[u8]) -> Result<Self, Errno> {
        let existing = match FileFacts::at(&folder.fd, bare_name) {
            Err(Errno::NOENT) => None,
            facts => Some(facts?),
        };
        Ok(Self { path: folder.path.join(OsStr::from_bytes(bare_name)), folder, name: name.into(), existing })
    }

    pub fn stat_again(&self) -> Result<FileFacts, Errno> {
        FileFacts::at(&self.folder.fd, self.name.split(|byte| *byte == b'/').next().unwrap_or_default())
    }
}

/// A path that opens the file of `fd` again.
pub fn proc_path(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

pub struct Resolver {
    processes: OwnedFd,
    own_descriptors: OwnedFd,
    executor: Pid,
    /// See [`crate::Policy::redirects`].
    redirects: BTreeMap<AbsPath, AbsPath>,
}

impl Resolver {
    pub fn new(executor: Pid, redirects: BTreeMap<AbsPath, AbsPath>) -> Result<Self, Errno> {
        Ok(Self {
            processes: handle(CWD, "/proc")?,
            own_descriptors: handle(CWD, "/proc/self/fd")?,
            executor,
            redirects,
        })
    }

    /// The file that `named` is redirected to, if any.
    pub fn redirect_of(&self, caller: &Caller, named: &PathArgument, follow: bool) -> Option<&AbsPath> {
        let path = named.path.as_deref()?;
        let has_name = |from: &AbsPath| from.file_name().is_some_and(|name| path.ends_with(name.as_bytes()));
        let mut entry =
            self.redirects.keys().any(has_name).then(|| self.entry_at(caller, named.from, path))?.ok()?;
        for _ in 0..MAX_LINKS {
            if let Some(to) = self.redirects.get(&*entry.path) {
                return Some(to);
            }
            entry.existing.filter(|facts| follow && facts.kind == FileType::Symlink)?;
            entry = self.symlink_target(caller, entry).ok()?;
        }
        None
    }

    fn redirected<'a>(&'a self, caller: &Caller, named: &'a PathArgument, follow: bool) -> Option<&'a [u8]> {
        self.redirect_of(caller, named, follow).map(|to| to.as_os_str().as_bytes()).or(named.path.as_deref())
    }

    pub fn find(&self, caller: &Caller, named: &PathArgument) -> Result<OpenFile, Errno> {
        let Some(path) = self.redirected(caller, named, named.follow) else {
            return self.describe(start(caller, named.from)?);
        };
        match self.simple_absolute(caller, named.from, path).and_then(|plain| open_plain(plain, named.follow))
        {
            Some(found) => found,
            None => {
                self.describe(self.walk(caller, start_of(caller, named.from, path)?, path, named.follow)?)
            }
        }
    }

    pub fn entry(&self, caller: &Caller, named: &PathArgument) -> Result<FolderEntry, Errno> {
        self.entry_at(caller, named.from, self.redirected(caller, named, false).ok_or(Errno::NOENT)?)
    }

    fn entry_at(&self, caller: &Caller, from: i32, path: &[u8]) -> Result<FolderEntry, Errno> {
        let in_plain_folder = self.simple_absolute(caller, from, path).and_then(|plain| {
            let (folder, name) = (plain.parent()?.into(), plain.file_name()?.as_bytes());
            Some(open_plain(folder, true)?.and_then(|folder| FolderEntry::of(folder, name, name)))
        });
        in_plain_folder.unwrap_or_else(|| self.entry_from(caller, start_of(caller, from, path)?, path))
    }

    /// `path` made absolute, if that is also its canonical form provided that it has no symlink. This
    /// saves reading the path back from `/proc`, which is the slowest step of a call.
    fn simple_absolute(&self, caller: &Caller, from: i32, path: &[u8]) -> Option<PathBuf> {
        let mut names = path.split(|byte| *byte == b'/');
        // A file system may fold the case or the Unicode form of a name that is not ASCII.
        let is_plain = path.is_ascii()
            && !matches!(names.next_back()?, b"" | b"." | b"..")
            && names.all(|it| it != b"..");
        let mut absolute = if !is_plain {
            return None;
        } else if path.starts_with(b"/") {
            Vec::new()
        } else {
            let link = rustix::fs::readlinkat(&self.processes, start_link(caller, from), Vec::new()).ok()?;
            Some(link.into_bytes())
                .filter(|start| start.starts_with(b"/") && !start.ends_with(b" (deleted)"))?
        };
        absolute.pop_if(|last| *last == b'/');
        absolute.reserve(path.len() + 1);
        for name in path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b".")) {
            absolute.push(b'/');
            absolute.extend(name);
        }
        Some(OsString::from_vec(absolute).into())
    }

    /// The entry that a link at `link` points to, which need not exist.
    pub fn symlink_target(&self, caller: &Caller, link: FolderEntry) -> Result<FolderEntry, Errno> {
        let target = rustix::fs::readlinkat(&link.folder.fd, &link.name[..], Vec::new())?;
        self.entry_from(caller, Some(link.folder.fd), target.as_bytes())
    }

    pub fn reopen(&self, found: &OpenFile, flags: OFlags) -> Result<OwnedFd, Errno> {
        rustix::fs::openat(&self.own_descriptors, found.fd.as_raw_fd().to_string(), flags, Mode::empty())
    }

    pub fn link(&self, found: &OpenFile, entry: &FolderEntry) -> Result<(), Errno> {
        let (number, follow) = (found.fd.as_raw_fd().to_string(), AtFlags::SYMLINK_FOLLOW);
        rustix::fs::linkat(&self.own_descriptors, number, &entry.folder.fd, &entry.name[..], follow)
    }

    fn entry_from(&self, caller: &Caller, from: Option<OwnedFd>, path: &[u8]) -> Result<FolderEntry, Errno> {
        let Some(last) = path.iter().rposition(|byte| *byte != b'/') else {
            return if path.is_empty() { Err(Errno::NOENT) } else { self.entry_from(caller, from, b"/.") };
        };
        let first = path[..last].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
        let folder = self.describe(match (from, &path[..first]) {
            (Some(from), b"") => from,
            (from, parent) => self.walk(caller, from, parent, true)?,
        })?;
        FolderEntry::of(folder, &path[first..=last], &path[first..])
    }

    pub fn describe(&self, fd: OwnedFd) -> Result<OpenFile, Errno> {
        let facts = FileFacts::at(&fd, c"")?;
        let mut path = self.path_of(fd.as_fd())?;
        // `/proc` appends " (deleted)" to an unlinked file's path, but a real name can end in that too.
        let is_there = || FileFacts::at(CWD, &path[..]).is_ok_and(|there| there.identity == facts.identity);
        let former = path.strip_suffix(b" (deleted)").filter(|_| !is_there()).map(<[u8]>::len);
        path.truncate(former.unwrap_or(path.len()));
        Ok(OpenFile { fd, path: OsString::from_vec(path).into(), is_named: former.is_none(), facts })
    }

    pub fn is_in_place(&self, found: &OpenFile) -> bool {
        path_handle(CWD, found.path.parent().unwrap_or(&found.path)).is_ok()
            && FileFacts::at(CWD, &found.path).is_ok_and(|there| there.identity == found.facts.identity)
    }

    /// The absolute form of a path that does not resolve, assuming that it has no symlink.
    pub fn as_written(&self, caller: &Caller, named: &PathArgument) -> Option<PathBuf> {
        let written = named.path.as_deref()?;
        let mut path = match start_of(caller, named.from, written).ok()? {
            Some(from) => self.describe(from).ok()?.path,
            None => PathBuf::new(),
        };
        for part in Path::new(OsStr::from_bytes(written)).components() {
            if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
        }
        Some(path)
    }

    fn path_of(&self, fd: BorrowedFd<'_>) -> Result<Vec<u8>, Errno> {
        Ok(rustix::fs::readlinkat(&self.own_descriptors, fd.as_raw_fd().to_string(), Vec::new())?
            .into_bytes())
    }

    /// The kernel would take `/proc/self` to mean the supervisor, so links are followed by hand.
    fn walk(
        &self,
        caller: &Caller,
        mut from: Option<OwnedFd>,
        path: &[u8],
        follow: bool,
    ) -> Result<OwnedFd, Errno> {
        let mut rest = path.to_vec();
        for _ in 0..=MAX_LINKS {
            let here = from.as_ref().map_or(CWD, AsFd::as_fd);
            let last = if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
            let flags = OFlags::PATH | OFlags::CLOEXEC | last;
            match rustix::fs::openat2(here, &rest[..], flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
                Err(Errno::LOOP) => {}
                finished => return finished,
            }
            (from, rest) = self.follow_first_link(caller, here, &rest)?;
            if rest.is_empty() {
                return from.ok_or(Errno::NOENT);
            }
        }
        Err(Errno::LOOP)
    }

    /// Follows the first symlink in `path`. Returns the folder to continue from, and the remaining path.
    fn follow_first_link(
        &self,
        caller: &Caller,
        from: BorrowedFd<'_>,
        path: &[u8],
    ) -> Result<(Option<OwnedFd>, Vec<u8>), Errno> {
        let mut start = 0;
        for name in path.split(|byte| *byte == b'/') {
            let (parent, end) = (&path[..start], start + name.len());
            start = end + 1;
            let Ok(target) = rustix::fs::readlinkat(from, &path[..end], Vec::new()) else { continue };
            let rest = &path[end..];
            let folder = path_handle(from, [parent, b"."].concat())?;
            if rustix::fs::fstatfs(&folder)?.f_type != rustix::fs::PROC_SUPER_MAGIC {
                return Ok((Some(folder), [target.as_bytes(), rest].concat()));
            }

            let process = || caller.process().map(Pid::as_raw_pid);
            let folder_path = PathBuf::from(OsString::from_vec(self.path_of(folder.as_fd())?));
            let target = match (process_of(&folder_path), name) {
                (None, b"self") => process()?.to_string().into_bytes(),
                (None, b"thread-self") => {
                    format!("{}/task/{}", process()?, caller.thread.as_raw_pid()).into_bytes()
                }
                (None, _) => target.into_bytes(),
                // Links such as `fd/3` and `cwd` lead to the object itself, not to a name.
                (Some(pid), _) if self.is_command(caller, pid) => {
                    let onward = if rest.is_empty() { Vec::new() } else { [b".", rest].concat() };
                    return Ok((Some(handle(folder.as_fd(), name)?), onward));
                }
                (Some(_), _) => return Err(Errno::NOENT),
            };
            return Ok((Some(folder), [&target, rest].concat()));
        }
        // The symlink belongs to a process that the supervisor may not inspect, or has just been removed.
        Err(Errno::NOENT)
    }

    /// Whether `pid` is a process or thread that a command started.
    pub fn is_command(&self, caller: &Caller, pid: Pid) -> bool {
        pid == caller.thread || processes::descends_from(pid, self.executor)
    }
}

/// The process that a path below `/proc` is about.
pub fn process_of(path: &Path) -> Option<Pid> {
    processes::parse_pid(below(path, "/proc")?.iter().next()?.as_bytes())
}

fn start_of(caller: &Caller, from: i32, path: &[u8]) -> Result<Option<OwnedFd>, Errno> {
    // No command can change its root, so an absolute path means the same here.
    if path.starts_with(b"/") { Ok(None) } else { start(caller, from).map(Some) }
}

pub fn start(caller: &Caller, from: i32) -> Result<OwnedFd, Errno> {
    let link = format!("/proc/{}", start_link(caller, from));
    handle(CWD, link).map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
}

fn start_link(caller: &Caller, from: i32) -> String {
    let thread = caller.thread.as_raw_pid();
    if from == libc::AT_FDCWD { format!("{thread}/cwd") } else { format!("{thread}/fd/{from}") }
}

/// Opens an absolute path with no symlink in it. `None` if [`Resolver::walk`] is needed.
fn open_plain(path: PathBuf, follow: bool) -> Option<Result<OpenFile, Errno>> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
    match rustix::fs::openat2(CWD, &path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Ok(fd) => Some(FileFacts::at(&fd, c"").map(|facts| OpenFile { fd, path, is_named: true, facts })),
        Err(Errno::NOENT) => Some(Err(Errno::NOENT)),
        Err(_) => None,
    }
}

fn handle(from: BorrowedFd<'_>, path: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    rustix::fs::openat(from, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}
