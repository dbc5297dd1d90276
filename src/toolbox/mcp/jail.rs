//! The jail and the variables of a server.

use anyhow::{Context, Result};

use crate::base::resolve::ResolvedPath;
use crate::broker::settings::NetworkMode;
use crate::broker::{Owner, Setup, path_from_setting, refuse_if_dangerous};
use crate::config::mcp::{McpSettings, ServerSandbox, ServerSettings};

/// Launchers that find a server in a package cache, and the profile that brings the host's along.
const LAUNCHERS: [(&str, &str); 4] = [("npx", "node"), ("pnpm", "pnpm"), ("bunx", "bun"), ("uvx", "uv")];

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

    /// The values in its settings that may be tokens, and those that are filled in.
    pub fn secrets(&self, session: &Setup) -> Vec<String> {
        let own: Vec<String> =
            self.variables().map(|(_, value)| value).chain(self.headers.values().cloned()).collect();
        let texts = own.iter().chain(&self.args).chain(&self.url);
        let names =
            texts.flat_map(|text| text.split("${").skip(1)).filter_map(|rest| rest.split(['}', ':']).next());
        names.filter_map(|name| session.host.text(name)).chain(own.clone()).collect()
    }
}
