//! The way out of a jail whose network is an allowlist.
//!
//! The kernel blocks the jail's direct traffic. This proxy runs in the host process and speaks plain
//! HTTP, CONNECT and SOCKS5 on one port. All three go through `gate`, which alone decides and dials.
//!
//! It judges where a connection goes, not what it carries: TLS is not opened here, so a server that hosts
//! many sites can be asked for any of them. An [`Interceptor`] can look further.

mod address;
mod allowlist;
mod approvals;
mod destination;
mod failure;
mod gate;
mod http;
mod limits;
mod network;
mod settings;
mod socks;
mod stream;
#[cfg(test)]
mod tests;
mod upstream;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Handle};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

pub use self::allowlist::{Allowlist, Domain};
pub use self::approvals::{Ask, Asker, HostAnswer};
pub use self::destination::{Destination, Malformed};
pub use self::failure::{Reason, Refusal};
use self::gate::{ClientGate, Gate};
pub use self::http::strip_hop_by_hop;
use self::limits::ProxyLimits;
use self::network::Dialer;
pub use self::settings::{CommandAt, FindCommand, Interceptor, OnRefusal, ProxySettings};
pub use self::stream::Duplex;
use self::stream::{Watched, relay};
pub use self::upstream::{BadUpstream, Upstream};

/// Gives a shortage of descriptors time to pass.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Opens the far end of a forwarded port. It may block.
pub type DialPort = Arc<dyn Fn() -> io::Result<std::net::TcpStream> + Send + Sync>;

/// Dropping it closes every listener and connection.
pub struct Proxy {
    gate: Arc<Gate>,
    limits: ProxyLimits,
    proxied: Arc<Semaphore>,
    forwarded: Arc<Semaphore>,
    runtime: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Proxy {
    pub fn start(settings: ProxySettings, command_at: CommandAt) -> io::Result<Self> {
        Self::start_on(Dialer::real(), ProxyLimits::DEFAULT, settings, command_at)
    }

    fn start_on(
        network: Dialer,
        limits: ProxyLimits,
        settings: ProxySettings,
        command_at: CommandAt,
    ) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("proxy".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            // An open question or a slow lookup cannot be interrupted, and is not worth waiting for.
            runtime.shutdown_background();
        })?;
        Ok(Self {
            gate: Arc::new(Gate::new(settings, command_at, network, limits)),
            limits,
            proxied: Arc::new(Semaphore::new(limits.proxied)),
            forwarded: Arc::new(Semaphore::new(limits.forwarded)),
            runtime: handle,
            running: Some((stop, thread)),
        })
    }

    /// Serves as a proxy to whoever connects to `listener`, alongside any earlier listeners.
    pub fn serve(&self, listener: std::net::TcpListener) -> io::Result<()> {
        self.serve_only(listener, |_| true)
    }

    /// As [`Self::serve`], but hangs up on a client whose address `is_accepted` refuses.
    pub(crate) fn serve_only(
        &self,
        listener: std::net::TcpListener,
        is_accepted: impl Fn(SocketAddr) -> bool + Send + 'static,
    ) -> io::Result<()> {
        let (gate, limits) = (self.gate.clone(), self.limits);
        self.accept(listener, self.proxied.clone(), move |client| {
            let address = client.peer_addr().ok().filter(|address| is_accepted(*address))?;
            Some(serve_client(client, ClientGate { gate: gate.clone(), client: address }, limits))
        })
    }

    /// Joins each connection to `listener` with one from `dial`. The allowlist plays no part.
    pub fn forward(&self, listener: std::net::TcpListener, dial: DialPort) -> io::Result<()> {
        self.accept(listener, self.forwarded.clone(), move |client| {
            Some(forward_client(client, dial.clone()))
        })
    }

    fn accept<F: Future<Output = io::Result<()>> + Send + 'static>(
        &self,
        listener: std::net::TcpListener,
        permits: Arc<Semaphore>,
        handle: impl Fn(TcpStream) -> Option<F> + Send + 'static,
    ) -> io::Result<()> {
        let _context = self.runtime.enter();
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        tokio::spawn(async move {
            loop {
                let Ok((client, _)) = listener.accept().await else {
                    sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    continue;
                };
                let Some(connection) = handle(client) else { continue };
                // While no permit is free, further clients wait in the kernel's backlog.
                let permit = permits.clone().acquire_owned().await;
                tokio::spawn(async move {
                    // A broken connection concerns its client alone, who sees it close.
                    let _ = connection.await;
                    drop(permit);
                });
            }
        });
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn serve_client(client: TcpStream, gate: ClientGate, limits: ProxyLimits) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut first = [0];
    timeout(limits.request, client.peek(&mut first)).await??;
    let (client, activity) = Watched::new(client);
    let serving = async {
        match first {
            [socks::VERSION] => socks::serve(client, &gate, limits).await,
            _ => http::serve(client, &gate, limits).await,
        }
    };
    tokio::select! {
        result = serving => result,
        () = activity.idle_for(limits.idle) => Err(io::ErrorKind::TimedOut.into()),
    }
}

/// Has no idle timeout, since a pooled database connection can be idle for hours.
async fn forward_client(client: TcpStream, dial: DialPort) -> io::Result<()> {
    let server = spawn_blocking(move || dial()).await??;
    server.set_nonblocking(true)?;
    server.set_nodelay(true)?;
    client.set_nodelay(true)?;
    relay(client, TcpStream::from_std(server)?).await
}
