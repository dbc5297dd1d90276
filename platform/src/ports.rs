//! The ports that cross a jail's loopback: the proxy, the host's ports and the published ones.
//!
//! A jail with a network namespace has a loopback of its own, so the host relays between the two.
//! Any other jail shares the host's, where its backend admits [`Policy::host_ports`] directly.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::channel::Channel;
use crate::protocol::{ExecutorReply, ExecutorRequest};
use crate::proxy::{Proxy, ProxySettings};
use crate::{Network, Policy, os};

/// Many machines have no IPv6 loopback.
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The port and settings of the allowlist's proxy, which outlast any one jail. The port is bound from the
/// start, so that commands can be told of it, and belongs in [`Policy::host_ports`].
pub struct ProxyPort {
    listener: TcpListener,
    /// Granting the port also opens it on `::1`, so no other program may listen there.
    _ipv6: Option<TcpListener>,
    port: u16,
    settings: ProxySettings,
}

impl ProxyPort {
    /// It refuses everything until it is [configured](Self::configure).
    pub fn reserve() -> io::Result<Self> {
        loop {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let port = listener.local_addr()?.port();
            let twin = TcpListener::bind((Ipv6Addr::LOCALHOST, port));
            if !twin.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse) {
                return Ok(Self { listener, _ipv6: twin.ok(), port, settings: ProxySettings::default() });
            }
        }
    }

    pub fn configure(&mut self, settings: ProxySettings) {
        self.settings = settings;
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

/// Dropping it closes every forwarded port and the proxy.
pub struct PortForwards {
    _proxy: Option<Proxy>,
    /// The ports that could not be published, and why.
    pub unpublished: Vec<(u16, io::Error)>,
}

impl PortForwards {
    pub(crate) fn open(
        policy: &Policy,
        proxy_port: Option<&ProxyPort>,
        executor: &Arc<Channel>,
        has_own_loopback: bool,
    ) -> io::Result<Self> {
        let has_ports = !policy.host_ports.is_empty() || !policy.published_ports.is_empty();
        let namespace =
            Some(executor).filter(|_| has_own_loopback && has_ports && policy.network != Network::On);
        if proxy_port.is_none() && namespace.is_none() {
            return Ok(Self { _proxy: None, unpublished: Vec::new() });
        }
        let (settings, executor) =
            (proxy_port.map(|proxy_port| proxy_port.settings.clone()), Arc::clone(executor));
        let command_at = move |client: SocketAddr| match executor
            .call(&ExecutorRequest::CommandAtPort(client.port()), &[])
        {
            Ok((ExecutorReply::Command(command), _)) => command,
            _ => None,
        };
        let proxy = Proxy::start(settings.unwrap_or_default(), Arc::new(command_at))?;
        let mut unpublished = Vec::new();
        if let Some(channel) = namespace {
            for &port in &policy.host_ports {
                let listen = |address| {
                    ask_for_socket(channel, &ExecutorRequest::Listen(address)).map(TcpListener::from)
                };
                for listener in listeners(port, listen)? {
                    match proxy_port {
                        Some(proxy_port) if proxy_port.port == port => proxy.serve(listener)?,
                        _ => proxy.forward(listener, Arc::new(move || dial(port, TcpStream::connect)))?,
                    }
                }
            }
            for &port in &policy.published_ports {
                unpublished.extend(publish(port, &proxy, channel).err().map(|error| (port, error)));
            }
        } else if let Some(proxy_port) = proxy_port {
            // Other accounts share this loopback, and must not borrow the user's upstream proxy.
            proxy.serve_only(
                proxy_port.listener.try_clone()?,
                os::own_clients(proxy_port.listener.local_addr()?)?,
            )?;
        }
        Ok(Self { _proxy: Some(proxy), unpublished })
    }
}

fn publish(port: u16, proxy: &Proxy, channel: &Arc<Channel>) -> io::Result<()> {
    for listener in listeners(port, TcpListener::bind)? {
        let channel = Arc::clone(channel);
        let connect_inside = move |address| {
            let socket = ask_for_socket(&channel, &ExecutorRequest::SocketFor(address))?;
            rustix::net::connect(&socket, &address)?;
            Ok(socket.into())
        };
        proxy.forward(listener, Arc::new(move || dial(port, &connect_inside)))?;
    }
    Ok(())
}

fn listeners(
    port: u16,
    listen: impl Fn(SocketAddr) -> io::Result<TcpListener>,
) -> io::Result<impl Iterator<Item = TcpListener>> {
    let [first, second] = LOOPBACKS.map(|ip| listen(SocketAddr::new(ip, port)));
    Ok([first?].into_iter().chain(second.ok()))
}

/// A server on `localhost` may have taken either address.
fn dial(port: u16, connect: impl Fn(SocketAddr) -> io::Result<TcpStream>) -> io::Result<TcpStream> {
    let [first, second] = LOOPBACKS.map(|ip| SocketAddr::new(ip, port));
    connect(first).or_else(|_| connect(second))
}

fn ask_for_socket(channel: &Channel, request: &ExecutorRequest) -> io::Result<OwnedFd> {
    match channel.call(request, &[]).map_err(io::Error::other)? {
        (ExecutorReply::Failed(reason), _) => Err(io::Error::other(reason)),
        (_, mut fds) => fds.pop().ok_or_else(|| io::Error::other("the executor sent no socket")),
    }
}
