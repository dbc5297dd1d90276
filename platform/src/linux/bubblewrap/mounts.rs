//! Applies restrictions by mounting over files in a running jail, from outside it.
//!
//! Mounts are made by descriptor, so no symlink is followed and no placeholder is created. The kernel
//! drops a mount when the host replaces the file under it, and the next `apply` restores the mount.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_RDONLY};
use rustix::fs::{AtFlags, FileType, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};
use rustix::thread::LinkNameSpaceType;

use super::temp::{SizeOptions, TempFolder};
use crate::error::Step;
use crate::linux::files::path_handle;
use crate::linux::sys;
use crate::{Access, Error, Rule};

pub struct Mounts {
    root: OwnedFd,
    host_root: OwnedFd,
    namespace: OwnedFd,
    /// The user namespace with authority over the jail's mounts, unless it is the host's own.
    owner: Option<OwnedFd>,
    temp: Vec<TempFolder>,
    one_at_a_time: Mutex<()>,
}

/// What to mount on a path. Paths are relative to the jail's root.
enum Overmount {
    ItselfReadOnly,
    File(CString),
    /// An empty folder, or for a file a device that cannot be opened.
    Nothing,
}

impl Mounts {
    pub fn new(root: OwnedFd, namespace: OwnedFd) -> io::Result<Self> {
        let owner = sys::owner_of(namespace.as_fd()).step("find the jail's user namespace")?;
        let is_own = rustix::fs::fstat(&owner)?.st_ino == rustix::fs::stat("/proc/self/ns/user")?.st_ino;
        let host_root = path_handle(rustix::fs::CWD, c"/")?;
        Ok(Self {
            temp: TempFolder::all_below(root.as_fd()),
            root,
            host_root,
            namespace,
            owner: (!is_own).then_some(owner),
            one_at_a_time: Mutex::new(()),
        })
    }

    /// Does what bwrap cannot, in one child: it shrinks the temp folders, and makes `devices` read-only.
    pub fn finish_setup(&self, devices: &[&Path]) -> io::Result<()> {
        let sizes = self.temp.iter().map(TempFolder::size_options).collect::<io::Result<Vec<_>>>()?;
        let devices: Vec<CString> = devices.iter().copied().map(relative).collect();
        let make_read_only = |device: &CString| match path_handle(self.root.as_fd(), device.as_c_str()) {
            Err(Errno::NOENT) => Ok(()),
            opened => sys::set_mount_attributes(opened?.as_fd(), MOUNT_ATTR_RDONLY),
        };
        let set_up = || {
            self.join()?;
            sizes.iter().try_for_each(SizeOptions::apply)?;
            devices.iter().try_for_each(make_read_only)
        };
        // SAFETY: `set_up` only makes system calls, and every string that it passes is a C string already.
        unsafe { sys::in_child(set_up) }.step("limit the jail's temp folders and devices")
    }

    pub fn temp_bytes(&self) -> u64 {
        self.temp.iter().map(TempFolder::used_bytes).sum()
    }

    pub fn has_filled_temp(&self) -> bool {
        self.temp.iter().any(TempFolder::is_full)
    }

    pub fn apply(&self, restrictions: &[&Rule]) -> Result<(), Error> {
        let _held = self.one_at_a_time.lock().unwrap_or_else(PoisonError::into_inner);
        let mut overmounts: Vec<(&Rule, CString, Overmount)> = restrictions
            .iter()
            .filter_map(|rule| Some((*rule, relative(&rule.path), Overmount::of(&rule.access)?)))
            .collect();
        // Outer folders first: a recursive bind mount copies the mounts that are already inside it.
        overmounts.sort_by_key(|(rule, _, overmount)| {
            (&rule.path, matches!(overmount, Overmount::File(_) | Overmount::Nothing))
        });

        let first_exposed = || {
            overmounts.iter().find(|(_, path, overmount)| !matches!(self.exposed(path, overmount), Ok(None)))
        };
        let mount_all = || {
            self.join()?;
            overmounts.iter().try_for_each(|(_, path, overmount)| self.mount(path, overmount))
        };
        // The host may replace a file again while it is being covered.
        let mut attempts_left = 10;
        while let Some((rule, ..)) = first_exposed() {
            // SAFETY: `join` and `mount` only make system calls, and every path is a C string already.
            match unsafe { sys::in_child(mount_all) } {
                Ok(()) => break,
                Err(source) if attempts_left == 0 => {
                    return Err(Error::Unprotected { path: rule.path.to_path_buf(), source });
                }
                Err(_) => attempts_left -= 1,
            }
        }
        Ok(())
    }

