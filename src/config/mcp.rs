//! `mcp.servers`

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::broker::settings::{DomainEntry, NetworkMode};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, expecting = "a table")]
pub struct McpSettings {
    pub enabled: bool,
    /// By name. A list of servers that each have a `name` is taken too.
    #[schemars(with = "ServerList")]
    pub servers: BTreeMap<String, ServerSettings>,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[allow(dead_code, reason = "a list becomes a table before it is read, so only the schema has both")]
enum ServerList {
    Table(BTreeMap<String, ServerSettings>),
    List(Vec<ServerSettings>),
}

impl Default for McpSettings {
    fn default() -> Self {
        Self { enabled: true, servers: BTreeMap::new() }
    }
}

/// Keys that other clients know, such as `type`, are passed over.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, expecting = "a table")]
pub struct ServerSettings {
    /// The program of a server on stdio.
    pub command: Option<String>,
    pub args: Vec<String>,
    /// Text, numbers or switches.
    env: BTreeMap<String, Value>,
    /// Where it starts, from the workspace's root.
    pub cwd: Option<String>,
    /// The address of a server on streamable HTTP.
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub enabled: Option<bool>,
    pub disabled: bool,
    #[serde(rename = "autoConnect")]
    auto_connect: Option<bool>,
    /// In seconds, for its start and for each call.
    pub timeout: Option<NonZeroU32>,
    pub sandbox: ServerSandbox,
}

/// `env` and `headers` hold tokens.
impl std::fmt::Debug for ServerSettings {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("ServerSettings").field("command", &self.command).finish_non_exhaustive()
    }
}

/// What a server's jail has beyond the session's.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ServerSandbox {
    pub filesystem: MorePaths,
    pub network: MoreNetwork,
    pub pass_env: Vec<String>,
    pub devices: Vec<String>,
    pub profiles: Vec<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct MorePaths {
    pub allow_read: Vec<String>,
    pub allow_write: Vec<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct MoreNetwork {
    pub mode: NetworkMode,
    pub allowed_domains: Vec<DomainEntry>,
    pub host_ports: Vec<NonZeroU16>,
    pub unix_sockets: Vec<String>,
}

impl ServerSettings {
    pub fn variables(&self) -> impl Iterator<Item = (&String, String)> {
        self.env
            .iter()
            .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), String::from)))
    }

    pub fn is_on(&self) -> bool {
        self.enabled.or(self.auto_connect) != Some(false) && !self.disabled
    }
}
