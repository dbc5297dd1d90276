//! Landlock domains. Each one that a process enters narrows the one before it.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::files::path_handle;
use super::sys;
use crate::error::Step;

/// Before this ABI, a file cannot be renamed or linked into another folder at all.
pub const ABI_WITH_RENAMES: u32 = 2;
const ABI_WITH_SCOPES: u32 = 6;
pub const ABI_WITH_NAMED_SOCKETS: u32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    List,
    Read,
    /// Opening existing files for reading and writing.
    Use,
    Write,
    Connect,
}

/// Whether this domain cuts off the host's unix sockets. Landlock ties a socket to the domain that created
/// it. The supervisor creates the jail's sockets, so only its domain may be scoped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SocketScope {
    OwnOnly,
    Unchanged,
}

/// Confines the calling thread, and all that it starts, to `grants`. Absent paths grant nothing.
pub fn enter<'a>(
    grants: impl IntoIterator<Item = (&'a Path, Right)>,
    sockets: SocketScope,
) -> io::Result<()> {
    let version = sys::landlock_abi().min(ABI_WITH_NAMED_SOCKETS);
    let abi = ABI::from(version as i32);
    // A device is reachable only if granted, and then its ioctls come with it.
    let mut handled = AccessFs::from_all(abi) & !AccessFs::IoctlDev;
    let mut scopes = BitFlags::from(Scope::Signal);
    match sockets {
        SocketScope::OwnOnly => scopes |= Scope::AbstractUnixSocket,
        SocketScope::Unchanged => handled &= !AccessFs::ResolveUnix,
    }

    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(handled).step("set up Landlock")?;
    if version >= ABI_WITH_SCOPES {
        ruleset = ruleset.scope(scopes).step("set up Landlock")?;
    }
    let mut ruleset = ruleset.create().step("set up Landlock")?;

    for (path, right) in grants {
        // Policy paths are resolved, so a symlink here has appeared since, and is refused.
        let fd = match path_handle(rustix::fs::CWD, path) {
            Err(Errno::NOENT | Errno::ACCESS) => continue,
            opened => opened.step(&format!("grant {path:?}"))?,
        };
        let mut access = handled
            & match right {
                Right::Connect => AccessFs::ResolveUnix.into(),
                Right::List => AccessFs::ReadDir.into(),
                Right::Read => AccessFs::from_read(abi),
                Right::Use => {
                    AccessFs::ReadFile | AccessFs::ReadDir | AccessFs::WriteFile | AccessFs::Truncate
                }
                Right::Write => !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::ResolveUnix),
            };
        if FileType::from_raw_mode(rustix::fs::fstat(&fd)?.st_mode) != FileType::Directory {
            access &= AccessFs::from_file(abi);
        }
        if access.is_empty() {
            continue;
        }
        ruleset = ruleset.add_rule(PathBeneath::new(fd, access)).step(&format!("grant {path:?}"))?;
    }

    match ruleset.restrict_self().step("enter the Landlock domain")?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        status => Err(io::Error::other(format!("the kernel reports the Landlock domain as {status:?}"))),
    }
}