    /// The file at `path`, if it exists in the jail and still needs `overmount`.
    fn exposed(&self, path: &CStr, overmount: &Overmount) -> Result<Option<OwnedFd>, Errno> {
        let target = match path_handle(self.root.as_fd(), path) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
            opened => opened?,
        };
        let own = rustix::fs::fstat(&target)?;
        let stat_at = |root, path: &CStr| rustix::fs::statat(root, path, AtFlags::empty());
        let is =
            |file| stat_at(&self.root, file).map(|it| (it.st_dev, it.st_ino) == (own.st_dev, own.st_ino));
        let is_covered = match overmount {
            Overmount::ItselfReadOnly => is_read_only(&target)?,
            Overmount::File(file) => is_folder(&target)? || is(file)?,
            Overmount::Nothing if is_folder(&target)? => match stat_at(&self.host_root, path) {
                Err(Errno::NOENT) => true,
                on_host => on_host?.st_dev != own.st_dev,
            },
            Overmount::Nothing => is(NULL)?,
        };
        Ok((!is_covered).then_some(target))
    }

    /// Enters the jail's mount namespace. It runs in [`sys::in_child`], so it must not allocate.
    fn join(&self) -> Result<(), Errno> {
        if let Some(owner) = &self.owner {
            rustix::thread::move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))?;
        }
        rustix::thread::move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Mount))
    }

    /// It runs in [`sys::in_child`], so neither it nor what it calls may allocate.
    fn mount(&self, path: &CStr, overmount: &Overmount) -> Result<(), Errno> {
        let target = match self.exposed(path, overmount) {
            // This process can enter all of the user's folders. One that it cannot enter is closed to the
            // jail too.
            Ok(None) | Err(Errno::ACCESS) => return Ok(()),
            Ok(Some(target)) => target,
            Err(error) => return Err(error),
        };
        let source = match overmount {
            Overmount::ItselfReadOnly => copy_of_tree(target.as_fd())?,
            Overmount::File(file) => copy_of_tree(path_handle(self.root.as_fd(), file.as_c_str())?.as_fd())?,
            Overmount::Nothing if is_folder(&target)? => empty_folder()?,
            Overmount::Nothing => copy_of_tree(path_handle(self.root.as_fd(), NULL)?.as_fd())?,
        };
        sys::set_mount_attributes(source.as_fd(), MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV)?;
        let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        rustix::mount::move_mount(&source, c"", &target, c"", by_descriptor)
    }
}

const NULL: &CStr = c"dev/null";

impl Overmount {
    /// `Pinned` is left to the supervisor: a bind mount would make every rename into or out of the folder
    /// fail.
    fn of(access: &Access) -> Option<Self> {
        match access {
            Access::Hidden => Some(Self::Nothing),
            Access::StandIn(file) => Some(Self::File(relative(file))),
            Access::ReadOnly => Some(Self::ItselfReadOnly),
            Access::Pinned | Access::Read | Access::Write | Access::Device | Access::Socket => None,
        }
    }
}

/// A policy's paths hold no NUL byte.
fn relative(path: &Path) -> CString {
    CString::new([b".", path.as_os_str().as_bytes()].concat()).unwrap_or_default()
}

fn is_folder(fd: &OwnedFd) -> Result<bool, Errno> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode) == FileType::Directory)
}

fn is_read_only(fd: &OwnedFd) -> Result<bool, Errno> {
    Ok(rustix::fs::fstatvfs(fd)?.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn copy_of_tree(fd: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH;
    rustix::mount::open_tree(fd, c"", flags | OpenTreeFlags::OPEN_TREE_CLOEXEC)
}

fn empty_folder() -> Result<OwnedFd, Errno> {
    let tmpfs = rustix::mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_create(&tmpfs)?;
    rustix::mount::fsmount(&tmpfs, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
}
