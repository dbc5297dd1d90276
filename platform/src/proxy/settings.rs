//! What the host gives the proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use super::allowlist::Allowlist;
use super::approvals::Ask;
use super::destination::Destination;
use super::failure::Refusal;
use super::stream::Duplex;
use super::upstream::Upstream;
use crate::Attributed;

/// Called before the client is told of a refusal. It runs on the proxy's thread, so it must not block.
pub type OnRefusal = Arc<dyn Fn(Attributed<Refusal>) + Send + Sync>;

/// Finds the command that has the socket with this address. It may block.
pub type CommandAt = Arc<dyn Fn(SocketAddr) -> Option<u32> + Send + Sync>;

/// Finds the command behind one connection. It may block.
pub type FindCommand = Arc<dyn Fn() -> Option<u32> + Send + Sync>;

/// Stands between the jail and each server that the gate has dialled.
pub trait Interceptor: Send + Sync {
    /// Whether the user has named this very host, so that it may have an address in a private network.
    fn may_be_private(&self, destination: &Destination) -> bool;

    /// Returns what the client is joined to. It is called on the proxy's runtime.
    fn intercept(
        &self,
        destination: &Destination,
        server: Box<dyn Duplex>,
        command: FindCommand,
    ) -> Box<dyn Duplex>;
}

/// The default refuses everything.
#[derive(Clone)]
pub struct ProxySettings {
    pub allowlist: Allowlist,
    pub upstream: Upstream,
    /// With `None`, a destination that is not listed is refused.
    pub ask: Option<Ask>,
    pub interceptor: Option<Arc<dyn Interceptor>>,
    pub on_refusal: OnRefusal,
    /// What the client reads after the refusal.
    pub remedy: fn(&Refusal) -> String,
}

impl Default for ProxySettings {
    fn default() -> Self {
        Self {
            allowlist: Allowlist::default(),
            upstream: Upstream::default(),
            ask: None,
            interceptor: None,
            on_refusal: Arc::new(drop),
            remedy: |_| String::new(),
        }
    }
}
