//! What a jail can reach: the mode, the allowed domains and the granted ports.

mod proxy_log;

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;

use anyhow::{Context, Result, bail, ensure};
use autohand_sandbox::proxy::Domain;
use autohand_sandbox::{Backend, Network, Source};

pub use self::proxy_log::ProxyLog;
use super::Setup;
use super::environment::Variables;
use super::profiles::Presets;
use super::settings::{DomainEntry, NetworkMode, NetworkSettings};

pub const DOMAINS_KEY: &str = "sandbox.network.allowedDomains";
pub const HOST_PORTS_KEY: &str = "sandbox.network.hostPorts";
pub const PUBLISH_PORTS_KEY: &str = "sandbox.network.publishPorts";
pub const SHARED_LOOPBACK_KEY: &str = "sandbox.network.sharedLoopback";
/// Each takes two listeners.
const MAX_PORTS: usize = 100;
/// Each connection is held against them all.
const MAX_DOMAINS: usize = 10_000;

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
    /// Seatbelt cannot tell the jail's from the host's, so it is none or both.
    Closed,
    Shared,
}

impl Setup {
    pub fn network_mode(&self) -> Result<NetworkMode> {
        Ok(match (self.flags.sandbox_network, self.flags.allow_domain.is_empty()) {
            (chosen, true) => chosen.unwrap_or(self.settings.network.mode),
            (None | Some(NetworkMode::Allowlist), false) => NetworkMode::Allowlist,
            (Some(other), false) => {
                bail!(
                    "--allow-domain needs the allowlist mode, not --sandbox-network {}",
                    Network::from(other)
                )
            }
        })
    }

    pub fn has_network_of(&self, other: &Self) -> bool {
        let flags = |setup: &Self| (setup.flags.sandbox_network, setup.flags.allow_domain.clone());
        self.settings.network == other.settings.network && flags(self) == flags(other)
    }

    /// Takes away every other domain, and the host's ports and sockets.
    pub fn reach_only(&mut self, allowed_domains: Vec<DomainEntry>) {
        let mode = if allowed_domains.is_empty() { NetworkMode::Off } else { NetworkMode::Allowlist };
        let publish_ports = std::mem::take(&mut self.settings.network.publish_ports);
        self.settings.network =
            NetworkSettings { mode, allowed_domains, publish_ports, ..NetworkSettings::default() };
        (self.flags.sandbox_network, self.flags.allow_domain) = (None, Vec::new());
    }
}

impl NetworkAccess {
    pub fn resolve(setup: &Setup, presets: &Presets) -> Result<Self> {
        let settings = &setup.settings.network;
        let mut domains = Vec::new();
        for (entries, source) in [
            (&setup.flags.allow_domain, Source::Flag("--allow-domain".into())),
            (&settings.allowed_domains, Source::Setting(DOMAINS_KEY.into())),
        ] {
            for entry in entries {
                let listed = spelled_out(entry, presets).with_context(|| source.to_string())?;
                domains.extend(listed.iter().map(|domain| (domain.clone(), source.clone())));
                ensure!(
                    domains.len() <= MAX_DOMAINS,
                    "{source}: the allowlist has more than {MAX_DOMAINS} entries"
                );
            }
        }
        let host_ports = distinct(&settings.host_ports, HOST_PORTS_KEY)?;
        let published_ports = distinct(&settings.publish_ports, PUBLISH_PORTS_KEY)?;
        if let Some(port) = host_ports.iter().find(|port| published_ports.contains(port)) {
            bail!(
                "port {port} is in both {HOST_PORTS_KEY} and {PUBLISH_PORTS_KEY}; only one side can serve it"
            );
        }
        let loopback = match setup.backends() {
            [Backend::Seatbelt] if settings.shared_loopback => Loopback::Shared,
            [Backend::Seatbelt] => Loopback::Closed,
            _ => Loopback::Own,
        };
        Ok(Self {
            mode: setup.network_mode()?.into(),
            domains,
            host_ports,
            published_ports,
            presets: presets.clone(),
            loopback,
        })
    }

    /// The part of `wanted` that is in reach, and the entries of which no part is.
    pub fn split(&self, wanted: &[DomainEntry]) -> (Vec<DomainEntry>, Vec<DomainEntry>) {
        let (mut within, mut beyond) = (Vec::new(), Vec::new());
        for entry in wanted {
            let domains = spelled_out(entry, &self.presets).unwrap_or_default().iter();
            let shared: Vec<Domain> = match self.mode {
                Network::Off => Vec::new(),
                Network::Allowlist => {
                    domains.flat_map(|it| self.domains.iter().filter_map(|(own, _)| it.within(own))).collect()
                }
                Network::On => domains.cloned().collect(),
            };
            beyond.extend(shared.is_empty().then(|| entry.clone()));
            for domain in shared.into_iter().map(DomainEntry::Domain) {
                within.extend(Some(domain).filter(|domain| !within.contains(domain)));
            }
        }
        (within, beyond)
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

fn spelled_out<'a>(entry: &'a DomainEntry, presets: &'a Presets) -> Result<&'a [Domain]> {
    match entry {
        DomainEntry::Domain(domain) => Ok(std::slice::from_ref(domain)),
        DomainEntry::Preset(name) => presets.get(name).map(Vec::as_slice).with_context(|| {
            let known: Vec<_> = presets.keys().map(|name| format!("@{name}")).collect();
            format!("there is no preset @{name}; the presets are {}", known.join(", "))
        }),
    }
}

fn distinct(ports: &[NonZeroU16], key: &str) -> Result<Vec<u16>> {
    let ports: BTreeSet<u16> = ports.iter().map(|port| port.get()).collect();
    ensure!(ports.len() <= MAX_PORTS, "{key} has more than {MAX_PORTS} ports");
    Ok(ports.into_iter().collect())
}
