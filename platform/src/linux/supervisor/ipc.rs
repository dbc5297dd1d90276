//! System V IPC, which has no namespace here. PostgreSQL and X11 programs share memory this way.

use std::collections::{HashMap, HashSet};

use rustix::io::Errno;

use super::caller::Caller;
use super::listener::CallResult;
use crate::posix::checked;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum IpcKind {
    Memory,
    Semaphores,
    Queue,
}

/// The objects that the jail created. An id holds a sequence number, so it is not soon used again.
#[derive(Default)]
pub struct IpcObjects {
    own: HashSet<(IpcKind, i32)>,
    by_key: HashMap<(IpcKind, i32), i32>,
}

impl IpcObjects {
    /// The kernel only ever creates private objects for the jail, and the keys are kept here.
    pub fn get(&mut self, caller: &Caller, kind: IpcKind) -> Result<CallResult, Errno> {
        let flags_index = if kind == IpcKind::Queue { 1 } else { 2 };
        let (key, flags) = (caller.int(0), caller.int(flags_index));
        let must_be_new = libc::IPC_CREAT | libc::IPC_EXCL;
        match self.by_key.get(&(kind, key)) {
            Some(_) if flags & must_be_new == must_be_new => return Err(Errno::EXIST),
            Some(id) => return Ok(CallResult::Value((*id).into())),
            None if key != libc::IPC_PRIVATE && flags & libc::IPC_CREAT == 0 => return Err(Errno::NOENT),
            None => {}
        }
        let id = kind.create_private(caller.arguments[1], flags)?;
        self.own.insert((kind, id));
        if key != libc::IPC_PRIVATE {
            self.by_key.insert((kind, key), id);
        }
        Ok(CallResult::Value(id.into()))
    }

    pub fn use_own(&mut self, caller: &Caller, kind: IpcKind) -> Result<CallResult, Errno> {
        let id = caller.int(0);
        if !self.own.contains(&(kind, id)) {
            return Err(Errno::INVAL);
        }
        let command = caller.int(if kind == IpcKind::Semaphores { 2 } else { 1 });
        if caller.number == kind.control_call() && command == libc::IPC_RMID {
            // The id stays ours: removed memory can still be attached while it is in use.
            self.by_key.retain(|(other, _), known| (*other, *known) != (kind, id));
        }
        Ok(CallResult::Proceed)
    }

    pub fn remove_all(&mut self) {
        for (kind, id) in self.own.drain() {
            kind.remove(id);
        }
    }
}

impl IpcKind {
    /// `size` is in bytes for memory, and a count for semaphores. A queue has none.
    fn create_private(self, size: u64, flags: i32) -> Result<i32, Errno> {
        // SAFETY: none of the three calls takes a pointer or maps memory.
        let id = checked(unsafe {
            match self {
                Self::Memory => libc::shmget(libc::IPC_PRIVATE, size as usize, flags),
                Self::Semaphores => libc::semget(libc::IPC_PRIVATE, size as i32, flags),
                Self::Queue => libc::msgget(libc::IPC_PRIVATE, flags),
            }
        })?;
        Ok(id as i32)
    }

    fn remove(self, id: i32) {
        // SAFETY: with `IPC_RMID`, none of the three calls reads or writes its buffer.
        unsafe {
            match self {
                Self::Memory => libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                Self::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
                Self::Queue => libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()),
            }
        };
    }

    fn control_call(self) -> libc::c_long {
        match self {
            Self::Memory => libc::SYS_shmctl,
            Self::Semaphores => libc::SYS_semctl,
            Self::Queue => libc::SYS_msgctl,
        }
    }
}
