//! From a spec to one policy. This only reads: it binds no port and writes no file.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use autohand_sandbox::{AbsPath, Access, Backend, Network, Policy, Rule, Source};

use super::commit_notices::CommitNotices;
use super::guard::GuardedArea;
use super::host_git::{JailConfig, Remotes, SOCKET, Signer};
use super::launcher::Launcher;
use super::network::{Loopback, NetworkAccess};
use super::path_rules::PolicyBuilder;
use super::profiles::{self, Hints, ProfileInputs, Provision, SecretKinds};
use super::routes::{Authority, BUNDLE, KEYSTORE};
use super::settings::keys::{ROUTES_KEY, SOCKETS_KEY};
use super::spec::{JailSpec, OWN_SETTINGS, Owner, PathRule, SSH_AGENT, managed_source};
use super::store::JailFolders;
use super::{SKILLS_VARIABLE, environment, roots, store};
use crate::base::files;
use crate::base::programs::TrustedPrograms;
use crate::base::resolve::ResolvedPath;
use crate::base::scrub::git::ConfigEntry;

pub struct Plan {
    /// Has the policy and the variables that flags, settings and profiles ask for.
    pub launcher: Launcher,
    pub profiles: Vec<String>,
    pub network: NetworkAccess,
    pub notices: Vec<String>,
    /// `None` outside a repository, and in a jail that is not the session's.
    pub remotes: Option<Remotes>,
    /// `None` unless the host signs.
    pub signer: Option<Signer>,
    /// Whether the jail's git is led to the host.
    pub(super) needs_git_service: bool,
    /// `None` if no host has its TLS opened.
    pub(super) authority: Option<Arc<Authority>>,
    pub(super) guarded_area: GuardedArea,
    /// The folders that are searched for secrets.
    pub(super) searched: Vec<PathBuf>,
    pub(super) secrets: SecretKinds,
    pub(super) hints: Hints,
    pub(super) commit_notices: Option<CommitNotices>,
    /// Scrubbed copies and stand-ins, to be written before a jail starts.
    pub(super) files: Vec<(PathBuf, Vec<u8>)>,
    pub(super) programs: Vec<(PathBuf, Vec<u8>)>,
    /// The arguments of each cache's seeding, to be run in the new jail.
    pub(super) seeds: Vec<Vec<OsString>>,
    pub(super) user_git_excludes: Vec<u8>,
    pub(super) own_git_excludes: Option<(PathBuf, Vec<u8>)>,
    pub(super) user_git_attributes: Vec<u8>,
}

/// The folders that the jail can write, unless it is read-only.
struct WritableFolders {
    rules: Vec<PathRule>,
    /// The workspace and the added folders.
    folders: Vec<PathBuf>,
    /// Those, and the repository's git folder.
    changeable: Vec<PathBuf>,
}

