//! Decides whether a destination may be reached, and connects to it.
//!
//! 1. The destination must be listed, or approved by the user. Only then is its name looked up, since
//!    a lookup carries data to whoever runs the name's DNS server.
//! 2. A private address must itself be listed, unless the interceptor vouches for the name. Even then it
//!    cannot be a cloud's metadata service.
//! 3. The addresses that were checked are dialled, with no second lookup.
//!
//! An upstream proxy gets the name instead, because it filters by name and may know names that this
//! machine cannot resolve. It might pick any address, so a single unlisted private one refuses the
//! name. A name that does not resolve here passes on step 1 alone, unless it is local by its form;
//! where it leads is then up to the upstream proxy.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::address::{is_link_local_or_metadata, is_private};
use super::allowlist::Allowlist;
use super::approvals::HostApprovals;
use super::destination::{Destination, HostName};
use super::failure::{ConnectFailure, Reason, Refusal};
use super::limits::ProxyLimits;
use super::network::{Dialer, own_addresses};
use super::settings::{CommandAt, Interceptor, OnRefusal, ProxySettings};
use super::stream::Duplex;
use super::upstream::{Hop, TrafficKind, Upstream};
use crate::Attributed;

/// Endings that are reserved for names inside one machine or one network.
const LOCAL_ENDINGS: [&str; 5] = [".localhost", ".localdomain", ".local", ".internal", ".home.arpa"];

pub struct Gate {
    allowlist: Allowlist,
    upstream: Upstream,
    approvals: Option<Arc<HostApprovals>>,
    interceptor: Option<Arc<dyn Interceptor>>,
    on_refusal: OnRefusal,
    remedy: fn(&Refusal) -> String,
    command_at: CommandAt,
    network: Dialer,
    limits: ProxyLimits,
}

/// The gate as one client uses it, so that a refusal is reported as that client's.
pub struct ClientGate {
    pub gate: Arc<Gate>,
    pub client: SocketAddr,
}

impl ClientGate {
    /// A connection for one plain HTTP request.
    pub async fn plain_http(
        &self,
        destination: &Destination,
    ) -> Result<Connection<'_, Box<dyn Duplex>>, ConnectFailure> {
        let Connection { stream, via } = self.reporting(self.gate.plain_http(destination).await).await?;
        Ok(Connection { stream: self.intercepted(destination, Box::new(stream)), via })
    }

    /// A stream of bytes to the destination itself.
    pub async fn tunnel(&self, destination: &Destination) -> Result<Box<dyn Duplex>, ConnectFailure> {
        Ok(self.intercepted(destination, self.reporting(self.gate.tunnel(destination).await).await?))
    }

    fn intercepted(&self, destination: &Destination, server: Box<dyn Duplex>) -> Box<dyn Duplex> {
        let Some(interceptor) = &self.gate.interceptor else { return server };
        let (command_at, client) = (Arc::clone(&self.gate.command_at), self.client);
        interceptor.intercept(destination, server, Arc::new(move || command_at(client)))
    }

    /// Reports a refusal before answering, while the client's socket is still open and identifies its
    /// command.
    async fn reporting<T>(&self, result: Result<T, ConnectFailure>) -> Result<T, ConnectFailure> {
        if let Err(ConnectFailure::Refused { refusal, .. }) = &result {
            let (command_at, client) = (Arc::clone(&self.gate.command_at), self.client);
            let command = spawn_blocking(move || command_at(client)).await.unwrap_or_default();
            (self.gate.on_refusal)(Attributed { command, what: refusal.clone() });
        }
        result
    }
}

/// A connection to the destination, or to the upstream proxy that leads there.
pub struct Connection<'a, Stream = TcpStream> {
    pub stream: Stream,
    pub via: Option<&'a Hop>,
}

impl Gate {
    pub fn new(settings: ProxySettings, command_at: CommandAt, network: Dialer, limits: ProxyLimits) -> Self {
        let ProxySettings { allowlist, upstream, ask, interceptor, on_refusal, remedy } = settings;
        let approvals = ask.map(HostApprovals::new);
        Self { allowlist, upstream, approvals, interceptor, on_refusal, remedy, command_at, network, limits }
    }

