//! From the settings to one resolved policy, before any command runs.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use autohand_sandbox::{Access, Backend, Gateway, Network, Policy, Source};

use super::environment::{self, Variables};
use super::explain::{Audience, Explainer};
use super::guard::GuardScope;
use super::launcher::Launcher;
use super::network::{Loopback, NetworkAccess, ProxyLog};
use super::path_rules::{self, PolicyBuilder};
use super::profiles::{self, Hints, Provision};
use super::protection::Protection;
use super::settings::ResourceLimits;
use super::store::Store;
use super::{Owner, Setup, roots};
use crate::base::files;
use crate::base::host::Host;
use crate::base::programs::TrustedPrograms;
use crate::base::resolve::ResolvedPath;

pub const SOCKETS_KEY: &str = "sandbox.network.unixSockets";
pub const SSH_AGENT: &str = "SSH_AUTH_SOCK";

/// What a denial is explained against, beside the rules of the moment.
#[derive(Clone)]
pub struct ExplainContext {
    pub reach: NetworkAccess,
    pub limits: ResourceLimits,
    has_stand_ins: bool,
    host: Host,
    hints: Hints,
    read_only: Vec<PathBuf>,
}

impl ExplainContext {
    pub(super) fn explainer(&self, protection: &Protection, audience: Audience) -> Explainer<'_> {
        let Self { reach, host, hints, read_only, .. } = self;
        Explainer {
            policy: protection.policy(),
            guard: protection.guard.clone(),
            read_only,
            reach,
            host,
            hints,
            audience,
            has_stand_ins: self.has_stand_ins,
        }
    }
}

pub struct Plan {
    pub env: Variables,
    pub profiles: Vec<String>,
    /// The workspace and the added folders, unless the mode makes them read-only.
    pub writable: Vec<PathBuf>,
    pub notices: Vec<String>,
    pub scene: ExplainContext,
    pub(super) gateway: Option<Gateway>,
    pub(super) traffic: ProxyLog,
    pub(super) launcher: Launcher,
    pub(super) protection: Protection,
    pub(super) seeds: Vec<Vec<OsString>>,
}

