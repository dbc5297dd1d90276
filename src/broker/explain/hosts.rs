//! Rulings on connections. They look up no name, and dial nothing.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};

use autohand_sandbox::Network;
use autohand_sandbox::proxy::{Destination, Reason, Refusal};

use super::mentions::Mentions;
use super::{Attempt, Explainer, Grant, Ruling};
use crate::broker::network::Loopback;
use crate::broker::settings::ListedDomain;
use crate::broker::settings::keys::{DOMAINS_KEY, HOST_PORTS_KEY, PUBLISH_PORTS_KEY, SHARED_LOOPBACK_KEY};

const SSH: u16 = 22;

impl Explainer {
    pub fn refusal(&self, refusal: &Refusal) -> Ruling {
        let ruling =
            Ruling::denied(Attempt::Connect(refusal.destination.clone()), refusal.reason, DOMAINS_KEY);
        let caveat = refusal
            .grant()
            .is_localhost()
            .then_some("that is the host's; the jail's own servers are at `localhost`");
        Ruling { caveat, ..ruling.with(self.domain_grant(refusal.grant())) }
    }

    pub(super) fn rule_on_mentioned_hosts(&self, mentions: &Mentions<'_>) -> Vec<Ruling> {
        let is_offline = self.context.network.mode == Network::Off;
        // If nothing on the host listens on the port, the command meant a server in the jail.
        let host_has = |port| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
        };
        let may_be_the_cause =
            |it: &&Destination| if it.is_localhost() { host_has(it.port()) } else { is_offline };
        let named =
            mentions.destinations.iter().filter(may_be_the_cause).map(|it| self.rule_on_connect(it.clone()));
        let unnamed = mentions.download.filter(|_| is_offline && mentions.destinations.is_empty());
        named.chain(unnamed.map(|download| self.rule_on_download(download.preset.clone()))).collect()
    }

    pub(super) fn rule_on_download(&self, preset: Option<String>) -> Ruling {
        let grant = preset.map_or(Grant::SomeDomain, Grant::Preset);
        Ruling::denied(Attempt::Download, "the network is off", self.mode_source()).with(grant)
    }

    pub(super) fn rule_on_connect(&self, destination: Destination) -> Ruling {
        let network = &self.context.network;
        if let Some(route) =
            network.routes.limit_of(&destination).filter(|_| network.mode == Network::Allowlist)
        {
            let rule = route.preset().map_or("only for the requests that its routes allow".into(), |it| {
                format!("it is in @{it}, for downloads only")
            });
            return Ruling::allowed(Attempt::Connect(destination), rule, &route.source);
        }
        let listed = network.domains.iter().find(|it| it.domain.matches(&destination));
        let is_proxied = self.context.network.mode == Network::Allowlist
            && (!destination.is_localhost() || listed.is_some() && destination.address().is_some());
        if !is_proxied {
            return self.rule_on_direct_connect(destination);
        }
        match listed {
            Some(ListedDomain { domain, source, .. }) => {
                let proviso =
                    destination.address().map_or(", unless it resolves to a private address", |_| "");
                Ruling::allowed(
                    Attempt::Connect(destination),
                    format!("it matches {domain}{proviso}"),
                    source,
                )
            }
            None => self.refusal(&Refusal { destination, reason: Reason::NotListed }),
        }
    }

    pub(super) fn rule_on_direct_connect(&self, destination: Destination) -> Ruling {
        let (attempt, port, source) =
            (Attempt::Connect(destination.clone()), destination.port(), self.mode_source());
        let is_listed = self.context.network.hosts().any(|domain| domain.matches(&destination));
        let (rule, grant) = match self.context.network.mode {
            Network::On => return Ruling::allowed(attempt, "the network is on", source),
            _ if destination.is_localhost() && self.context.network.host_ports.contains(&port) => {
                return Ruling::allowed(attempt, "the host's port is granted", HOST_PORTS_KEY);
            }
            _ if destination.is_localhost() && self.context.network.loopback == Loopback::Shared => {
                return Ruling::allowed(attempt, "every port of this machine is open", SHARED_LOOPBACK_KEY);
            }
            _ if destination.is_localhost() && self.context.network.loopback == Loopback::Closed => {
                if self.context.network.published_ports.contains(&port) {
                    return Ruling::allowed(attempt, "the port is published", PUBLISH_PORTS_KEY);
                }
                let rule =
                    "the jail's own servers need sandbox.network.publishPorts, and the host's are closed";
                (rule, Grant::HostPort(port))
            }
            _ if destination.is_localhost() => {
                ("the jail reaches its own servers there, and not the host's", Grant::HostPort(port))
            }
            Network::Off if is_listed => ("it is listed, but the network is off", Grant::Allowlist),
            Network::Off if port == SSH => ("the network is off", Grant::OpenNetwork),
            Network::Off => ("the network is off", self.domain_grant(destination)),
            Network::Allowlist => ("it did not go through the proxy in $https_proxy", Grant::OpenNetwork),
        };
        Ruling::denied(attempt, rule, source).with(grant)
    }

    pub(super) fn rule_on_server(&self, port: u16) -> Ruling {
        Ruling::denied(Attempt::Serve(port), "the jail has a loopback of its own", self.mode_source())
            .with(Grant::PublishPort(port))
    }

    fn domain_grant(&self, destination: Destination) -> Grant {
        let mut presets = self.context.network.presets.iter();
        let preset =
            presets.find(|(_, preset)| preset.domains.iter().any(|domain| domain.matches(&destination)));
        Grant::Domain(destination, preset.map(|(name, _)| name.clone()))
    }

    fn mode_source(&self) -> String {
        format!("network mode {}", self.context.network.mode)
    }
}
