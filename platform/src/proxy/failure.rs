//! Why a client did not get through, in words that the jail may read.

use std::net::IpAddr;
use std::{fmt, io};

use super::destination::Destination;

/// A connection that the policy forbade.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub destination: Destination,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NotListed,
    /// The user was asked, and said no.
    Declined,
    /// The destination is this private address or resolves to it, and the address itself is not listed.
    Private(IpAddr),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotListed => write!(f, "it is not among the allowed domains"),
            Self::Declined => write!(f, "the user declined it"),
            Self::Private(address) => write!(f, "{address} is a private or local address"),
        }
    }
}

impl Refusal {
    /// The narrowest entry that lifts this refusal.
    pub fn grant(&self) -> Destination {
        match self.reason {
            Reason::NotListed | Reason::Declined => self.destination.clone(),
            Reason::Private(address) => Destination { host: address.into(), port: self.destination.port },
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "The sandbox blocked a connection to {}: {}.", self.destination, self.reason)
    }
}

/// Errors are kept as kinds, because their text could name the upstream proxy.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectFailure {
    #[error("{refusal}{remedy}")]
    Refused { refusal: Refusal, remedy: String },
    #[error("The sandbox's proxy cannot resolve the name.")]
    Unresolved,
    #[error(
        "The sandbox's proxy cannot list this machine's addresses, which it must keep out of reach: {0}."
    )]
    OwnAddresses(io::ErrorKind),
    #[error("The sandbox's proxy cannot connect to the server: {0}.")]
    Unreachable(io::ErrorKind),
    #[error("The sandbox's proxy cannot connect to the upstream proxy: {0}.")]
    UpstreamUnreachable(io::ErrorKind),
    #[error("The upstream proxy refused the request with status {0}.")]
    UpstreamRefused(hyper::StatusCode),
    #[error("The sandbox's proxy got no valid HTTP response.")]
    BadResponse,
}

impl From<hyper::Error> for ConnectFailure {
    fn from(_: hyper::Error) -> Self {
        Self::BadResponse
    }
}