impl Plan {
    pub fn resolve(setup: &Setup) -> Result<Self> {
        let Setup { host, workspace, flags, settings, .. } = setup;
        let git = workspace.git_folders();
        let store = Store::open(host, &workspace.root, setup.tenant.as_ref())?;
        let store = Arc::new(store.in_repository(git.as_ref().map(|git| &*git.common))?);
        let mut named = vec![(workspace.root.clone(), built_in("the workspace"))];
        named.extend(setup.paths(
            &flags.add_dir,
            "--add-dir",
            &settings.filesystem.allow_write,
            "filesystem.allowWrite",
        )?);
        let mut folders = Vec::new();
        for (path, source) in &named {
            let folder =
                ResolvedPath::to(path).with_context(|| format!("cannot use {}", path.display()))?.end;
            roots::refuse_if_dangerous(&folder, &source.to_string(), host)?;
            folders.push(folder);
        }
        let mut changeable = folders.clone();
        if let Some(git) = git.as_ref().filter(|git| !files::is_within_any(&git.common, &folders)) {
            roots::refuse_if_dangerous(&git.common, "the repository's git folder", host)?;
            named.push((git.common.clone(), built_in("the repository's git folder")));
            changeable.push(git.common.clone());
        }

        let network = Network::from(setup.network_mode()?);
        let gateway = (network == Network::Allowlist).then(Gateway::reserve).transpose();
        let mut gateway = gateway.context("cannot open a port for the allowlist's proxy")?;
        let proxy_port = gateway.as_ref().map(Gateway::port);
        let sockets = setup.sockets()?;
        let ssh_agent =
            host.var(SSH_AGENT).map(Path::new).filter(|agent| sockets.iter().any(|it| it == agent));
        let backends = setup.backends();
        let has_stand_ins = backends.iter().all(|backend| backend.has_stand_ins());
        let git_excludes = store.git_excludes();
        let provision = profiles::provide(&profiles::ProfileInputs {
            host,
            workspace: &workspace.root,
            cwd: &workspace.cwd,
            git_dir: git.as_ref().map(|git| git.own.as_path()),
            writable: &changeable,
            online: network != Network::Off,
            toolchains_only: matches!(setup.tenant, Some(Owner::Skill(_))),
            proxy_port,
            ssh_agent,
            on_macos: backends == Backend::Seatbelt.alone(),
            cache_dir: &store.cache,
            copies_dir: store.session(),
            scratch_dir: &store.scratch(),
            configured: settings.profiles.as_deref(),
            extra: &flags.sandbox_profile,
            git_excludes: &git_excludes,
        })?;

        let plantable = [&changeable[..], std::slice::from_ref(&store.cache)].concat();
        let mut grants = PolicyBuilder::new(plantable.clone());
        for (path, source) in named {
            grants.grant(&path, if setup.read_only { Access::Read } else { Access::Write }, source)?;
        }
        add_settings(&mut grants, setup)?;
        for socket in &sockets {
            grants.grant(socket, Access::Socket, Source::Setting(SOCKETS_KEY.into()))?;
        }
        add_own_folders(&mut grants, setup, &store)?;
        add_profiles(&mut grants, &provision, &store)?;
        let (reach, traffic) = (NetworkAccess::resolve(setup, &provision.presets)?, ProxyLog::default());
        gateway.iter_mut().try_for_each(|gateway| traffic.attach(gateway, &reach, setup))?;
        let mut policy = Policy {
            network,
            host_ports: reach.host_ports.iter().copied().chain(proxy_port).collect(),
            published_ports: reach.published_ports.clone(),
            shares_loopback: reach.loopback == Loopback::Shared,
            budget: settings.limits.into(),
            override_ownership: has_foreign_owner(&changeable),
            ..grants.finish()
        };
        policy.exact_metadata = has_hidden_config_above(&workspace.root, &policy);

        let Provision {
            names,
            hints,
            mut env,
            seeds,
            mut notices,
            user_git_config,
            user_git_excludes,
            guarded,
            ..
        } = provision;
        let absent = sockets.iter().filter(|socket| !socket.exists());
        notices.extend(absent.map(|socket| format!("{SOCKETS_KEY}: there is no {}", socket.display())));
        notices.extend(workspace.why_git_fails(git.as_ref(), &policy));
        env.extend(proxy_port.into_iter().flat_map(|port| reach.proxy_variables(port)));
        let env = environment::inside(setup, env)?;
        let launcher = Launcher {
            backends,
            programs: TrustedPrograms::new(host, [&plantable, setup.formerly_writable()].concat()),
            policy,
            env,
        };
        let configured = user_git_config.iter().rfind(|entry| entry.is("init", "templatedir"));
        let configured = configured.and_then(|entry| Some(files::path_from(entry.value.as_deref()?)));
        let git_template = host.var("GIT_TEMPLATE_DIR").map(PathBuf::from).or(configured);
        let territory = GuardScope {
            git_template: git_template
                .map(|path| path.strip_prefix("~").map_or(path.clone(), |rest| host.home.join(rest))),
            folders: folders.clone(),
            changeable: changeable.clone(),
            home: host.home.clone(),
            user_git_config,
            git_folder: git.as_ref().map(|git| git.common.clone()),
            shared_temp: Vec::new(),
            unguarded: store.home.clone(),
            settings: guarded,
            asked: launcher.policy.clone(),
        };
        let protection = Protection::survey(territory, user_git_excludes, store, launcher.clone())?;
        if let Some(git) = git.filter(|_| !has_stand_ins) {
            protection.guard.lock().refuse_token_in(&git.common)?;
        }
        let env = launcher.env.clone();
        let (writable, read_only) =
            if setup.read_only { (Vec::new(), changeable) } else { (folders, Vec::new()) };
        let scene = ExplainContext {
            reach,
            limits: settings.limits,
            has_stand_ins,
            host: host.clone(),
            hints,
            read_only,
        };
        Ok(Self {
            env,
            profiles: names,
            writable,
            notices,
            scene,
            gateway,
            traffic,
            launcher,
            protection,
            seeds,
        })
    }