impl Plan {
    /// `proxy_port` is where the proxy will listen. It counts only in the allowlist mode.
    pub fn resolve(spec: &JailSpec, own: &JailFolders, proxy_port: u16) -> Result<Self> {
        let (host, workspace) = (spec.host(), spec.workspace());
        let git = workspace.git_folders();
        let WritableFolders { rules, folders, changeable } =
            WritableFolders::of(spec, git.as_ref().map(|git| &*git.common))?;
        let mode = Network::from(spec.network().mode);
        let proxy_port = (mode == Network::Allowlist).then_some(proxy_port);
        let sockets = spec.paths(Access::Socket);
        let granted = [Access::Read, Access::Write].into_iter().flat_map(|access| spec.paths(access));
        let granted = Vec::from_iter(granted.map(|rule| rule.path));
        let remotes = git.as_ref().filter(|_| spec.owner().is_users());
        let remotes = remotes.map(|git| Remotes::read(spec, git, &own.home, &granted, &changeable));
        let host_git = remotes.as_ref().map(|remotes| JailConfig::new(remotes, &own.run)).unwrap_or_default();
        let has_routes = spec.network().has_routes();
        let untrusted = [&changeable, spec.formerly_writable(), std::slice::from_ref(&own.cache)].concat();
        let mut provision = profiles::provide(&ProfileInputs {
            host,
            workspace: &workspace.root,
            cwd: if workspace.cwd.is_dir() { &workspace.cwd } else { &workspace.root },
            git_dir: git.as_ref().map(|git| git.own.as_path()),
            writable: &changeable,
            plantable: &untrusted,
            is_read_only: spec.is_read_only(),
            granted: &granted,
            online: mode != Network::Off,
            toolchains_only: matches!(spec.owner(), Owner::Skill(_)),
            limits_reading: spec.managed().is_some_and(|policy| policy.limits_reading()),
            proxy_port,
            registries: &spec.network().registries,
            has_routes,
            host_git: &host_git,
            ssh_agent: host
                .var(SSH_AGENT)
                .map(Path::new)
                .filter(|it| sockets.iter().any(|rule| rule.path == *it)),
            on_macos: spec.backends() == Backend::Seatbelt.alone(),
            cache_dir: &own.cache,
            copies_dir: &own.run,
            scratch_dir: &own.scratch(),
            configured: spec.profiles(),
            extra: &spec.grants().extra_profiles,
            withdrawn: &spec.restrictions().withdrawn_profiles,
            git_excludes: &own.git_excludes(),
            git_mask_config: &own.git_mask_config(),
            git_attributes: &own.git_attributes(),
        })?;

        let mut builder = PolicyBuilder::new(untrusted.clone());
        let others = [Access::Read, Access::Device, Access::Socket, Access::Hidden, Access::ReadOnly];
        let others = others.into_iter().flat_map(|access| spec.paths(access));
        rules.into_iter().chain(others).try_for_each(|rule| builder.add_rule(rule))?;
        add_own_folders(&mut builder, spec, own)?;
        let mut files = add_profiles(&mut builder, &mut provision, spec, own)?;
        let network = NetworkAccess::resolve(spec, provision.presets, provision.mirrors)?;
        let authority =
            has_routes.then(|| Authority::new(&provision.certificates).map(Arc::new)).transpose()?;
        files.extend(
            authority.iter().flat_map(|it| {
                [(own.run.join(BUNDLE), it.bundle()), (own.run.join(KEYSTORE), it.keystore())]
            }),
        );
        let mut policy = Policy {
            patterns: spec.patterns()?,
            unmatched_name: ".git".into(),
            network: mode,
            host_ports: network.host_ports.iter().copied().chain(proxy_port).collect(),
            published_ports: network.published_ports.clone(),
            shares_loopback: network.loopback == Loopback::Shared,
            budget: spec.restrictions().resources.into(),
            override_ownership: has_foreign_owner(&changeable),
            ..builder.finish()
        };

        if host_git.needs_service {
            let (path, source) =
                (AbsPath::new(own.run.join(SOCKET))?, Source::BuiltIn("git through the host".into()));
            policy.rules.push(Rule { path, access: Access::Socket, source });
        }

        let (mut notices, mut env) = (provision.notices, provision.env);
        let absent = sockets.iter().filter(|socket| !socket.path.exists());
        notices.extend(absent.map(|socket| format!("{SOCKETS_KEY}: there is no {}", socket.path.display())));
        notices.extend(spec.unmatched_notice());
        notices.extend(
            (!spec.withheld().is_empty())
                .then(|| format!("{} does not allow {}", managed_source(), spec.withheld().join(", "))),
        );
        if mode == Network::On && !spec.network().routes.is_empty() {
            notices.push(format!(
                "{ROUTES_KEY} has no effect while the network is on; it needs the allowlist mode"
            ));
        }
        notices.extend(workspace.why_git_fails(git.as_ref(), &policy));
        env.insert(SKILLS_VARIABLE.into(), store::skill_copies(&own.run).into());
        env.extend(proxy_port.into_iter().flat_map(|port| network.proxy_variables(port)));

        // A folder that is no longer granted can still be readable, as in /opt.
        let is_still_shown = |folder: &&PathBuf| {
            !files::is_within_any(folder, &changeable) && policy.can_read(folder).is_allowed()
        };
        let searched =
            folders.iter().chain(spec.formerly_writable().iter().filter(is_still_shown)).cloned().collect();
        let git_folder = git.as_ref().map(|git| git.common.clone());
        let commit_notices =
            git.map(|git| CommitNotices::new(git, &provision.user_git_config, provision.git_can_sign));
        let signer = remotes
            .as_ref()
            .filter(|_| host_git.signer.is_some())
            .map(|it| Signer::new(&provision.user_git_config, it));
        let guarded_area = GuardedArea {
            git_template: git_template(spec, &provision.user_git_config),
            folders,
            changeable,
            home: host.home.clone(),
            user_git_config: provision.user_git_config,
            git_folder,
            shared_temp: Vec::new(),
            unguarded: own.home.clone(),
            settings: provision.guarded,
            asked: policy.clone(),
        };
        let (programs, mut env) = (TrustedPrograms::new(host, untrusted), environment::inside(spec, env)?);
        env.extend(network.placeholders(&provision.placeholders));
        Ok(Self {
            launcher: Launcher { backends: spec.backends(), programs, policy, env },
            profiles: provision.names,
            network,
            notices,
            remotes,
            signer,
            needs_git_service: host_git.needs_service,
            authority,
            guarded_area,
            searched,
            secrets: provision.secrets,
            hints: provision.hints,
            commit_notices,
            files,
            programs: provision.programs,
            seeds: provision.seeds,
            user_git_excludes: provision.user_git_excludes,
            own_git_excludes: provision.own_git_excludes,
            user_git_attributes: provision.user_git_attributes,
        })
    }
}

