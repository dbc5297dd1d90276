//! Builds a [`JailSpec`] from the flags and the settings.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use autohand_sandbox::{Access, Network, Source};

use super::{
    Enforcement, Grants, JailSpec, ManagedPolicy, NetworkGrants, Owner, PathRule, Restrictions, SSH_AGENT,
};
use crate::base::host::Host;
use crate::base::programs::TrustedPrograms;
use crate::base::shell::{Excluded, UsersRepository};
use crate::broker::profiles;
use crate::broker::settings::keys::{
    ALLOW_READ_KEY, ALLOW_WRITE_KEY, DEVICES_KEY, DOMAINS_KEY, ROUTES_KEY, SOCKETS_KEY,
};
use crate::broker::settings::{
    CredentialSource, DomainEntry, GitSettings, NetworkMode, Presets, SandboxFlags, SandboxSettings,
    path_from_setting,
};
use crate::broker::workspace::Workspace;

impl JailSpec {
    pub fn resolve(
        host: Host,
        workspace: Workspace,
        flags: &SandboxFlags,
        settings: &SandboxSettings,
    ) -> Result<Self> {
        let (managed, mut spec) =
            (ManagedPolicy::load()?, Self::for_decoys(host, workspace, flags, settings)?);
        managed.iter().try_for_each(|policy| spec.add_managed_restrictions(policy))?;
        spec.managed = managed.map(Arc::new);
        spec.apply_ceiling().map(|()| spec)
    }

    /// With no managed policy, which would not allow their folder. Only autohand's own attempts may run in it.
    pub fn for_decoys(
        host: Host,
        workspace: Workspace,
        flags: &SandboxFlags,
        settings: &SandboxSettings,
    ) -> Result<Self> {
        let SandboxSettings { filesystem, credentials, network, .. } = settings;
        let mut spec = Self {
            backends: flags.sandbox_backend.unwrap_or(settings.backend).candidates(),
            enforcement: match (settings.enabled, settings.fail_if_unavailable) {
                (false, _) => Enforcement::Off,
                (true, false) => Enforcement::IfAvailable,
                (true, true) => Enforcement::Required,
            },
            is_read_only: false,
            profiles: settings.profiles.clone(),
            grants: Grants {
                paths: Vec::new(),
                passed_variables: [&flags.pass_env[..], &settings.pass_env].concat(),
                set_variables: settings.env.clone(),
                extra_profiles: Vec::from_iter(
                    flags
                        .sandbox_profile
                        .iter()
                        .map(|given| profiles::absolute_if_file(given, &workspace.cwd)),
                ),
                published_ports: [&network.publish_ports[..], &flags.publish_port].concat(),
                excluded: Excluded::new(&settings.excluded_commands, || {
                    let git = workspace.git_folders()?;
                    let added = crate::broker::store::added_remotes(&host, &git.common).ok()?;
                    let program = TrustedPrograms::new(&host, vec![workspace.root.clone()]).find("git");
                    let configs =
                        profiles::user_git_configs(&host, program.as_deref().and_then(Path::parent));
                    Some(UsersRepository::read(
                        &workspace.root,
                        git.own,
                        git.common,
                        &host.home,
                        configs,
                        |it| added.has(it),
                    ))
                })?,
                may_ask_to_leave: settings.allow_unsandboxed_commands,
            },
            network: NetworkGrants {
                mode: network_mode(flags, network.mode)?,
                routes: network.routes.clone(),
                git: GitSettings {
                    fetch: settings.git.fetch || flags.allow_fetch,
                    push: [&flags.allow_push[..], &settings.git.push].concat(),
                    sign: settings.git.sign,
                },
                host_ports: [&network.host_ports[..], &flags.host_port].concat(),
                shares_loopback: network.shared_loopback,
                ..NetworkGrants::default()
            },
            restrictions: Restrictions {
                hidden_variables: credentials.env_vars.clone(),
                resources: settings.limits,
                ..Restrictions::default()
            },
            owner: Owner::Session,
            origin: None,
            formerly_writable: Vec::new(),
            managed: None,
            withheld: Vec::new(),
            host,
            workspace,
        };
        spec.grants.paths = [
            paths_of_flag(&flags.add_dir, "--add-dir", Access::Write)?,
            spec.paths_of_setting(&filesystem.allow_write, ALLOW_WRITE_KEY, Access::Write)?,
            paths_of_flag(&flags.allow_read, "--allow-read", Access::Read)?,
            spec.paths_of_setting(&filesystem.allow_read, ALLOW_READ_KEY, Access::Read)?,
            spec.paths_of_setting(&settings.devices, DEVICES_KEY, Access::Device)?,
            spec.paths_of_setting(&network.unix_sockets, SOCKETS_KEY, Access::Socket)?,
        ]
        .concat();
        spec.deny(
            &filesystem.deny_read,
            &Source::Setting("sandbox.filesystem.denyRead".into()),
            &Access::Hidden,
        )?;
        spec.deny(&credentials.files, &Source::Setting("sandbox.credentials.files".into()), &Access::Hidden)?;
        spec.deny(
            &filesystem.deny_write,
            &Source::Setting("sandbox.filesystem.denyWrite".into()),
            &Access::ReadOnly,
        )?;
        spec.add_profiles_routes(flags.sandbox_network)?;
        spec.hide_route_credentials()?;
        spec.list_domains(&flags.allow_domain, &Source::Flag("--allow-domain".into()))?;
        spec.list_domains(&network.allowed_domains, &Source::Setting(DOMAINS_KEY.into()))?;
        Ok(spec)
    }