    /// The rules that were asked for, and those that guard what the workspace holds now.
    pub fn policy(&self) -> Policy {
        self.protection.policy()
    }

    /// The places that hold only what the user puts there, each with what it is.
    pub fn guarded(&self) -> Vec<(PathBuf, &'static str)> {
        let (policy, places) = (self.policy(), self.protection.guard.lock().places());
        let places = places.into_iter().filter(|(place, _)| policy.can_write(place).is_allowed());
        places.map(|(place, kind)| (place, kind.describe())).collect()
    }

    pub fn explainer(&self) -> Explainer<'_> {
        self.scene.explainer(&self.protection, Audience::User)
    }

    /// A program on `PATH`, outside the folders that a jail can write.
    pub fn trusted_program(&self, name: &str) -> Option<PathBuf> {
        self.launcher.programs.find(name)
    }
}

impl Setup {
    pub(super) fn backends(&self) -> &'static [Backend] {
        self.flags.sandbox_backend.unwrap_or(self.settings.backend).candidates()
    }

    /// The agent's socket has a new name at every login, so its variable can stand for it.
    fn sockets(&self) -> Result<Vec<PathBuf>> {
        let socket = |text: &String| match text.trim().strip_prefix('$') {
            Some(SSH_AGENT) => self.host.var(SSH_AGENT).map(|path| Ok(std::path::absolute(path)?)),
            _ => {
                Some(path_rules::path_from_setting(text, SOCKETS_KEY, &self.host.home, &self.workspace.root))
            }
        };
        self.settings.network.unix_sockets.iter().filter_map(socket).collect()
    }

    /// The paths given with a flag, and under a key of the `sandbox` settings.
    fn paths(
        &self,
        given: &[PathBuf],
        flag: &str,
        set: &[String],
        key: &str,
    ) -> Result<Vec<(PathBuf, Source)>> {
        let key = format!("sandbox.{key}");
        let given = given.iter().map(|path| {
            path.metadata().with_context(|| format!("cannot use {flag} {}", path.display()))?;
            Ok((std::path::absolute(path)?, Source::Flag(flag.into())))
        });
        let set = set.iter().map(|text| {
            let path = path_rules::path_from_setting(text, &key, &self.host.home, &self.workspace.root)?;
            Ok((path, Source::Setting(key.clone())))
        });
        given.chain(set).collect()
    }
}

fn built_in(what: &str) -> Source {
    Source::BuiltIn(what.into())
}

fn add_settings(grants: &mut PolicyBuilder, setup: &Setup) -> Result<()> {
    let Setup { flags, settings, .. } = setup;
    let filesystem = &settings.filesystem;
    for (path, source) in
        setup.paths(&flags.allow_read, "--allow-read", &filesystem.allow_read, "filesystem.allowRead")?
    {
        grants.grant(&path, Access::Read, source)?;
    }
    for (path, source) in setup.paths(&[], "", &settings.devices, "devices")? {
        grants.grant(&path, Access::Device, source)?;
    }
    for (paths, key, access) in [
        (&filesystem.deny_read, "filesystem.denyRead", Access::Hidden),
        (&settings.credentials.files, "credentials.files", Access::Hidden),
        (&filesystem.deny_write, "filesystem.denyWrite", Access::ReadOnly),
    ] {
        for (path, source) in setup.paths(&[], "", paths, key)? {
            grants.limit(&path, access.clone(), source)?;
        }
    }
    Ok(())
}

