//! Hosts and ports in one spelling, so that what is checked is what is dialled.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::str::FromStr;

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// What is wrong with a destination, or with an entry of the allowlist.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the host is missing")]
    NoHost,
    #[error("a host is expected, without a scheme, a user or a path")]
    Url,
    #[error("a host cannot contain {0:?}")]
    Character(char),
    #[error("the host is neither a valid name nor an IP address")]
    Host,
    #[error("the port must be a number from 1 to 65535")]
    Port,
    #[error("`*` can only stand before a name, as in `*.example.com`")]
    Wildcard,
    #[error("the wildcard covers everyone's domains; name one, as in `*.example.com`")]
    TooWide,
    #[error("the address must be written out, as {0}")]
    Spelling(IpAddr),
}

/// A DNS name in lower-case ASCII, without a trailing dot. No resolver reads it as an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Name(String);

impl Name {
    fn from_ascii(text: &str) -> Result<Self, Malformed> {
        let text = text.strip_suffix('.').unwrap_or(text);
        if let Some(odd) = text.chars().find(|&c| !is_name_character(c)) {
            return Err(Malformed::Character(odd));
        }
        let labels_fit = text.split('.').all(|label| (1..=MAX_LABEL_BYTES).contains(&label.len()));
        // A refusal suggests the name as an argument, where a leading dash would read as a flag.
        if !labels_fit || text.len() > MAX_NAME_BYTES || text.starts_with('-') {
            return Err(Malformed::Host);
        }
        Ok(Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_below(&self, parent: &Self) -> bool {
        self.0.strip_suffix(&parent.0).is_some_and(|rest| rest.ends_with('.'))
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum HostName {
    Name(Name),
    Address(IpAddr),
}

impl From<IpAddr> for HostName {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl FromStr for HostName {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        if text.is_empty() {
            return Err(Malformed::NoHost);
        }
        let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = unbracketed.parse::<Ipv6Addr>() {
            return Ok(IpAddr::V6(address).into());
        }
        if let Some(odd) = text.chars().find(|&c| c.is_ascii() && !is_name_character(c)) {
            return Err(Malformed::Character(odd));
        }
        // The URL standard folds case, applies IDNA, and knows `0x7f.1` and `2130706433` for addresses.
        match url::Host::parse(text).map_err(|_| Malformed::Host)? {
            url::Host::Domain(name) => Name::from_ascii(&name).map(Self::Name),
            url::Host::Ipv4(address) => Ok(IpAddr::V4(address).into()),
            url::Host::Ipv6(address) => Ok(IpAddr::V6(address).into()),
        }
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name.as_str()),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// Splits `HOST[:PORT]`. An IPv6 address needs brackets only to take a port.
pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>), Malformed> {
    if text.contains(['/', '@']) {
        return Err(Malformed::Url);
    }
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            let number = port.parse::<NonZeroU16>().ok().filter(|_| !port.starts_with('+'));
            Ok((host, Some(number.ok_or(Malformed::Port)?.get())))
        }
        _ => Ok((text, None)),
    }
}

/// Where a client wants to go. It displays as `HOST:PORT` in plain ASCII, which is safe to show, and
/// is also the narrowest entry that allows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub(super) host: HostName,
    pub(super) port: u16,
}

impl Destination {
    /// The host, if it is written as an address.
    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            HostName::Address(address) => Some(address),
            HostName::Name(_) => None,
        }
    }

    /// Without brackets, as a certificate has it.
    pub fn host(&self) -> String {
        self.address().map_or_else(|| self.host.to_string(), |address| address.to_string())
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether it is `localhost`, or one of that name's two addresses.
    pub fn is_localhost(&self) -> bool {
        match &self.host {
            HostName::Name(name) => name.as_str() == "localhost",
            HostName::Address(address) => *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST,
        }
    }

    pub fn parse(text: &str, default_port: u16) -> Result<Self, Malformed> {
        let (host, port) = split_port(text)?;
        Ok(Self { host: host.parse()?, port: port.unwrap_or(default_port) })
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().into(), port: address.port() }
    }
}

impl FromStr for Destination {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        Self::parse(text, 443)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
