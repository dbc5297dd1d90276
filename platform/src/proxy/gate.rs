//! Decides whether a destination may be reached, and connects to it.
//!
//! 1. The destination must be listed, or approved by the user. Only then is its name looked up, since
//!    a lookup carries data to whoever runs the name's DNS server.
//! 2. A private address must itself be listed, whichever name led to it.
//! 3. The addresses that were checked are dialled, with no second lookup.
//!
//! An upstream proxy gets the name instead, because it filters by name and may know names that this
//! machine cannot resolve. It might pick any address, so a single unlisted private one refuses the
//! name. A name that does not resolve here passes on step 1 alone, unless it is local by its form;
//! where it leads is then up to the upstream proxy.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::address::is_private;
use super::consent::Consent;
use super::destination::{Destination, Host};
use super::failure::{Failure, Reason, Refusal};
use super::limits::Limits;
use super::network::{Network, own_addresses};
use super::stream::Duplex;
use super::upstream::{Hop, Traffic};
use super::{Allowlist, OnRefusal, Settings, Upstream};

/// Endings that are reserved for names inside one machine or one network.
const LOCAL_ENDINGS: [&str; 5] = [".localhost", ".localdomain", ".local", ".internal", ".home.arpa"];

pub struct Gate {
    allowlist: Allowlist,
    upstream: Upstream,
    consent: Option<Arc<Consent>>,
    on_refusal: OnRefusal,
    network: Network,
    limits: Limits,
}

/// A connection to the destination, or to the upstream proxy that leads there.
pub struct Link<'a> {
    pub stream: TcpStream,
    pub via: Option<&'a Hop>,
}

impl Gate {
    pub fn new(settings: Settings, network: Network, limits: Limits) -> Self {
        let Settings { allowlist, upstream, ask, on_refusal } = settings;
        Self { allowlist, upstream, consent: ask.map(Consent::new), on_refusal, network, limits }
    }

    /// A link for one plain HTTP request.
    pub async fn link(&self, destination: &Destination) -> Result<Link<'_>, Failure> {
        self.admit(destination).await?;
        self.in_time(self.reach(destination, Traffic::PlainHttp)).await
    }

    /// A stream of bytes to the destination itself.
    pub async fn tunnel(&self, destination: &Destination) -> Result<Box<dyn Duplex>, Failure> {
        self.admit(destination).await?;
        self.in_time(async {
            match self.reach(destination, Traffic::Tunnel).await? {
                Link { stream, via: Some(hop) } => hop.tunnel(stream, destination).await,
                Link { stream, via: None } => Ok(Box::new(stream) as _),
            }
        })
        .await
    }

    async fn admit(&self, destination: &Destination) -> Result<(), Failure> {
        if self.allowlist.matching(destination).is_some() {
            return Ok(());
        }
        // No answer could allow a private address, so the user is not asked.
        if let Host::Address(address) = destination.host {
            self.screen(destination, vec![address], Tolerate::NoPrivate)?;
        }
        match &self.consent {
            Some(consent) if consent.is_given(destination).await => Ok(()),
            Some(_) => Err(self.refuse(destination, Reason::Declined)),
            None => Err(self.refuse(destination, Reason::NotListed)),
        }
    }

    async fn reach(&self, destination: &Destination, traffic: Traffic) -> Result<Link<'_>, Failure> {
        let Some(hop) = self.upstream.hop(destination, traffic) else {
            let found = self.network.addresses(&destination.host, self.limits.reach).await;
            let checked = self.screen(destination, found, Tolerate::SomePrivate)?;
            return self.dial(&checked, destination.port).await;
        };
        let found = self.network.addresses(&destination.host, self.limits.second_opinion).await;
        if found.is_empty() && is_local_by_form(&destination.host) {
            return Err(Failure::Unresolved);
        }
        let checked = self.screen(destination, found, Tolerate::NoPrivate)?;
        // The loopback that the list names is this machine's, not the upstream proxy's.
        if checked.iter().any(IpAddr::is_loopback) {
            return self.dial(&checked, destination.port).await;
        }
        self.dial_upstream(hop).await
    }

    /// Leaves out the private addresses that are not listed.
    fn screen(
        &self,
        destination: &Destination,
        addresses: Vec<IpAddr>,
        tolerate: Tolerate,
    ) -> Result<Vec<IpAddr>, Failure> {
        let own = own_addresses().map_err(|error| Failure::OwnAddresses(error.kind()))?;
        let (allowed, forbidden): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|&address| {
            let written_out = Destination { host: address.into(), port: destination.port };
            !is_private(address, &own) || self.allowlist.matching(&written_out).is_some()
        });
        match forbidden.first() {
            Some(&address) if allowed.is_empty() || tolerate == Tolerate::NoPrivate => {
                Err(self.refuse(destination, Reason::Private(address)))
            }
            _ => Ok(allowed),
        }
    }

    async fn dial(&self, checked: &[IpAddr], port: u16) -> Result<Link<'_>, Failure> {
        if checked.is_empty() {
            return Err(Failure::Unresolved);
        }
        let stream = self.network.connect(checked, port, self.limits.dial).await;
        Ok(Link { stream: stream.map_err(|error| Failure::Unreachable(error.kind()))?, via: None })
    }

    /// The user chose this address, so it may be private.
    async fn dial_upstream<'a>(&self, hop: &'a Hop) -> Result<Link<'a>, Failure> {
        let addresses = self.network.addresses(&hop.address.host, self.limits.reach).await;
        let stream = self.network.connect(&addresses, hop.address.port, self.limits.dial).await;
        Ok(Link {
            stream: stream.map_err(|error| Failure::UpstreamUnreachable(error.kind()))?,
            via: Some(hop),
        })
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        timeout(self.limits.reach, work).await.unwrap_or(Err(Failure::Unreachable(io::ErrorKind::TimedOut)))
    }

    fn refuse(&self, destination: &Destination, reason: Reason) -> Failure {
        let refusal = Refusal { destination: destination.clone(), reason };
        (self.on_refusal)(refusal.clone());
        Failure::Refused(refusal)
    }
}

/// Whether a name may have forbidden addresses beside allowed ones.
#[derive(PartialEq)]
enum Tolerate {
    SomePrivate,
    NoPrivate,
}

fn is_local_by_form(host: &Host) -> bool {
    let Host::Name(name) = host else { return false };
    !name.as_str().contains('.') || LOCAL_ENDINGS.iter().any(|ending| name.as_str().ends_with(ending))
}
