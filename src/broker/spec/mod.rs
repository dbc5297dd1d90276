//! What a jail is to be: flags and settings, resolved once.
//!
//! The fields are private. Every other jail comes from [`JailSpec::narrow`], which never grants more, or
//! from [`JailSpec::widen`], so a search for `widen` finds every place that does. Neither can exceed the
//! managed policy.

mod ceiling;
mod denied;
mod managed;
mod narrow;
#[cfg(test)]
mod tests;
mod widen;

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use autohand_sandbox::{Access, Backend, Network, Source};

pub use self::managed::{MANAGED_FILE, ManagedPolicy, managed_source};
pub use self::narrow::Narrowing;
pub use self::widen::{Relocation, Widening};
use super::profiles;
use super::settings::keys::{
    ALLOW_READ_KEY, ALLOW_WRITE_KEY, DEVICES_KEY, DOMAINS_KEY, ROUTES_KEY, SOCKETS_KEY,
};
use super::settings::{
    CredentialSource, DomainEntry, GitSettings, ListedDomain, NetworkMode, Presets, ResourceLimits,
    RouteSettings, SandboxFlags, SandboxSettings, path_from_setting,
};
use super::workspace::Workspace;
use crate::base::host::Host;
use crate::base::programs::TrustedPrograms;
use crate::base::resolve::ResolvedPath;
use crate::base::shell::{Excluded, UsersRepository};

pub const SSH_AGENT: &str = "SSH_AUTH_SOCK";
/// Why autohand's home and config file are hidden.
pub const OWN_SETTINGS: &str = "autohand's own settings";

#[derive(Clone)]
pub struct JailSpec {
    host: Host,
    workspace: Workspace,
    backends: &'static [Backend],
    enforcement: Enforcement,
    is_read_only: bool,
    /// `None` chooses those that fit the project and `PATH`.
    profiles: Option<Vec<String>>,
    grants: Grants,
    network: NetworkGrants,
    restrictions: Restrictions,
    owner: Owner,
    origin: Option<Origin>,
    /// The jails that this one was derived from could write these, so nothing in them is trusted.
    formerly_writable: Vec<PathBuf>,
    managed: Option<Arc<ManagedPolicy>>,
    withheld: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    Required,
    /// Commands run unconfined if no backend starts.
    IfAvailable,
    /// There is no jail.
    Off,
}

/// Whose jail it is. Each has caches of its own, since what is in a cache gets run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Session,
    /// By its folder.
    Skill(PathBuf),
    Server(String),
    /// As a session's, for another agent, by the name of its profile.
    Agent(String),
    /// For the subagents that only read.
    Reader,
    /// For `--verify`. Its caches last only as long as it does.
    Check,
}

impl Owner {
    /// Whether the user has started it, with the flags that say what it may do.
    pub fn is_users(&self) -> bool {
        matches!(self, Self::Session | Self::Agent(_))
    }
}

/// The user's own workspace, while a task works in a copy or a worktree of it.
#[derive(Clone)]
pub struct Origin {
    pub root: PathBuf,
    pub is_copied: bool,
}

/// A path that is granted or restricted. It may have links in it, and need not exist.
#[derive(Clone, Debug)]
pub struct PathRule {
    /// A relative one starts at the workspace.
    pub path: PathBuf,
    pub access: Access,
    pub source: Source,
}

/// What a jail has beyond its workspace and the toolchains. The default is nothing.
#[derive(Clone, Default)]
pub struct Grants {
    paths: Vec<PathRule>,
    /// Names, in which `*` matches any text.
    pub passed_variables: Vec<String>,
    pub set_variables: BTreeMap<String, String>,
    /// Names, and the absolute paths of files.
    pub extra_profiles: Vec<String>,
    pub published_ports: Vec<NonZeroU16>,
    pub excluded: Excluded,
    /// Whether a person may be asked to let a command out of the jail.
    pub may_ask_to_leave: bool,
}

/// What a jail can connect to, beside unix sockets. The default is nothing.
#[derive(Clone, Default, PartialEq)]
pub struct NetworkGrants {
    pub mode: NetworkMode,
    /// With the presets spelled out. They apply only in the allowlist mode.
    pub domains: Vec<ListedDomain>,
    /// These too apply only in that mode.
    pub routes: Vec<RouteSettings>,
    /// The presets that also lead to the user's own mirrors.
    pub registries: Vec<String>,
    /// If so, those mirrors do not get the user's logins.
    pub withholds_logins: bool,
    pub git: GitSettings,
    pub host_ports: Vec<NonZeroU16>,
    pub shares_loopback: bool,
}

