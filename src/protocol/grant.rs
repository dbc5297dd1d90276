//! Turns a grant that a denial has named into a wider jail.

use std::fmt;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use autohand_sandbox::{Access, Source};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::broker::explain::{Grant, SkillGrant};
use crate::broker::settings::keys::{
    ALLOW_READ_KEY, ALLOW_WRITE_KEY, DEVICES_KEY, DOMAINS_KEY, HOST_PORTS_KEY, PUBLISH_PORTS_KEY, SOCKETS_KEY,
};
use crate::broker::settings::{NetworkMode, SandboxFlags};
use crate::broker::{JailSpec, PathRule, Widening, Workspace, managed_source};

/// A grant that a running session can take on. Sessions store this type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionGrant {
    Read(PathBuf),
    WriteFolder(PathBuf),
    WriteFile(PathBuf),
    Device(PathBuf),
    Socket(PathBuf),
    /// An entry for the allowlist.
    Domain(String),
    HostPort(NonZeroU16),
    PublishPort(NonZeroU16),
    /// It lasts for as long as this skill's content does.
    SkillWrites(String),
    /// The allowlist as the settings have it.
    Allowlist,
    /// An allowlist that lacks every host, so that each is asked about.
    Asking,
}

impl SessionGrant {
    /// `None` where the user must act outside the session, or the grant is not narrow.
    pub fn of(grant: &Grant) -> Option<Self> {
        Some(match grant.clone() {
            Grant::Read(path) => Self::Read(path),
            Grant::WriteFolder(path) => Self::WriteFolder(path),
            Grant::WriteFile(path) => Self::WriteFile(path),
            Grant::Device(path) => Self::Device(path),
            Grant::Socket(path) => Self::Socket(path),
            Grant::Domain(destination, _) => Self::Domain(destination.to_string()),
            Grant::Preset(name) => Self::Domain(format!("@{name}")),
            Grant::HostPort(port) => Self::HostPort(NonZeroU16::new(port)?),
            Grant::PublishPort(port) => Self::PublishPort(NonZeroU16::new(port)?),
            Grant::BySkill(name, Some(SkillGrant::Write)) => Self::SkillWrites(name),
            Grant::Allowlist => Self::Allowlist,
            Grant::SomeDomain => Self::Asking,
            Grant::CreateFirst(_)
            | Grant::OpenNetwork
            | Grant::WholeHost(_)
            | Grant::Request(_)
            | Grant::NoGraphQl
            | Grant::Fetch
            | Grant::Managed
            | Grant::Push(_)
            | Grant::PushInPerson
            | Grant::Remove(..)
            | Grant::OnTheHost
            | Grant::NoInnerSandbox
            | Grant::WritableMode
            | Grant::BySkill(..)
            | Grant::ByServer(_) => {
                return None;
            }
        })
    }

    pub fn writes(&self) -> bool {
        matches!(self, Self::WriteFolder(_) | Self::WriteFile(_) | Self::SkillWrites(_))
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Read(path)
            | Self::WriteFolder(path)
            | Self::WriteFile(path)
            | Self::Device(path)
            | Self::Socket(path) => Some(path),
            _ => None,
        }
    }

    pub fn written_path(&self) -> Option<&Path> {
        self.path().filter(|_| self.writes())
    }

    /// The list in the settings, and the entry in it, that grant the same.
    pub fn as_setting(&self) -> Option<(&'static str, Value)> {
        // A setting would take these letters for a pattern.
        let text =
            |path: &Path| path.to_str().filter(|it| !it.contains(['*', '?', '[', '{', '$'])).map(Value::from);
        Some(match self {
            Self::Read(path) => (ALLOW_READ_KEY, text(path)?),
            Self::WriteFolder(path) | Self::WriteFile(path) => (ALLOW_WRITE_KEY, text(path)?),
            Self::Device(path) => (DEVICES_KEY, text(path)?),
            Self::Socket(path) => (SOCKETS_KEY, text(path)?),
            Self::Domain(entry) => (DOMAINS_KEY, entry.as_str().into()),
            Self::HostPort(port) => (HOST_PORTS_KEY, port.get().into()),
            Self::PublishPort(port) => (PUBLISH_PORTS_KEY, port.get().into()),
            Self::SkillWrites(_) | Self::Allowlist | Self::Asking => return None,
        })
    }

    pub fn opens_network(&self) -> bool {
        matches!(self, Self::Domain(_) | Self::HostPort(_) | Self::Allowlist | Self::Asking)
    }

    pub fn ends_jobs(&self) -> bool {
        !matches!(self, Self::PublishPort(_) | Self::SkillWrites(_))
    }

    pub fn added_to(&self, spec: &JailSpec) -> Result<JailSpec> {
        let by_flag = |flag: &str| Source::Flag(flag.into());
        let by_setting = |key: &str| Source::Setting(key.into());
        let rule =
            |path: &PathBuf, access, source| Widening::Path(PathRule { path: path.clone(), access, source });
        let wide = spec.widen([match self {
            Self::Read(path) => rule(path, Access::Read, by_flag("--allow-read")),
            Self::WriteFolder(path) => {
                // A refused folder must fail here, before the running jail is ended.
                let flags = SandboxFlags {
                    path: Some(spec.workspace().root.clone()),
                    add_dir: vec![path.clone()],
                    ..SandboxFlags::default()
                };
                Workspace::resolve(&flags, spec.host())?;
                rule(path, Access::Write, by_flag("--add-dir"))
            }
            Self::WriteFile(path) => rule(path, Access::Write, by_setting(ALLOW_WRITE_KEY)),
            Self::Device(path) => rule(path, Access::Device, by_setting(DEVICES_KEY)),
            Self::Socket(path) => rule(path, Access::Socket, by_setting(SOCKETS_KEY)),
            Self::Domain(entry) => {
                Widening::Domain(entry.parse().ok().with_context(|| format!("{entry} is not a host"))?)
            }
            Self::HostPort(port) => Widening::HostPort(*port),
            Self::PublishPort(port) => Widening::PublishPort(*port),
            Self::SkillWrites(_) => return Ok(spec.clone()),
            Self::Allowlist => Widening::ListedDomains,
            Self::Asking => Widening::Network(NetworkMode::Allowlist),
        }])?;
        ensure!(wide.withheld().len() == spec.withheld().len(), "{} does not allow it", managed_source());
        Ok(wide)
    }
}

/// What the jail may then do.
impl fmt::Display for SessionGrant {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(path) => write!(out, "read {}", path.display()),
            Self::WriteFolder(path) => write!(out, "write all in {}", path.display()),
            Self::WriteFile(path) => write!(out, "write {}", path.display()),
            Self::Device(path) => write!(out, "use the device {}", path.display()),
            Self::Socket(path) => write!(out, "use the socket {}", path.display()),
            Self::Domain(entry) => write!(out, "connect to {entry}"),
            Self::HostPort(port) => write!(out, "reach this machine's port {port}"),
            Self::PublishPort(port) => write!(out, "serve you on localhost:{port}"),
            Self::SkillWrites(name) => write!(out, "change the workspace for the scripts of {name}"),
            Self::Allowlist => write!(out, "reach the hosts in sandbox.network.allowedDomains"),
            Self::Asking => write!(out, "ask you about each host that it wants"),
        }
    }
}