impl WritableFolders {
    /// Refuses a dangerous one.
    fn of(spec: &JailSpec, git_folder: Option<&Path>) -> Result<Self> {
        let built_in = |path: &Path, what: &str| PathRule {
            path: path.into(),
            access: Access::Write,
            source: Source::BuiltIn(what.into()),
        };
        let checked = |PathRule { path, source, .. }: &PathRule| {
            let folder =
                ResolvedPath::to(path).with_context(|| format!("cannot use {}", path.display()))?.end;
            roots::refuse_if_dangerous(&folder, &source.to_string(), spec.host()).map(|()| folder)
        };
        let mut rules = vec![built_in(&spec.workspace().root, "the workspace")];
        rules.extend(spec.paths(Access::Write));
        let folders = rules.iter().map(checked).collect::<Result<Vec<_>>>()?;
        let mut changeable = folders.clone();
        if let Some(git_folder) = git_folder.filter(|it| !files::is_within_any(it, &folders)) {
            let rule = built_in(git_folder, "the repository's git folder");
            changeable.push(checked(&rule)?);
            rules.push(rule);
        }
        if spec.is_read_only() {
            rules.iter_mut().for_each(|rule| rule.access = Access::Read);
        }
        Ok(Self { rules, folders, changeable })
    }
}

fn add_own_folders(builder: &mut PolicyBuilder, spec: &JailSpec, own: &JailFolders) -> Result<()> {
    let (host, built_in) = (spec.host(), |what: &str| Source::BuiltIn(what.into()));
    // A home can lie in a readable folder, such as /opt. Some service accounts have /bin as theirs.
    let home = ResolvedPath::to(&host.home)?.end;
    if !roots::is_system_folder(&home) && !builder.is_granted_by_name(&home) {
        builder.restrict(&host.home, Access::Hidden, built_in("the home folder"))?;
    }
    for path in [&host.autohand_home, &own.home] {
        builder.restrict(path, Access::Hidden, built_in(OWN_SETTINGS))?;
    }
    builder.grant(&own.run, Access::Read, built_in("scrubbed copies and stand-ins"))?;
    builder.grant(&own.scratch(), Access::Write, built_in("this session's git config"))?;
    builder.grant(&own.cache, Access::Write, built_in("the project's private cache"))
}

/// Returns the files that the rules need.
fn add_profiles(
    builder: &mut PolicyBuilder,
    provision: &mut Provision,
    spec: &JailSpec,
    own: &JailFolders,
) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    for (paths, access) in [(&provision.read, Access::Read), (&provision.devices, Access::Device)] {
        for (path, source) in paths {
            // The jail's git starts autohand as its helper.
            let is_permitted = spec.is_permitted(|it| {
                it.allows_toolchain(path, &access) || std::env::current_exe().is_ok_and(|it| it == *path)
            });
            if is_permitted && !builder.spec_hides(path) {
                // A profile lists what may be there. What cannot be granted is simply not seen.
                let _ = builder.grant(path, access.clone(), source.clone());
            }
        }
    }
    for (paths, access) in [(&provision.hide, Access::Hidden), (&provision.read_only, Access::ReadOnly)] {
        for (path, source) in paths {
            if !builder.is_granted_by_name(&ResolvedPath::to(path)?.end) {
                builder.restrict(path, access.clone(), source.clone())?;
            }
        }
    }
    provision.redirects.iter().try_for_each(|(name, copy)| builder.redirect(name, copy))?;
    let mut files = std::mem::take(&mut provision.copies);
    for (path, contents, source) in std::mem::take(&mut provision.stand_ins) {
        if !builder.spec_hides(&path) {
            builder.restrict(&path, Access::StandIn(AbsPath::new(own.stand_in(&path))?), source)?;
            files.push((own.stand_in(&path), contents));
        }
    }
    Ok(files)
}

/// The folder whose hooks `git init` copies.
fn git_template(spec: &JailSpec, user_config: &[ConfigEntry]) -> Option<PathBuf> {
    let configured = user_config.iter().rfind(|entry| entry.is("init", "templatedir"));
    let configured = configured.and_then(|entry| Some(files::path_from(entry.value.as_deref()?)));
    let path = spec.host().var("GIT_TEMPLATE_DIR").map(PathBuf::from).or(configured)?;
    Some(files::anchored(&path, Path::new(""), &spec.host().home))
}

/// Container CI runs as root on a checkout that belongs to the runner's account.
fn has_foreign_owner(folders: &[PathBuf]) -> bool {
    let is_foreign = |path: &Path| path.symlink_metadata().is_ok_and(|metadata| metadata.uid() != 0);
    let has_foreign_entry =
        |folder: &Path| folder.read_dir().into_iter().flatten().flatten().any(|it| is_foreign(&it.path()));
    rustix::process::geteuid().is_root()
        && folders.iter().any(|folder| folder.ancestors().any(is_foreign) || has_foreign_entry(folder))
}