#[derive(Clone, Default)]
pub struct Restrictions {
    paths: Vec<PathRule>,
    /// With wildcards in their paths.
    patterns: Vec<PathRule>,
    /// The entries of the settings that named no file.
    unmatched: Vec<String>,
    /// As [`Grants::passed_variables`].
    pub hidden_variables: Vec<String>,
    /// Values that no command's environment may hold.
    pub secrets: Vec<String>,
    pub resources: ResourceLimits,
    /// Profile files that no longer grant anything. What they hide and guard still holds.
    pub withdrawn_profiles: Vec<PathBuf>,
}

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
                    let added = super::store::added_remotes(&host, &git.common).ok()?;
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

    fn list_domains(&mut self, entries: &[DomainEntry], source: &Source) -> Result<()> {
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

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// The backends to try, best first.
    pub fn backends(&self) -> &'static [Backend] {
        self.backends
    }

    pub fn enforcement(&self) -> Enforcement {
        self.enforcement
    }

    /// If so, the jail cannot write the workspace or the added folders.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    pub fn profiles(&self) -> Option<&[String]> {
        self.profiles.as_deref()
    }

    pub fn grants(&self) -> &Grants {
        &self.grants
    }

    pub fn network(&self) -> &NetworkGrants {
        &self.network
    }

    pub fn restrictions(&self) -> &Restrictions {
        &self.restrictions
    }

    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    pub fn managed(&self) -> Option<&Arc<ManagedPolicy>> {
        self.managed.as_ref()
    }

    /// What was asked for, and the managed policy does not allow.
    pub fn withheld(&self) -> &[String] {
        &self.withheld
    }

    /// Whether the managed policy has nothing against it, as `is_allowed` judges.
    pub fn is_permitted(&self, is_allowed: impl FnOnce(&ManagedPolicy) -> bool) -> bool {
        self.managed.as_deref().is_none_or(is_allowed)
    }

    pub fn formerly_writable(&self) -> &[PathBuf] {
        &self.formerly_writable
    }

    /// The grants or restrictions of one kind, with absolute paths.
    pub fn paths(&self, access: Access) -> Vec<PathRule> {
        let rules =
            self.grants.paths.iter().chain(&self.restrictions.paths).filter(|rule| rule.access == access);
        rules.map(|rule| PathRule { path: self.workspace.root.join(&rule.path), ..rule.clone() }).collect()
    }

    /// Where the paths of [`Self::paths`] lead now.
    pub fn real_paths(&self, access: Access) -> Result<Vec<PathBuf>> {
        self.paths(access).iter().map(|rule| Ok(ResolvedPath::to(&rule.path)?.end)).collect()
    }

    /// What the jail can write unless it is read-only: the added folders, the workspace and its git folder.
    pub fn writable(&self) -> Result<Vec<PathBuf>> {
        let mut added = self.paths(Access::Write);
        // With no jail the setting grants nothing, and nothing checks that it does not name a whole home.
        added.retain(|rule| self.enforcement != Enforcement::Off || matches!(rule.source, Source::Flag(_)));
        let mut folders =
            added.iter().map(|rule| Ok(ResolvedPath::to(&rule.path)?.end)).collect::<Result<Vec<_>>>()?;
        folders.push(self.workspace.root.clone());
        folders.extend(self.workspace.git_folders().map(|git| git.common));
        Ok(folders)
    }

    /// Whether both can connect to the same hosts, ports and sockets.
    pub fn has_network_of(&self, other: &Self) -> bool {
        let sockets = |spec: &Self| Vec::from_iter(spec.paths(Access::Socket).into_iter().map(|it| it.path));
        let network = |Self { network, .. }: &Self| NetworkGrants {
            withholds_logins: network.withholds_logins && !network.registries.is_empty(),
            ..network.clone()
        };
        network(self) == network(other) && sockets(self) == sockets(other)
    }

    /// A read-only jail changes nothing, and a task on a copy changes nothing but the copy.
    pub fn can_push(&self) -> bool {
        !self.is_read_only && !self.origin().is_some_and(|origin| origin.is_copied)
    }

    /// The workspace whose log and sessions this run belongs to. A copy does not last.
    pub fn lasting_root(&self) -> &Path {
        self.origin().filter(|origin| origin.is_copied).map_or(&self.workspace.root, |origin| &origin.root)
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
