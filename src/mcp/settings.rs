//! `mcp.servers`

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::broker::settings::{DomainEntry, NetworkMode};
use crate::broker::{Owner, ResolvedPath, Setup, path_from_setting, refuse_if_dangerous};

/// Launchers that find a server in a package cache, and the profile that brings the host's along.
const LAUNCHERS: [(&str, &str); 4] = [("npx", "node"), ("pnpm", "pnpm"), ("bunx", "bun"), ("uvx", "uv")];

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
    filesystem: MorePaths,
    network: MoreNetwork,
    pass_env: Vec<String>,
    devices: Vec<String>,
    profiles: Vec<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct MorePaths {
    allow_read: Vec<String>,
    allow_write: Vec<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct MoreNetwork {
    mode: NetworkMode,
    allowed_domains: Vec<DomainEntry>,
    host_ports: Vec<NonZeroU16>,
    unix_sockets: Vec<String>,
}

impl McpSettings {
    /// The folders that the servers' jails may write, beyond the session's.
    pub fn written(&self, Setup { host, workspace, .. }: &Setup) -> Vec<String> {
        let is_granted = |text: &&String| {
            let folder = path_from_setting(text, "", &host.home, &workspace.root)
                .ok()
                .and_then(|path| ResolvedPath::to(&path).ok());
            folder.is_some_and(|folder| refuse_if_dangerous(&folder.end, "", host).is_ok())
        };
        let servers = self.servers.values().filter(|server| self.enabled && server.is_on());
        servers
            .flat_map(|server| &server.sandbox.filesystem.allow_write)
            .filter(is_granted)
            .cloned()
            .collect()
    }
}

impl ServerSettings {
    fn variables(&self) -> impl Iterator<Item = (&String, String)> {
        self.env
            .iter()
            .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), String::from)))
    }

    /// The values in its settings that may be tokens, and those that are filled in.
    pub fn secrets(&self, session: &Setup) -> Vec<String> {
        let own: Vec<String> =
            self.variables().map(|(_, value)| value).chain(self.headers.values().cloned()).collect();
        let texts = own.iter().chain(&self.args).chain(&self.url);
        let names =
            texts.flat_map(|text| text.split("${").skip(1)).filter_map(|rest| rest.split(['}', ':']).next());
        names.filter_map(|name| session.host.text(name)).chain(own.clone()).collect()
    }

    pub fn is_on(&self) -> bool {
        self.enabled.or(self.auto_connect) != Some(false) && !self.disabled
    }

    /// The jail of the server called `name`, in a session that has `session`.
    pub fn jail(&self, name: &str, session: &Setup) -> Result<Setup> {
        let ServerSandbox { filesystem, network, pass_env, devices, profiles } = self.sandbox.clone();
        let mut setup = Setup { tenant: Some(Owner::Server(name.into())), ask: None, ..session.clone() };
        let (flags, settings) = (&mut setup.flags, &mut setup.settings);
        let inherited = session.network_mode()?;
        if inherited == NetworkMode::Off {
            settings.network.allowed_domains.clear();
        }
        let implied =
            if network.allowed_domains.is_empty() { NetworkMode::Off } else { NetworkMode::Allowlist };
        flags.sandbox_network = Some(inherited.max(network.mode).max(implied));
        settings.network.allowed_domains.extend(flags.allow_domain.drain(..).chain(network.allowed_domains));
        settings.network.host_ports.extend(network.host_ports);
        settings.network.publish_ports.clear();
        settings.network.unix_sockets.extend(network.unix_sockets);
        settings.filesystem.allow_read.extend(filesystem.allow_read);
        // A task on a copy changes nothing but the copy.
        if session.origin.as_ref().is_none_or(|origin| !origin.is_copied) {
            settings.filesystem.allow_write.extend(filesystem.allow_write);
        }
        settings.pass_env.extend(pass_env);
        settings.devices.extend(devices);
        let launcher = LAUNCHERS.iter().find(|(program, _)| self.command.as_deref() == Some(program));
        flags
            .sandbox_profile
            .extend(profiles.into_iter().chain(launcher.map(|(_, profile)| profile.to_string())));
        for (name, value) in self.variables() {
            settings.env.insert(name.clone(), expanded(&value, session)?);
        }
        Ok(setup)
    }
}

/// Replaces each `${NAME}` with that variable of the user's, so that a token need not be in a file.
pub fn expanded(mut text: &str, session: &Setup) -> Result<String> {
    let mut whole = String::new();
    while let Some((before, name, after)) = text
        .split_once("${")
        .and_then(|(before, rest)| rest.split_once('}').map(|(name, after)| (before, name, after)))
    {
        let (name, default) =
            name.split_once(":-").map_or((name, None), |(name, default)| (name, Some(default.into())));
        let value = session.host.text(name).filter(|value| !session.secrets.contains(value)).or(default);
        whole.extend([
            before,
            &value.with_context(|| format!("the variable {name} is not set, or holds the model's key"))?,
        ]);
        text = after;
    }
    Ok(whole + text)
}
