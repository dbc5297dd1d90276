//! The resource limits and timeouts of the proxy, which bound what a jail can cost the host.

use std::time::Duration;

/// The size of a copy buffer. A tunnel has two, and a plain HTTP exchange four.
pub const BUFFER_BYTES: usize = 128 * 1024;
/// The request line and headers together.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;
/// Lookups in progress, each of which occupies a thread.
pub const MAX_LOOKUPS: usize = 64;

#[derive(Clone, Copy)]
pub struct ProxyLimits {
    /// Open connections to the proxy.
    pub proxied: usize,
    /// Open connections to all forwarded ports together.
    pub forwarded: usize,
    /// For a client to say where it wants to go.
    pub request: Duration,
    /// For a connection to the proxy that moves no byte either way.
    pub idle: Duration,
    /// For a lookup that an upstream proxy will repeat. Behind one, the local resolver may never answer.
    pub advisory_lookup: Duration,
    /// For one address to accept a connection.
    pub dial: Duration,
    /// For the lookup, every dial and the upstream proxy's answer together.
    pub reach: Duration,
}

impl ProxyLimits {
    /// At two descriptors a connection, this stays under the usual limit of 1024.
    pub const DEFAULT: Self = Self {
        proxied: 256,
        forwarded: 128,
        request: Duration::from_secs(10),
        idle: Duration::from_secs(15 * 60),
        advisory_lookup: Duration::from_secs(2),
        dial: Duration::from_secs(10),
        reach: Duration::from_secs(60),
    };
}
