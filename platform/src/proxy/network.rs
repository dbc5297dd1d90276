//! The host's network: lookups, interfaces and outgoing connections. It holds no policy.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use nix::ifaddrs::getifaddrs;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::destination::HostName;
use super::limits::MAX_LOOKUPS;

/// How long the resolver's preferred address family has to itself (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub trait Resolve: Send + Sync {
    /// The addresses of `name`, best first. It may block.
    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>>;
}

struct SystemResolver;

impl Resolve for SystemResolver {
    fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
    }
}

type Dialling = Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send>>;
pub(super) type Dial = Arc<dyn Fn(SocketAddr) -> Dialling + Send + Sync>;

pub(super) struct Dialer {
    resolver: Arc<dyn Resolve>,
    dial: Dial,
    lookups: Arc<Semaphore>,
}

impl Dialer {
    pub fn new(resolver: Arc<dyn Resolve>, dial: Dial) -> Self {
        Self { resolver, dial, lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)) }
    }

    pub fn real() -> Self {
        Self::new(Arc::new(SystemResolver), Arc::new(|address| Box::pin(TcpStream::connect(address))))
    }

    /// Empty if the lookup fails, or takes longer than `time_limit`.
    pub async fn addresses(&self, host: &HostName, time_limit: Duration) -> Vec<IpAddr> {
        let name = match host {
            HostName::Address(address) => return vec![*address],
            HostName::Name(name) => name.clone(),
        };
        // The timeout starts once there is a permit, so a flood of lookups cannot make a name seem
        // unresolvable.
        let permit = self.lookups.clone().acquire_owned().await;
        let resolver = self.resolver.clone();
        let lookup = spawn_blocking(move || {
            let _permit = permit;
            resolver.resolve(name.as_str())
        });
        match timeout(time_limit, lookup).await {
            Ok(Ok(Ok(addresses))) => addresses.iter().map(IpAddr::to_canonical).collect(),
            _ => Vec::new(),
        }
    }

    /// Tries IPv4 and IPv6 side by side, since a broken family drops packets in silence.
    pub async fn connect(
        &self,
        addresses: &[IpAddr],
        port: u16,
        time_limit: Duration,
    ) -> io::Result<TcpStream> {
        let (preferred, others): (Vec<_>, Vec<_>) = addresses
            .iter()
            .map(|&address| SocketAddr::new(address, port))
            .partition(|address| Some(address.is_ipv4()) == addresses.first().map(IpAddr::is_ipv4));
        let mut families = JoinSet::new();
        families.spawn(dial_in_turn(self.dial.clone(), preferred, time_limit));
        if !others.is_empty() {
            let dialling = dial_in_turn(self.dial.clone(), others, time_limit);
            families.spawn(async {
                sleep(HEAD_START).await;
                dialling.await
            });
        }
        let mut first_error = None;
        while let Some(outcome) = families.join_next().await {
            match outcome? {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(no_address))
    }
}

async fn dial_in_turn(dial: Dial, addresses: Vec<SocketAddr>, time_limit: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(no_address());
    for address in addresses {
        outcome = timeout(time_limit, dial(address)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

fn no_address() -> io::Error {
    io::ErrorKind::HostUnreachable.into()
}

/// Read afresh each time, because a laptop changes networks in the middle of a session.
pub(super) fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let addresses = getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    Ok(addresses.collect())
}
