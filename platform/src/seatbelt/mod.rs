//! The parts of the Seatbelt backend that make no call of macOS's own, and so are tested everywhere.

#![cfg_attr(not(target_os = "macos"), allow(dead_code, unused_imports, reason = "only tests use it there"))]

mod marks;
mod profile;
mod proof;
mod restrictions;

pub use self::marks::{Marks, ProcessScan};
pub use self::profile::{CommandInfo, SeatbeltProfile};
pub use self::proof::ProbeFiles;
pub use self::restrictions::RestrictionHistory;

pub const EXCEPTIONS: &[(&str, &str)] = &[
    ("writes", "/tmp cannot be used; TMPDIR is the jail's own"),
    (
        "writes",
        "the semaphores and shared memory of your other Python, joblib and OpenMP programs can be changed",
    ),
    ("writes", "a file with a hard link elsewhere, as into a package store, is changed there too"),
    (
        "persistence",
        "a hook or a setting that cannot be denied by its path is taken out only when its command has ended",
    ),
    ("persistence", "in a folder that git ignores, only a repository at the top is checked"),
    ("secrets", "the shared memory of your other Python and OpenMP programs can be read, given its name"),
    ("secrets", "a config with a token is denied, not replaced; a token in .git/config stops the start"),
    ("secrets", "the names of hidden files can be visible to a file watcher"),
    ("dotenv", "a dotenv file is denied, not replaced, and the folders above it cannot be moved"),
    ("dotenv", "one that must be hidden while a command runs ends the jail, since rules cannot change"),
    (
        "network",
        "ports are the host's, so the jail's own servers work only on published ports; a shared loopback opens all, \
         and the host's servers with them",
    ),
    ("network", "other machines can reach a server of the jail's that listens on every address"),
    (
        "network",
        "the jail's unix sockets work only in TMPDIR; a host socket that no walk has seen, in an ignored \
         folder or just made, can be reached by moving its folder there",
    ),
    ("network", "with an allowlist, the system's certificate check can fetch a URL that a certificate names"),
    ("network", "other accounts on this Mac can use the allowlist's proxy"),
    ("processes", "a command cannot signal what an earlier one started"),
    ("processes", "commands outlive the jail if autohand and its executor are both killed at once"),
];

#[cfg(test)]
mod tests;
