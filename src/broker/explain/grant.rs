//! The narrowest change that lifts a denial.

use std::fmt;
use std::path::{Path, PathBuf};

use autohand_sandbox::proxy::Destination;

use crate::broker::settings::keys::{
    ALLOW_READ_KEY, ALLOW_WRITE_KEY, DEVICES_KEY, DOMAINS_KEY, HOST_PORTS_KEY, SOCKETS_KEY,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    Read(PathBuf),
    WriteFolder(PathBuf),
    WriteFile(PathBuf),
    /// The path must be created first: only what exists can be granted, and its parent is unsafe to grant.
    CreateFirst(PathBuf),
    Device(PathBuf),
    Socket(PathBuf),
    /// Also names a preset that includes the destination, since a registry is seldom one host.
    Domain(Destination, Option<String>),
    Preset(String),
    SomeDomain,
    HostPort(u16),
    Allowlist,
    OpenNetwork,
    /// The user's own setting of this key denies the path.
    Remove(PathBuf, String),
    WritableMode,
    /// Nothing lets the jail change what git runs.
    OnTheHost,
    BySkill,
    ByServer(String),
}

impl fmt::Display for Grant {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(path) => write!(out, "--allow-read {}, or {ALLOW_READ_KEY}", quoted(path)),
            Self::WriteFolder(path) => write!(out, "--add-dir {}, or {ALLOW_WRITE_KEY}", quoted(path)),
            Self::WriteFile(path) => write!(out, "add {} to {ALLOW_WRITE_KEY}", quoted(path)),
            Self::CreateFirst(path) => {
                write!(out, "create {} outside the sandbox, and add it to {ALLOW_WRITE_KEY}", quoted(path))
            }
            Self::Device(path) => write!(out, "add {} to {DEVICES_KEY}", quoted(path)),
            Self::Socket(path) => write!(out, "add {} to {SOCKETS_KEY}", quoted(path)),
            Self::Domain(destination, None) => write!(out, "--allow-domain {destination}, or {DOMAINS_KEY}"),
            Self::Domain(destination, Some(preset)) => {
                write!(
                    out,
                    "--allow-domain {destination} (@{preset} has its other hosts too), or {DOMAINS_KEY}"
                )
            }
            Self::Preset(name) => write!(out, "--allow-domain @{name}, or {DOMAINS_KEY}"),
            Self::SomeDomain => write!(out, "--allow-domain HOST, or {DOMAINS_KEY}"),
            Self::HostPort(port) => write!(out, "add {port} to {HOST_PORTS_KEY}"),
            Self::Allowlist => write!(out, "--sandbox-network allowlist, or sandbox.network.mode"),
            Self::OpenNetwork => write!(
                out,
                "for a program that cannot use a proxy, sandbox.excludedCommands or --sandbox-network on"
            ),
            Self::Remove(path, key) => write!(out, "take {} out of {key}", quoted(path)),
            Self::BySkill => write!(
                out,
                "the skill must ask, and it can ask only for workspace writes, domains and variables"
            ),
            Self::ByServer(name) => write!(out, "widen the `sandbox` of the MCP server {name}"),
            Self::OnTheHost => write!(
                out,
                "make that change outside the sandbox; `git -c NAME=VALUE` gives one command a setting, and a \
                 repository made in a temp folder or an ignored one may hold anything"
            ),
            Self::WritableMode => write!(out, "a permission mode that may write"),
        }
    }
}

/// Quotes the path, since a command chose it and the user may paste it into a shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| format!("{text:?}"), Into::into)
}
