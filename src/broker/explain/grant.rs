//! The narrowest change that lifts a denial.

use std::fmt;
use std::path::{Path, PathBuf};

use autohand_sandbox::proxy::Destination;

use crate::base::path_names::quoted;
use crate::broker::settings::keys::{
    ALLOW_READ_KEY, ALLOW_WRITE_KEY, DEVICES_KEY, DOMAINS_KEY, FETCH_KEY, HOST_PORTS_KEY, PUBLISH_PORTS_KEY,
    PUSH_KEY, ROUTES_KEY, SOCKETS_KEY,
};
use crate::broker::spec::managed_source;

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
    /// A host that a preset limits to downloads.
    WholeHost(Destination),
    /// A method and a path, for a route.
    Request(String),
    NoGraphQl,
    Fetch,
    Push(String),
    PushInPerson,
    Allowlist,
    OpenNetwork,
    /// The user's own setting of this key denies the path.
    Remove(PathBuf, String),
    WritableMode,
    /// Nothing lets the jail change what git runs.
    OnTheHost,
    NoInnerSandbox,
    PublishPort(u16),
    /// With the skill's name, and what the user can grant it, if that would help.
    BySkill(String, Option<SkillGrant>),
    ByServer(String),
    /// The managed policy forbids what would help.
    Managed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SkillGrant {
    Write,
    Domain(String),
}

impl Grant {
    /// The key in the settings that gives it, and its value or the entry to add to its list.
    pub fn setting(&self) -> Option<(&'static str, serde_json::Value)> {
        Some(match self {
            Self::Read(path) => (ALLOW_READ_KEY, path.to_str()?.into()),
            Self::WriteFolder(path) | Self::WriteFile(path) => (ALLOW_WRITE_KEY, path.to_str()?.into()),
            Self::Device(path) => (DEVICES_KEY, path.to_str()?.into()),
            Self::Socket(path) => (SOCKETS_KEY, path.to_str()?.into()),
            Self::Domain(destination, _) => (DOMAINS_KEY, destination.to_string().into()),
            Self::Preset(name) => (DOMAINS_KEY, format!("@{name}").into()),
            Self::HostPort(port) => (HOST_PORTS_KEY, (*port).into()),
            Self::PublishPort(port) => (PUBLISH_PORTS_KEY, (*port).into()),
            Self::Fetch => (FETCH_KEY, true.into()),
            Self::Push(branch) => (PUSH_KEY, branch.as_str().into()),
            _ => return None,
        })
    }

    /// What takes this one's place in the jail of the skill in `folder`.
    pub fn for_skill(&self, folder: &Path) -> Self {
        let grant = match self {
            Self::WritableMode => Some(SkillGrant::Write),
            Self::Domain(destination, _) => Some(SkillGrant::Domain(destination.to_string())),
            Self::Preset(name) => Some(SkillGrant::Domain(format!("@{name}"))),
            Self::SomeDomain => Some(SkillGrant::Domain("HOST".into())),
            _ => None,
        };
        Self::BySkill(quoted(folder.file_name().unwrap_or_default().as_ref()), grant)
    }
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
            Self::HostPort(port) => write!(out, "--host-port {port}, or {HOST_PORTS_KEY}"),
            Self::WholeHost(destination) => {
                write!(out, "--allow-domain {destination}, which allows every request")
            }
            Self::Request(request) => write!(out, "add {request:?} to this host's route in {ROUTES_KEY}"),
            Self::NoGraphQl => write!(
                out,
                "use the REST path, as with `gh api`; a route for this one would allow all that the token can do"
            ),
            Self::Fetch => write!(out, "--allow-fetch, or {FETCH_KEY}"),
            Self::Push(branch) => write!(out, "--allow-push {}, or {PUSH_KEY}", quoted(branch.as_ref())),
            Self::PushInPerson => {
                write!(out, "a person's yes at the terminal, or a push from outside the sandbox")
            }
            Self::Allowlist => write!(out, "--sandbox-network allowlist, or sandbox.network.mode"),
            Self::OpenNetwork => write!(
                out,
                "for a program that cannot use a proxy, sandbox.excludedCommands or --sandbox-network on"
            ),
            Self::Remove(path, key) => write!(out, "take {} out of {key}", quoted(path)),
            Self::PublishPort(port) => write!(out, "--publish-port {port}, or {PUBLISH_PORTS_KEY}"),
            Self::BySkill(name, Some(SkillGrant::Write)) => {
                write!(out, "autohand skill approve {name} --write")
            }
            Self::BySkill(name, Some(SkillGrant::Domain(host))) => {
                write!(
                    out,
                    "autohand skill approve {name} --domain {host}, and --allow-domain {host} for the run"
                )
            }
            Self::BySkill(_, None) => {
                write!(out, "nothing can; a skill gets only workspace writes, domains and variables")
            }
            Self::Managed => write!(out, "only an administrator can, in {}", managed_source()),
            Self::ByServer(name) => write!(out, "widen the `sandbox` of the MCP server {name}"),
            Self::OnTheHost => write!(
                out,
                "make that change outside the sandbox; `git -c NAME=VALUE` gives one command a setting, and a \
                 repository made in a temp folder or an ignored one may hold anything"
            ),
            Self::NoInnerSandbox => write!(
                out,
                "switch that program's own sandbox off, as `--no-sandbox` does for Chromium, or add it to \
                 sandbox.excludedCommands"
            ),
            Self::WritableMode => write!(out, "a permission mode that may write"),
        }
    }
}