fn add_own_folders(grants: &mut PolicyBuilder, setup: &Setup, store: &Store) -> Result<()> {
    // A home can lie in a readable folder, such as /opt. Some service accounts have /bin as theirs.
    let home = ResolvedPath::to(&setup.host.home)?.end;
    if !roots::is_system_folder(&home) && !grants.policy().rules.iter().any(|rule| *rule.path == *home) {
        grants.limit(&setup.host.home, Access::Hidden, built_in("the home folder"))?;
    }
    for path in [&setup.host.autohand_home, &store.home].into_iter().chain(&setup.config_file) {
        grants.limit(path, Access::Hidden, built_in("autohand's own settings"))?;
    }
    grants.grant(store.session(), Access::Read, built_in("scrubbed copies and stand-ins"))?;
    grants.grant(&store.scratch(), Access::Write, built_in("this session's git config"))?;
    grants.grant(&store.cache, Access::Write, built_in("the project's private cache"))
}

fn add_profiles(grants: &mut PolicyBuilder, provision: &Provision, store: &Store) -> Result<()> {
    for (paths, access) in [(&provision.read, Access::Read), (&provision.devices, Access::Device)] {
        for (path, source) in paths {
            if !grants.user_hides(path) {
                // A profile lists what may be there. What cannot be granted is simply not seen.
                let _ = grants.grant(path, access.clone(), source.clone());
            }
        }
    }
    for (paths, access) in [(&provision.hide, Access::Hidden), (&provision.read_only, Access::ReadOnly)] {
        for (path, source) in paths {
            // Naming the very path is how the user overrules a profile.
            let end = ResolvedPath::to(path)?.end;
            let is_named = |rule: &autohand_sandbox::Rule| {
                *rule.path == *end && !matches!(rule.source, Source::Profile(_))
            };
            if !grants.policy().rules.iter().any(is_named) {
                grants.limit(path, access.clone(), source.clone())?;
            }
        }
    }
    for (file, contents) in &provision.copies {
        store.write(file, contents)?;
    }
    for (path, contents, source) in &provision.stand_ins {
        if !grants.user_hides(path) {
            let file = autohand_sandbox::AbsPath::new(store.stand_in(path, contents)?)?;
            grants.limit(path, Access::StandIn(file), source.clone())?;
        }
    }
    Ok(())
}

/// Container CI runs as root on a checkout that belongs to the runner's account.
fn has_foreign_owner(folders: &[PathBuf]) -> bool {
    let is_foreign = |path: &Path| path.symlink_metadata().is_ok_and(|metadata| metadata.uid() != 0);
    let has_foreign_entry =
        |folder: &Path| folder.read_dir().into_iter().flatten().flatten().any(|it| is_foreign(&it.path()));
    rustix::process::geteuid().is_root()
        && folders.iter().any(|folder| folder.ancestors().any(is_foreign) || has_foreign_entry(folder))
}

/// Tools look for these in every folder above a project. The list only decides when the jail pays
/// for making hidden files look absent as well.
fn has_hidden_config_above(workspace: &Path, policy: &Policy) -> bool {
    const STARTS: &str = "package.json node_modules tsconfig pnpm-workspace .prettier .eslint .babel .browserslist \
        .nvmrc .node-version Cargo.toml rust-toolchain rustfmt .rustfmt clippy .clippy pyproject setup.cfg tox.ini \
        pytest.ini conftest ruff .ruff uv.toml .python-version .tool-versions mise .mise go.work go.mod \
        settings.gradle pom.xml Gemfile .ruby-version .rubocop .clang- .env";
    let is_config = |name: &[u8]| STARTS.split_whitespace().any(|start| name.starts_with(start.as_bytes()));
    let mut entries = workspace
        .ancestors()
        .skip(1)
        .filter_map(|folder| folder.read_dir().ok())
        .flat_map(|it| it.take(1000).flatten());
    entries.any(|entry| {
        is_config(entry.file_name().as_encoded_bytes()) && !policy.can_read(&entry.path()).is_allowed()
    })
}
