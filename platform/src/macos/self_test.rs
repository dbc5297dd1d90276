//! Tries what a jail must refuse. No attempt changes anything.

use std::io;
use std::os::unix::net::SocketAddr;

use super::sys;

/// What this process can do to its parent and the system, and a jailed one must not.
pub fn forbidden_privileges() -> Vec<&'static str> {
    let parent = rustix::process::getppid();
    let may_look_up = |service| sys::may_look_up(rustix::process::getpid(), service) == Some(true);
    [
        ("signals to the executor", parent.is_none_or(|it| rustix::process::test_kill_process(it).is_ok())),
        ("other processes' environments", parent.is_none_or(sys::can_read_environment)),
        ("the keychain", may_look_up("com.apple.SecurityServer")),
        ("the pasteboard", may_look_up("com.apple.pasteboard.1")),
        ("Launch Services", may_look_up("com.apple.coreservices.launchservicesd")),
        ("Apple Events", may_look_up("com.apple.coreservices.appleevents")),
    ]
    .into_iter()
    .filter_map(|(name, is_there)| is_there.then_some(name))
    .collect()
}

/// There are no abstract names here.
pub fn unix_address(name: &str) -> io::Result<SocketAddr> {
    if name.starts_with('@') {
        Err(io::ErrorKind::Unsupported.into())
    } else {
        SocketAddr::from_pathname(name)
    }
}
