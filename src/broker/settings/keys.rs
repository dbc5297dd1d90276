//! The settings' names, as errors and denials give them.

pub const ALLOW_READ_KEY: &str = "sandbox.filesystem.allowRead";
pub const ALLOW_WRITE_KEY: &str = "sandbox.filesystem.allowWrite";
pub const DEVICES_KEY: &str = "sandbox.devices";
pub const DOMAINS_KEY: &str = "sandbox.network.allowedDomains";
pub const HOST_PORTS_KEY: &str = "sandbox.network.hostPorts";
pub const PUBLISH_PORTS_KEY: &str = "sandbox.network.publishPorts";
pub const SHARED_LOOPBACK_KEY: &str = "sandbox.network.sharedLoopback";
pub const SOCKETS_KEY: &str = "sandbox.network.unixSockets";
pub const ROUTES_KEY: &str = "sandbox.network.routes";
pub const FETCH_KEY: &str = "sandbox.git.fetch";
pub const PUSH_KEY: &str = "sandbox.git.push";
