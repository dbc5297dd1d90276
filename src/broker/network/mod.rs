//! What a jail can reach: the mode, the allowed domains and the granted ports.

mod proxy_log;

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;

use anyhow::{Result, bail, ensure};
use autohand_sandbox::proxy::Domain;
use autohand_sandbox::{Backend, Network, Source};

pub use self::proxy_log::ProxyLog;
use super::JailSpec;
use super::environment::Variables;
use super::settings::Presets;
use super::settings::keys::{HOST_PORTS_KEY, PUBLISH_PORTS_KEY, SHARED_LOOPBACK_KEY};

/// Each takes two listeners.
const MAX_PORTS: usize = 100;

#[derive(Clone)]
pub struct NetworkAccess {
    pub mode: Network,
    /// With the presets spelled out. They apply only in the allowlist mode.
    pub domains: Vec<(Domain, Source)>,
    pub host_ports: Vec<u16>,
    pub published_ports: Vec<u16>,
    pub presets: Presets,
    pub loopback: Loopback,
}

/// Whose servers the jail finds at `localhost`, beside those on the granted ports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loopback {
    Own,
    /// Seatbelt cannot tell the jail's servers from the host's, so the jail reaches neither or both.
    Closed,
    Shared,
}

impl NetworkAccess {
    pub fn resolve(spec: &JailSpec, presets: Presets) -> Result<Self> {
        let network = spec.network();
        let host_ports = distinct(&network.host_ports, HOST_PORTS_KEY)?;
        let published_ports = distinct(&spec.grants().published_ports, PUBLISH_PORTS_KEY)?;
        if let Some(port) = host_ports.iter().find(|port| published_ports.contains(port)) {
            bail!(
                "port {port} is in both {HOST_PORTS_KEY} and {PUBLISH_PORTS_KEY}; only one side can serve it"
            );
        }
        let loopback = match spec.backends() {
            [Backend::Seatbelt] if network.shares_loopback => Loopback::Shared,
            [Backend::Seatbelt] => Loopback::Closed,
            _ => Loopback::Own,
        };
        Ok(Self {
            mode: network.mode.into(),
            domains: network.domains.clone(),
            host_ports,
            published_ports,
            presets,
            loopback,
        })
    }

    /// The variables that most programs find a proxy by.
    pub fn proxy_variables(&self, port: u16) -> Variables {
        // Loopback is the jail's own, unless the list names the host's.
        let is_listed = |ip: &IpAddr| self.domains.iter().any(|(domain, _)| domain.address() == Some(*ip));
        let loopbacks = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let own = loopbacks.iter().filter(|ip| !is_listed(ip)).map(|ip| format!(",{ip}"));
        let direct = format!("localhost,.localhost,0.0.0.0{}", own.collect::<String>());
        // Not `socks5://`, which the port also speaks: some clients fail on seeing that scheme.
        let proxy = format!("http://127.0.0.1:{port}");
        [("http_proxy", &proxy), ("https_proxy", &proxy), ("all_proxy", &proxy), ("no_proxy", &direct)]
            .into_iter()
            .flat_map(|(name, value)| {
                [name.into(), name.to_uppercase()].map(|name| (name.into(), value.into()))
            })
            .collect()
    }
}

/// The mode and what it opens, for the user and the model.
impl fmt::Display for NetworkAccess {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let domains = self.domains.iter().filter(|_| self.mode == Network::Allowlist);
        let ports = self.host_ports.iter().filter(|_| self.mode != Network::On);
        let open = domains
            .map(|(domain, _)| domain.to_string())
            .chain(ports.map(|port| format!("the host's port {port}")))
            .chain(match self.loopback {
                _ if self.mode == Network::On => None,
                Loopback::Own => None,
                Loopback::Closed => Some(format!(
                    "a server can listen only with {PUBLISH_PORTS_KEY} or {SHARED_LOOPBACK_KEY}"
                )),
                Loopback::Shared => Some("every port of the host's".into()),
            });
        match open.collect::<Vec<_>>().join(", ") {
            open if open.is_empty() => write!(out, "{}", self.mode),
            open => write!(out, "{} ({open})", self.mode),
        }
    }
}

fn distinct(ports: &[NonZeroU16], key: &str) -> Result<Vec<u16>> {
    let ports: BTreeSet<u16> = ports.iter().map(|port| port.get()).collect();
    ensure!(ports.len() <= MAX_PORTS, "{key} has more than {MAX_PORTS} ports");
    Ok(ports.into_iter().collect())
}
