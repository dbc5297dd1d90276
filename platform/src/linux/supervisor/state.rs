//! What the supervisor's threads share. Each file of call handlers adds its methods to [`Supervisor`].

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use rustix::io::Errno;
use rustix::process::Pid;

use super::call_groups::CallGroup;
use super::caller::Caller;
use super::command_filter::Commands;
use super::ipc::IpcObjects;
use super::listener::{CallResult, Listener};
use super::resolve::Resolver;
use super::restart::Tracer;
use super::rules::Rules;
use super::snapshots::Snapshots;
use super::socket_table::Sockets;
use super::terminals::Terminals;
use super::umask::Umasks;
use super::visibility::Listings;
use crate::protocol::Denial;

pub struct Supervisor {
    pub listener: Listener,
    pub groups: Vec<CallGroup>,
    pub commands: Commands,
    pub snapshots: Snapshots,
    pub listings: Listings,
    pub executor: Pid,
    pub resolver: Resolver,
    /// See [`super::change_lock::ChangeLock`].
    pub rules: RwLock<Rules>,
    pub sockets: Mutex<Sockets>,
    pub ipc: Mutex<IpcObjects>,
    pub terminals: Terminals,
    pub umasks: Mutex<Umasks>,
    pub tracer: Tracer,
    pub has_staged: AtomicBool,
    pub is_ending: AtomicBool,
}

impl Supervisor {
    /// Call it only while holding a [`super::change_lock::ChangeLock`], since all threads share one umask.
    pub fn adopt_umask(&self, caller: &Caller) -> Result<(), Errno> {
        self.umasks.lock().unwrap_or_else(PoisonError::into_inner).adopt(caller)
    }

    pub fn change_umask(&self) -> Result<CallResult, Errno> {
        self.umasks.lock().unwrap_or_else(PoisonError::into_inner).forget();
        Ok(CallResult::Proceed)
    }

    pub fn refuse_sandbox(&self, caller: &Caller, errno: Errno) -> Result<CallResult, Errno> {
        self.rules().denials.add(Denial::Sandbox, caller.command());
        Err(errno)
    }

    pub fn rules(&self) -> RwLockReadGuard<'_, Rules> {
        self.rules.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn rules_mut(&self) -> RwLockWriteGuard<'_, Rules> {
        self.rules.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn sockets(&self) -> MutexGuard<'_, Sockets> {
        self.sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn ipc(&self) -> MutexGuard<'_, IpcObjects> {
        self.ipc.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