    async fn plain_http(&self, destination: &Destination) -> Result<Connection<'_>, ConnectFailure> {
        self.admit(destination).await?;
        self.in_time(self.reach(destination, TrafficKind::PlainHttp)).await
    }

    async fn tunnel(&self, destination: &Destination) -> Result<Box<dyn Duplex>, ConnectFailure> {
        self.admit(destination).await?;
        self.in_time(async {
            match self.reach(destination, TrafficKind::Tunnel).await? {
                Connection { stream, via: Some(hop) } => hop.tunnel(stream, destination).await,
                Connection { stream, via: None } => Ok(Box::new(stream) as _),
            }
        })
        .await
    }

    async fn admit(&self, destination: &Destination) -> Result<(), ConnectFailure> {
        if self.allowlist.matching(destination).is_some() {
            return Ok(());
        }
        // No answer could allow a private address, so the user is not asked.
        if let HostName::Address(address) = destination.host {
            self.filter_private(destination, vec![address], Tolerate::NoPrivate)?;
        }
        match &self.approvals {
            Some(approvals) if approvals.is_approved(destination).await => Ok(()),
            Some(_) => Err(self.refuse(destination, Reason::Declined)),
            None => Err(self.refuse(destination, Reason::NotListed)),
        }
    }

    async fn reach(
        &self,
        destination: &Destination,
        traffic: TrafficKind,
    ) -> Result<Connection<'_>, ConnectFailure> {
        let Some(hop) = self.upstream.hop(destination, traffic) else {
            let found = self.network.addresses(&destination.host, self.limits.reach).await;
            let checked = self.filter_private(destination, found, Tolerate::SomePrivate)?;
            return self.dial(&checked, destination.port).await;
        };
        let found = self.network.addresses(&destination.host, self.limits.advisory_lookup).await;
        if found.is_empty() && is_local_by_form(&destination.host) {
            return Err(ConnectFailure::Unresolved);
        }
        let checked = self.filter_private(destination, found, Tolerate::NoPrivate)?;
        // A listed loopback address means this machine, not the upstream proxy's.
        if checked.iter().any(IpAddr::is_loopback) {
            return self.dial(&checked, destination.port).await;
        }
        self.dial_upstream(hop).await
    }

    /// Leaves out the private addresses that are not listed.
    fn filter_private(
        &self,
        destination: &Destination,
        addresses: Vec<IpAddr>,
        tolerate: Tolerate,
    ) -> Result<Vec<IpAddr>, ConnectFailure> {
        let own = own_addresses().map_err(|error| ConnectFailure::OwnAddresses(error.kind()))?;
        let is_vouched_for = self.interceptor.as_ref().is_some_and(|it| it.may_be_private(destination));
        let (allowed, forbidden): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|&address| {
            let literal = Destination { host: address.into(), port: destination.port };
            !is_private(address, &own)
                || is_vouched_for && !is_link_local_or_metadata(address)
                || self.allowlist.matching(&literal).is_some()
        });
        match forbidden.first() {
            Some(&address) if allowed.is_empty() || tolerate == Tolerate::NoPrivate => {
                Err(self.refuse(destination, Reason::Private(address)))
            }
            _ => Ok(allowed),
        }
    }

    async fn dial(&self, checked: &[IpAddr], port: u16) -> Result<Connection<'_>, ConnectFailure> {
        if checked.is_empty() {
            return Err(ConnectFailure::Unresolved);
        }
        let stream = self.network.connect(checked, port, self.limits.dial).await;
        Ok(Connection {
            stream: stream.map_err(|error| ConnectFailure::Unreachable(error.kind()))?,
            via: None,
        })
    }

    /// The user chose this address, so it may be private.
    async fn dial_upstream<'a>(&self, hop: &'a Hop) -> Result<Connection<'a>, ConnectFailure> {
        let addresses = self.network.addresses(&hop.address.host, self.limits.reach).await;
        let stream = self.network.connect(&addresses, hop.address.port, self.limits.dial).await;
        Ok(Connection {
            stream: stream.map_err(|error| ConnectFailure::UpstreamUnreachable(error.kind()))?,
            via: Some(hop),
        })
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, ConnectFailure>>,
    ) -> Result<T, ConnectFailure> {
        timeout(self.limits.reach, work)
            .await
            .unwrap_or(Err(ConnectFailure::Unreachable(io::ErrorKind::TimedOut)))
    }

    fn refuse(&self, destination: &Destination, reason: Reason) -> ConnectFailure {
        let refusal = Refusal { destination: destination.clone(), reason };
        ConnectFailure::Refused { remedy: (self.remedy)(&refusal), refusal }
    }
}

/// Whether a name may have forbidden addresses beside allowed ones.
#[derive(PartialEq)]
enum Tolerate {
    SomePrivate,
    NoPrivate,
}

fn is_local_by_form(host: &HostName) -> bool {
    let HostName::Name(name) = host else { return false };
    !name.as_str().contains('.') || LOCAL_ENDINGS.iter().any(|ending| name.as_str().ends_with(ending))
}
