//! What the host gives the proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use super::allowlist::Allowlist;
use super::approvals::Ask;
use super::failure::Refusal;
use super::upstream::Upstream;
use crate::Attributed;

/// Called before the client is told of a refusal. It runs on the proxy's thread, so it must not block.
pub type OnRefusal = Arc<dyn Fn(Attributed<Refusal>) + Send + Sync>;

/// Finds the command that has the socket with this address. It may block.
pub type CommandAt = Arc<dyn Fn(SocketAddr) -> Option<u32> + Send + Sync>;

/// The default refuses everything.
#[derive(Clone)]
pub struct ProxySettings {
    pub allowlist: Allowlist,
    pub upstream: Upstream,
    /// With `None`, a destination that is not listed is refused.
    pub ask: Option<Ask>,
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
            on_refusal: Arc::new(drop),
            remedy: |_| String::new(),
        }
    }
}
