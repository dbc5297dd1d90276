//! A thread that is stopped in a system call.
//!
//! If the thread dies and its id is reused, a read here reaches another of the jail's processes at worst:
//! the supervisor's Landlock domain or PID namespace keeps it out of all others.

use std::io::{IoSlice, IoSliceMut};
use std::sync::Arc;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::Pid;

use super::notifications::Notifications;
use crate::linux::lineage;
use crate::linux::processes::ProcStatus;

const PATH_MAX: usize = libc::PATH_MAX as usize;

#[derive(Clone)]
pub struct Caller {
    pub notifications: Arc<Notifications>,
    pub id: u64,
    pub thread: Pid,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

/// A path argument, copied out of the caller.
pub struct PathArgument {
    /// The caller's descriptor at which a relative path starts, or `AT_FDCWD`.
    pub from: i32,
    /// `None` means the descriptor itself.
    pub path: Option<Vec<u8>>,
    pub follow: bool,
}

impl PathArgument {
    pub fn not_followed(self) -> Self {
        Self { follow: false, ..self }
    }

    /// Applies `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
    pub fn with_flags(self, flags: i32) -> Result<Self, Errno> {
        if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        let path = self.path.filter(|path| !path.is_empty() || flags & libc::AT_EMPTY_PATH == 0);
        Ok(Self { from: self.from, path, follow: flags & libc::AT_SYMLINK_NOFOLLOW == 0 })
    }
}

impl Caller {
    /// Tests that a forked child's memory can be read, at the address of a static that it inherited.
    pub fn probe(child: Pid) -> Result<(), Errno> {
        static KNOWN: u8 = 1;
        read_memory(child, &raw const KNOWN as u64, 1).map(drop)
    }

    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    pub fn mode(&self, index: usize) -> Mode {
        Mode::from_raw_mode(self.arguments[index] as u32)
    }

    /// The argument is a path from the current folder.
    pub fn path(&self, index: usize) -> Result<PathArgument, Errno> {
        Ok(PathArgument { from: libc::AT_FDCWD, path: Some(self.string(index)?), follow: true })
    }

    /// The argument is a folder's descriptor, and the next one a path from there.
    pub fn path_at(&self, index: usize) -> Result<PathArgument, Errno> {
        Ok(PathArgument { from: self.int(index), ..self.path(index + 1)? })
    }

    /// The argument is a descriptor.
    pub fn descriptor(&self, index: usize) -> Result<PathArgument, Errno> {
        match self.int(index) {
            ..0 => Err(Errno::BADF),
            from => Ok(PathArgument { from, path: None, follow: true }),
        }
    }

    pub fn string(&self, index: usize) -> Result<Vec<u8>, Errno> {
        let mut string = Vec::new();
        while string.len() < PATH_MAX {
            // Each piece stays within a page, since the next page may not be mapped.
            let address = self.arguments[index].wrapping_add(string.len() as u64);
            let piece = self.read(address, (PATH_MAX - address as usize % PATH_MAX).min(512))?;
            match piece.iter().position(|byte| *byte == 0) {
                Some(end) if string.len() + end < PATH_MAX => {
                    string.extend(&piece[..end]);
                    return Ok(string);
                }
                _ => string.extend(piece),
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        read_memory(self.thread, address, length)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        whole(process_vm_writev(nix_pid(self.thread), &[IoSlice::new(bytes)], &remote), bytes.len())
    }

    pub fn status(&self) -> Result<ProcStatus, Errno> {
        ProcStatus::of(self.thread).ok_or(Errno::SRCH)
    }

    pub fn process(&self) -> Result<Pid, Errno> {
        self.status()?.process().ok_or(Errno::SRCH)
    }

    pub fn word(&self, address: u64) -> Result<u64, Errno> {
        self.read(address, 8)?.try_into().map(u64::from_ne_bytes).map_err(|_| Errno::FAULT)
    }

    pub fn umask(&self) -> Result<Mode, Errno> {
        Ok(Mode::from_raw_mode(self.status()?.number("Umask", 8).ok_or(Errno::SRCH)? as u32))
    }

    pub fn command(&self) -> Option<u32> {
        lineage::command_of(self.thread)
    }

    pub fn environment(&self) -> Vec<u8> {
        std::fs::read(format!("/proc/{}/environ", self.thread.as_raw_pid())).unwrap_or_default()
    }

    /// The kernel gives a signal for the whole process to its first thread, if that accepts it.
    pub fn has_signal_to_handle(&self) -> bool {
        let Ok(status) = self.status() else { return false };
        let mask = |field| status.number(field, 16).unwrap_or(0);
        let shared = if status.process() == Some(self.thread) { mask("ShdPnd") } else { 0 };
        (mask("SigPnd") | shared) & !mask("SigBlk") != 0
    }
}

fn read_memory(thread: Pid, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
    let mut bytes = vec![0; length];
    let remote = [RemoteIoVec { base: address as usize, len: length }];
    whole(process_vm_readv(nix_pid(thread), &mut [IoSliceMut::new(&mut bytes)], &remote), length)?;
    Ok(bytes)
}

fn nix_pid(thread: Pid) -> nix::unistd::Pid {
    nix::unistd::Pid::from_raw(thread.as_raw_pid())
}

fn whole(moved: nix::Result<usize>, length: usize) -> Result<(), Errno> {
    match moved {
        Ok(moved) if moved == length => Ok(()),
        Ok(_) => Err(Errno::FAULT),
        Err(errno) => Err(Errno::from_raw_os_error(errno as i32)),
    }
}
