//! Tries the kernel interfaces that a jail must refuse. No attempt changes anything.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use caps::CapSet;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};

use super::privileges::OVERRIDE_OWNERSHIP;
use super::sys;

/// The privileges and interfaces that this process has, and a jailed one must not.
pub fn forbidden_powers() -> Vec<&'static str> {
    // With these arguments a call fails in the kernel proper, so the error tells that it got there.
    let reaches =
        |call, arguments| !matches!(sys::call_with_numbers(call, arguments), Err(Errno::PERM | Errno::NOSYS));
    let capabilities = caps::read(None, CapSet::Permitted).unwrap_or_else(|_| caps::all());
    let unshare = || sys::call_with_numbers(libc::SYS_unshare, [libc::CLONE_NEWUSER as u64, 0, 0]).map(drop);
    [
        ("capabilities", capabilities.iter().any(|capability| !OVERRIDE_OWNERSHIP.contains(capability))),
        ("new privileges", rustix::thread::no_new_privs() != Ok(true)),
        ("io_uring", reaches(libc::SYS_io_uring_setup, [0, 0, 0])),
        ("bpf", reaches(libc::SYS_bpf, [u64::from(u16::MAX), 0, 0])),
        ("keyrings", reaches(libc::SYS_keyctl, [u64::from(u16::MAX), 0, 0])),
        ("mounts", reaches(libc::SYS_mount, [0, 0, 0])),
        ("vsock", rustix::net::socket(AddressFamily::VSOCK, SocketType::STREAM, None).is_ok()),
        ("user namespaces", sys::in_child(unshare).is_ok()),
    ]
    .into_iter()
    .filter_map(|(name, is_there)| is_there.then_some(name))
    .collect()
}

/// A path, or `@` and an abstract name.
pub fn unix_address(name: &str) -> std::io::Result<SocketAddr> {
    name.strip_prefix('@').map_or_else(|| SocketAddr::from_pathname(name), SocketAddr::from_abstract_name)
}