    /// The rules for the paths that are written under `key`.
    pub fn paths_of_setting(&self, texts: &[String], key: &str, access: Access) -> Result<Vec<PathRule>> {
        let path = |text: &String| match text.trim().strip_prefix('$') {
            // The agent's socket has a new name at every login, so its variable can stand for it.
            Some(SSH_AGENT) if access == Access::Socket => {
                self.host.var(SSH_AGENT).map(|path| Ok(std::path::absolute(path)?))
            }
            _ => Some(path_from_setting(text, key, &self.host.home, Path::new(""))),
        };
        let rule = |path| PathRule { path, access: access.clone(), source: Source::Setting(key.into()) };
        texts.iter().filter_map(path).map(|path| path.map(rule)).collect()
    }

    /// As `--allow-domain` does, they choose the allowlist mode.
    fn add_profiles_routes(&mut self, chosen: Option<NetworkMode>) -> Result<()> {
        let (agent, routes) =
            profiles::routes_of(&self.host, &self.grants.extra_profiles, &self.writable()?)?;
        self.owner = agent.map_or(Owner::Session, Owner::Agent);
        if !routes.is_empty() {
            ensure!(
                chosen != Some(NetworkMode::On),
                "a profile's key stays out of the jail only in the allowlist mode; add hosts with --allow-domain"
            );
            self.network.mode = chosen.unwrap_or(NetworkMode::Allowlist);
        }
        self.network.routes.extend(routes);
        Ok(())
    }

    /// They stay hidden in a jail that has lost the route.
    fn hide_route_credentials(&mut self) -> Result<()> {
        const MAX_ROUTES: usize = 1000;
        ensure!(self.network.routes.len() <= MAX_ROUTES, "{ROUTES_KEY} has more than {MAX_ROUTES} routes");
        for (index, route) in self.network.routes.clone().into_iter().enumerate() {
            let key = format!("{ROUTES_KEY}[{index}]");
            ensure!(!route.allow.is_empty(), "{key}.allow is empty; list the requests, as in \"GET /**\"");
            match route.credential {
                Some(CredentialSource::Env(name)) => {
                    let is_name =
                        !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
                    ensure!(is_name, "{key}.credential.env must be the name of a variable");
                    self.restrictions.hidden_variables.push(name);
                }
                Some(CredentialSource::File(file)) => {
                    let rules =
                        self.paths_of_setting(&[file], &format!("{key}.credential.file"), Access::Hidden)?;
                    self.restrictions.paths.extend(rules);
                }
                Some(CredentialSource::Command(words)) => {
                    ensure!(!words.is_empty(), "{key}.credential.command is empty")
                }
                None => {}
            }
        }
        Ok(())
    }

    pub(super) fn list_domains(&mut self, entries: &[DomainEntry], source: &Source) -> Result<()> {
        let mut presets = Presets::new();
        if entries.iter().any(|entry| matches!(entry, DomainEntry::Preset(_))) {
            presets = profiles::presets(&self.host, &self.grants.extra_profiles, &self.writable()?)?;
        }
        for entry in entries {
            let domains = entry.spelled_out(&presets, source).with_context(|| source.to_string())?;
            self.network.registries.extend(domains.first().and_then(|it| it.registry.clone()));
            self.network.domains.extend(domains);
            // Each connection is held against them all.
            const MAX_DOMAINS: usize = 10_000;
            if self.network.domains.len() > MAX_DOMAINS {
                bail!("{source}: the allowlist has more than {MAX_DOMAINS} entries");
            }
        }
        Ok(())
    }
}

fn network_mode(flags: &SandboxFlags, configured: NetworkMode) -> Result<NetworkMode> {
    Ok(match (flags.sandbox_network, flags.allow_domain.is_empty()) {
        (chosen, true) => chosen.unwrap_or(configured),
        (None | Some(NetworkMode::Allowlist), false) => NetworkMode::Allowlist,
        (Some(other), false) => {
            bail!("--allow-domain needs the allowlist mode, not --sandbox-network {}", Network::from(other))
        }
    })
}

fn paths_of_flag(given: &[PathBuf], flag: &str, access: Access) -> Result<Vec<PathRule>> {
    let rule = |path: &PathBuf| {
        path.metadata().with_context(|| format!("cannot use {flag} {}", path.display()))?;
        let source = Source::Flag(flag.into());
        Ok(PathRule { path: std::path::absolute(path)?, access: access.clone(), source })
    };
    given.iter().map(rule).collect()
}
