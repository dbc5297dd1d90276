//! Turns a grant that a denial has named into a wider jail.

use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Context, Result};
use autohand_sandbox::{Access, Source};

use crate::broker::explain::{Grant, SkillGrant};
use crate::broker::settings::keys::{ALLOW_WRITE_KEY, DEVICES_KEY, SOCKETS_KEY};
use crate::broker::settings::{NetworkMode, SandboxFlags};
use crate::broker::{JailSpec, PathRule, Widening, Workspace};

/// A grant that a running session can take on.
#[derive(Clone, Debug, PartialEq, Eq)]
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

    pub fn ends_jobs(&self) -> bool {
        !matches!(self, Self::PublishPort(_) | Self::SkillWrites(_))
    }

    pub(super) fn added_to(&self, spec: &JailSpec) -> Result<JailSpec> {
        let by_flag = |flag: &str| Source::Flag(flag.into());
        let by_setting = |key: &str| Source::Setting(key.into());
        let rule =
            |path: &PathBuf, access, source| Widening::Path(PathRule { path: path.clone(), access, source });
        spec.widen([match self {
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
        }])
    }
}
