//! Tries the kernel interfaces that a jail must refuse. No attempt changes anything.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use caps::CapSet;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};

use super::privileges::OVERRIDE_OWNERSHIP;
use super::sys;
use crate::posix::checked;

/// The privileges and interfaces that this process has, and a jailed one must not.
pub fn forbidden_privileges() -> Vec<&'static str> {
    let [io_uring, bpf, keyrings, mounts] = calls_that_reach_the_kernel();
    let capabilities = caps::read(None, CapSet::Permitted).unwrap_or_else(|_| caps::all());
    [
        ("capabilities", capabilities.iter().any(|capability| !OVERRIDE_OWNERSHIP.contains(capability))),
        ("new privileges", rustix::thread::no_new_privs() != Ok(true)),
        ("io_uring", io_uring),
        ("bpf", bpf),
        ("keyrings", keyrings),
        ("mounts", mounts),
        ("vsock", rustix::net::socket(AddressFamily::VSOCK, SocketType::STREAM, None).is_ok()),
        ("user namespaces", sys::try_unshare(libc::CLONE_NEWUSER).is_ok()),
    ]
    .into_iter()
    .filter_map(|(name, is_there)| is_there.then_some(name))
    .collect()
}

/// Each call has invalid arguments, so it fails either way, and the errno tells whether a filter stopped it.
fn calls_that_reach_the_kernel() -> [bool; 4] {
    const NO_SUCH_COMMAND: u64 = 0xffff;
    let calls = [
        (libc::SYS_io_uring_setup, 0),
        (libc::SYS_bpf, NO_SUCH_COMMAND),
        (libc::SYS_keyctl, NO_SUCH_COMMAND),
        (libc::SYS_mount, 0),
    ];
    calls.map(|(call, first)| {
        // SAFETY: every pointer argument of these four calls is null, so the kernel touches no memory.
        let result = checked(unsafe { libc::syscall(call, first, 0u64, 0u64, 0u64, 0u64, 0u64) });
        !matches!(result, Err(Errno::PERM | Errno::NOSYS))
    })
}

/// A path, or `@` and an abstract name.
pub fn unix_address(name: &str) -> std::io::Result<SocketAddr> {
    name.strip_prefix('@').map_or_else(|| SocketAddr::from_pathname(name), SocketAddr::from_abstract_name)
}
