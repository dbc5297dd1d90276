//! The entries of an allowlist, and what they match. Nothing here touches the network.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use super::destination::{Destination, HostName, Malformed, Name, split_port};

/// Labels under which countries register everyone's domains, as in `co.uk` and `com.au`. This catches a
/// mistake; it is not the public suffix list.
const COUNTRY_REGISTRIES: [&str; 9] = ["ac", "co", "com", "edu", "gov", "ne", "net", "or", "org"];

/// One entry: a name, `*.name` or an IP address. Without a port, it covers every port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Exactly(HostName),
    /// Subdomains at any depth, but not the name itself.
    Below(Name),
}

impl Domain {
    /// The host, if it is written as an address.
    pub fn address(&self) -> Option<IpAddr> {
        match self.hosts {
            Hosts::Exactly(HostName::Address(address)) => Some(address),
            _ => None,
        }
    }

    /// The entry that allows exactly what both allow.
    pub fn within(&self, other: &Self) -> Option<Self> {
        let covers = |wide: &Hosts, narrow: &Hosts| match (wide, narrow) {
            (Hosts::Below(parent), Hosts::Below(name) | Hosts::Exactly(HostName::Name(name))) => {
                wide == narrow || name.is_below(parent)
            }
            _ => wide == narrow,
        };
        let pairs = [(&self.hosts, &other.hosts), (&other.hosts, &self.hosts)];
        let (_, hosts) = pairs.into_iter().find(|(wide, narrow)| covers(wide, narrow))?;
        let ports_agree = self.port.zip(other.port).is_none_or(|(ours, theirs)| ours == theirs);
        ports_agree.then(|| Self { hosts: hosts.clone(), port: self.port.or(other.port) })
    }

    pub fn matches(&self, destination: &Destination) -> bool {
        let host_matches = match (&self.hosts, &destination.host) {
            (Hosts::Exactly(listed), host) => listed == host,
            (Hosts::Below(parent), HostName::Name(name)) => name.is_below(parent),
            (Hosts::Below(_), HostName::Address(_)) => false,
        };
        host_matches && self.port.is_none_or(|port| port == destination.port)
    }
}

impl From<Destination> for Domain {
    fn from(Destination { host, port }: Destination) -> Self {
        Self { hosts: Hosts::Exactly(host), port: Some(port) }
    }
}

impl FromStr for Domain {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let (hosts, port) = split_port(text)?;
        Ok(Self { hosts: hosts.parse()?, port })
    }
}

impl FromStr for Hosts {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let parent = text.strip_prefix("*.");
        let host = parent.unwrap_or(text);
        if text == "*" {
            return Err(Malformed::TooWide);
        }
        if host.contains('*') {
            return Err(Malformed::Wildcard);
        }
        match (parent, host.parse()?) {
            (Some(_), HostName::Address(_)) => Err(Malformed::Wildcard),
            (Some(_), HostName::Name(name)) if is_registry(&name) => Err(Malformed::TooWide),
            (Some(_), HostName::Name(name)) => Ok(Self::Below(name)),
            // Few who write `010.0.0.1` mean 8.0.0.1.
            (None, HostName::Address(address))
                if host.trim_matches(['[', ']']).parse::<IpAddr>().is_err() =>
            {
                Err(Malformed::Spelling(address))
            }
            (None, host) => Ok(Self::Exactly(host)),
        }
    }
}

fn is_registry(name: &Name) -> bool {
    name.as_str()
        .split_once('.')
        .is_none_or(|(label, top)| top.len() == 2 && COUNTRY_REGISTRIES.contains(&label))
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.hosts {
            Hosts::Exactly(host) => write!(f, "{host}")?,
            Hosts::Below(parent) => write!(f, "*.{}", parent.as_str())?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allowlist(Vec<Domain>);

impl Allowlist {
    /// The first entry that covers `destination`. A covered name is still refused if it resolves to a
    /// private address that is not listed.
    pub fn matching(&self, destination: &Destination) -> Option<&Domain> {
        self.0.iter().find(|domain| domain.matches(destination))
    }
}

impl FromIterator<Domain> for Allowlist {
    fn from_iter<I: IntoIterator<Item = Domain>>(domains: I) -> Self {
        Self(domains.into_iter().collect())
    }
}
