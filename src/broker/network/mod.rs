//! What a jail can reach: the mode, the allowed domains and the granted ports.

mod host_reports;
mod proxy_log;
mod url;

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;

use anyhow::{Result, bail, ensure};
use autohand_sandbox::proxy::{Ask, Domain};
use autohand_sandbox::{Backend, Network};

pub use self::host_reports::HostReports;
pub use self::proxy_log::ProxyLog;
pub use self::url::destination_of;
use super::JailSpec;
use super::environment::Variables;
use super::host_git::AskAboutGit;
use super::profiles::RegistryMirror;
use super::routes::{PLACEHOLDER, Routes};
use super::settings::keys::{HOST_PORTS_KEY, PUBLISH_PORTS_KEY, SHARED_LOOPBACK_KEY};
use super::settings::{GitSettings, ListedDomain, Presets};

/// Each takes two listeners.
const MAX_PORTS: usize = 100;

/// Who is asked about what no grant covers. The default is nobody.
#[derive(Clone, Default)]
pub struct Askers {
    pub hosts: Option<Ask>,
    pub git: Option<AskAboutGit>,
}

#[derive(Clone)]
pub struct NetworkAccess {
    pub mode: Network,
    /// With the presets spelled out. They apply only in the allowlist mode.
    pub domains: Vec<ListedDomain>,
    pub routes: Routes,
    pub git: GitSettings,
    pub host_ports: Vec<u16>,
    pub published_ports: Vec<u16>,
    pub presets: Presets,
    pub mirrors: Vec<RegistryMirror>,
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
    pub fn resolve(spec: &JailSpec, mut presets: Presets, mut mirrors: Vec<RegistryMirror>) -> Result<Self> {
        presets.extend(spec.managed().into_iter().flat_map(|policy| policy.presets.clone()));
        mirrors.retain(|mirror| spec.is_permitted(|policy| policy.allows_host(&mirror.host, true)));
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
            routes: Routes::of(network, &presets, &mirrors),
            git: network.git.clone(),
            host_ports,
            published_ports,
            presets,
            mirrors,
            loopback,
        })
    }

    /// All that the proxy lets through, in whole or in part.
    pub fn hosts(&self) -> impl Iterator<Item = &Domain> {
        self.domains.iter().map(|it| &it.domain).chain(self.routes.named().map(|route| &route.host))
    }

    /// What stands for each credential that the host adds. `by_host` has the names that the profiles ask for.
    pub fn placeholders(&self, by_host: &[(String, String)]) -> Variables {
        let mut names = Vec::new();
        for route in self.routes.named().filter(|_| self.mode == Network::Allowlist) {
            let Some(credential) = &route.credential else { continue };
            let is_routed = |host: &str| host.parse().is_ok_and(|host| route.host.matches(&host));
            let mirrors = self.mirrors.iter().filter(|mirror| route.host.matches(&mirror.host));
            names.extend(by_host.iter().filter(|(host, _)| is_routed(host)).map(|(_, name)| &**name));
            names.extend(
                mirrors.filter_map(|mirror| mirror.placeholder.as_deref()).chain(credential.variable()),
            );
        }
        names.into_iter().map(|name| (name.into(), PLACEHOLDER.into())).collect()
    }

    /// The variables that most programs find a proxy by.
    pub fn proxy_variables(&self, port: u16) -> Variables {
        // Loopback is the jail's own, unless the list names the host's.
        let is_listed = |ip: &IpAddr| self.hosts().any(|domain| domain.address() == Some(*ip));
        let loopbacks = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let own = loopbacks.iter().filter(|ip| !is_listed(ip)).map(|ip| format!(",{ip}"));
        let is_routed = self.routes.named().any(|route| route.host.to_string().starts_with("localhost:"));
        let names = if is_routed { "" } else { "localhost,.localhost," };
        let direct = format!("{names}0.0.0.0{}", own.collect::<String>());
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
        let domains = self.domains.iter().map(|it| it.domain.to_string());
        let domains = domains
            .chain(self.routes.named().map(ToString::to_string))
            .filter(|_| self.mode == Network::Allowlist);
        let ports = self.host_ports.iter().filter(|_| self.mode != Network::On);
        let open = domains
            .chain(ports.map(|port| format!("the host's port {port}")))
            .chain(match self.loopback {
                _ if self.mode == Network::On => None,
                Loopback::Own => None,
                Loopback::Closed => Some(format!(
                    "a server can listen only with {PUBLISH_PORTS_KEY} or {SHARED_LOOPBACK_KEY}"
                )),
                Loopback::Shared => Some("every port of the host's".into()),
            })
            .chain(
                (self.git != GitSettings::default())
                    .then(|| format!("git may {} through the host", self.git)),
            );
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
