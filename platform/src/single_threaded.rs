//! What is sound only in a process with one thread: `fork` without `exec`, and `setenv`.

use std::ffi::OsString;
use std::io;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::Pid;

use crate::posix::checked;

/// Rust's own exit status after a panic.
const PANICKED: i32 = 101;

/// Proof that this process was found to have one thread. It also holds in a forked child.
///
/// Only the executor has one, and the executor starts no thread. The supervisor and the builtins may,
/// so they are not given the proof, and run inside [`exit_with`], which never returns to its holder.
pub struct SingleThreaded {
    _not_send: PhantomData<*const ()>,
}

impl SingleThreaded {
    pub fn check() -> io::Result<Self> {
        if has_other_threads()? {
            return Err(io::Error::other("a thread was started before the executor"));
        }
        Ok(Self { _not_send: PhantomData })
    }

    /// Returns the child's id in the parent, and `None` in the child.
    pub fn fork(&self) -> io::Result<Option<Pid>> {
        debug_assert!(!has_other_threads().unwrap_or(false));
        // SAFETY: `self` proves that there is no other thread, so the child inherits no lock that one holds.
        let pid = checked(unsafe { libc::fork() })?;
        Ok(Pid::from_raw(pid as i32))
    }

    pub fn set_environment(&self, env: &[(OsString, OsString)]) {
        for (name, value) in env {
            // SAFETY: `self` proves that there is no other thread to read the environment meanwhile.
            unsafe { std::env::set_var(name, value) }
        }
    }
}

/// Runs `rest` and exits with its status. Even a panic does not unwind into the callers, so nothing
/// that they own is used or dropped again.
pub fn exit_with(rest: impl FnOnce() -> i32) -> ! {
    std::process::exit(catch_unwind(AssertUnwindSafe(rest)).unwrap_or(PANICKED))
}

#[cfg(target_os = "linux")]
fn has_other_threads() -> io::Result<bool> {
    let own = crate::linux::processes::Stat::of_self();
    Ok(own.ok_or_else(|| io::Error::other("cannot read /proc/self/stat"))?.threads > 1)
}

#[cfg(target_os = "macos")]
fn has_other_threads() -> io::Result<bool> {
    // SAFETY: <pthread.h> declares it so. It only reads a flag that `pthread_create` sets.
    unsafe extern "C" {
        safe fn pthread_is_threaded_np() -> libc::c_int;
    }
    Ok(pthread_is_threaded_np() != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_a_second_thread_gets_no_proof() {
        assert!(std::thread::spawn(|| SingleThreaded::check().is_err()).join().unwrap());
    }
}
