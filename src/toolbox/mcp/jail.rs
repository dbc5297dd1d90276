//! The jail and the variables of a server.

use anyhow::{Context, Result};
use autohand_sandbox::Access;

use crate::base::host::Host;
use crate::base::resolve::ResolvedPath;
use crate::broker::settings::keys::{ALLOW_READ_KEY, ALLOW_WRITE_KEY, DEVICES_KEY, SOCKETS_KEY};
use crate::broker::{JailSpec, Narrowing, Owner, PathRule, Widening, refuse_if_dangerous};
use crate::config::mcp::{McpSettings, ServerSandbox, ServerSettings};

/// Launchers that find a server in a package cache, each with the profile that provides that cache.
const LAUNCHERS: [(&str, &str); 8] = [
    ("npx", "node"),
    ("npm", "node"),
    ("pnpm", "pnpm"),
    ("pnpx", "pnpm"),
    ("bunx", "bun"),
    ("bun", "bun"),
    ("uvx", "uv"),
    ("uv", "uv"),
];

/// Replaces each `${NAME}` with that variable of the user's, so that a token need not be in a file.
pub fn expanded(mut text: &str, session: &JailSpec) -> Result<String> {
    let mut whole = String::new();
    while let Some((before, name, after)) = text
        .split_once("${")
        .and_then(|(before, rest)| rest.split_once('}').map(|(name, after)| (before, name, after)))
    {
        let (name, default) =
            name.split_once(":-").map_or((name, None), |(name, default)| (name, Some(default.into())));
        let value = session
            .host()
            .text(name)
            .filter(|value| !session.restrictions().secrets.contains(value))
            .or(default);
        whole.extend([
            before,
            &value.with_context(|| format!("the variable {name} is not set, or holds the model's key"))?,
        ]);
        text = after;
    }
    Ok(whole + text)
}

/// The folders that the servers' jails may write, beyond the session's. A faulty one is left out, as
/// its server will be.
pub fn written_by_servers(settings: &McpSettings, session: &JailSpec) -> Vec<PathRule> {
    let is_granted = |rule: &PathRule| {
        let folder = ResolvedPath::to(&session.workspace().root.join(&rule.path));
        folder.is_ok_and(|folder| refuse_if_dangerous(&folder.end, "", session.host()).is_ok())
    };
    let servers = settings.servers.values().filter(|server| settings.enabled && server.is_on());
    let rules = servers.filter_map(|server| {
        session.paths_of_setting(&server.sandbox.filesystem.allow_write, ALLOW_WRITE_KEY, Access::Write).ok()
    });
    rules.flatten().filter(is_granted).collect()
}

/// The session's jail, with what the settings of the server called `name` add to it.
pub fn jail_of(server: &ServerSettings, name: &str, session: &JailSpec) -> Result<JailSpec> {
    let ServerSandbox { filesystem, network, pass_env, devices, profiles } = server.sandbox.clone();
    // A task on a copy changes nothing but the copy.
    let is_on_copy = session.origin().is_some_and(|origin| origin.is_copied);
    let mut steps = Vec::new();
    for (texts, key, access) in [
        (filesystem.allow_read, ALLOW_READ_KEY, Access::Read),
        (if is_on_copy { Vec::new() } else { filesystem.allow_write }, ALLOW_WRITE_KEY, Access::Write),
        (devices, DEVICES_KEY, Access::Device),
        (network.unix_sockets, SOCKETS_KEY, Access::Socket),
    ] {
        steps.extend(session.paths_of_setting(&texts, key, access)?.into_iter().map(Widening::Path));
    }
    let program = server.command.as_deref().and_then(|command| command.rsplit('/').next());
    let launcher = LAUNCHERS.iter().find(|(name, _)| program == Some(name));
    steps.extend(profiles.into_iter().chain(launcher.map(|(_, it)| it.to_string())).map(Widening::Profile));
    steps.push(Widening::Network(network.mode));
    steps.extend(network.allowed_domains.into_iter().map(Widening::Domain));
    steps.extend(network.host_ports.into_iter().map(Widening::HostPort));
    steps.extend(pass_env.into_iter().map(Widening::PassVariable));
    for (name, value) in server.variables() {
        steps.push(Widening::SetVariable(name.clone(), expanded(&value, session)?));
    }
    session.narrow([Narrowing::For(Owner::Server(name.into()))])?.widen(steps)
}

/// The values in the server's settings that may be tokens, and those of the variables that the settings
/// name.
pub fn secrets_of(server: &ServerSettings, host: &Host) -> Vec<String> {
    let own: Vec<String> =
        server.variables().map(|(_, value)| value).chain(server.headers.values().cloned()).collect();
    let texts = own.iter().chain(&server.args).chain(&server.url);
    let names =
        texts.flat_map(|text| text.split("${").skip(1)).filter_map(|rest| rest.split(['}', ':']).next());
    names.filter_map(|name| host.text(name)).chain(own.clone()).collect()
}
