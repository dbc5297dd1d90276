//! Turns a grant that a denial has named into the setup of a wider jail.

use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::broker::explain::Grant;
use crate::broker::settings::{NetworkMode, SandboxFlags};
use crate::broker::{Setup, Workspace, as_setting};

/// A grant that a running session can take on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Widening {
    Read(PathBuf),
    WriteFolder(PathBuf),
    WriteFile(PathBuf),
    Device(PathBuf),
    Socket(PathBuf),
    /// An entry for the allowlist.
    Domain(String),
    HostPort(NonZeroU16),
    /// The allowlist as the settings have it.
    Allowlist,
    /// An allowlist that lacks every host, so that each is asked about.
    Asking,
}

impl Widening {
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
            Grant::Allowlist => Self::Allowlist,
            Grant::SomeDomain => Self::Asking,
            Grant::CreateFirst(_)
            | Grant::OpenNetwork
            | Grant::Remove(..)
            | Grant::OnTheHost
            | Grant::WritableMode
            | Grant::BySkill
            | Grant::ByServer(_) => {
                return None;
            }
        })
    }

    pub(super) fn apply(&self, setup: &mut Setup) -> Result<()> {
        if matches!(self, Self::Domain(_) | Self::Asking) && setup.network_mode()? == NetworkMode::Off {
            // What is listed while the network is off must not come along.
            setup.settings.network.allowed_domains.clear();
        }
        if matches!(self, Self::Domain(_) | Self::Asking | Self::Allowlist)
            && setup.network_mode()? == NetworkMode::Off
        {
            setup.flags.sandbox_network = Some(NetworkMode::Allowlist);
        }
        let Setup { flags, settings, host, workspace, .. } = setup;
        match self {
            Self::Read(path) => flags.allow_read.push(path.clone()),
            Self::WriteFolder(path) => {
                let alone = SandboxFlags {
                    path: Some(workspace.root.clone()),
                    add_dir: vec![path.clone()],
                    ..SandboxFlags::default()
                };
                Workspace::resolve(&alone, host)?;
                flags.add_dir.push(path.clone());
            }
            Self::WriteFile(path) => settings.filesystem.allow_write.push(as_setting(path)?),
            Self::Device(path) => settings.devices.push(as_setting(path)?),
            Self::Socket(path) => settings.network.unix_sockets.push(as_setting(path)?),
            Self::Domain(entry) => settings
                .network
                .allowed_domains
                .push(entry.parse().ok().with_context(|| format!("{entry} is not a host"))?),
            Self::HostPort(port) => settings.network.host_ports.push(*port),
            Self::Allowlist | Self::Asking => {}
        }
        Ok(())
    }
}
