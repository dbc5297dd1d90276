//! What each toolchain needs in the jail: folders to read, variables, scrubbed configs and caches.
//!
//! The knowledge is in `sandbox-profiles/`. This module chooses among those files and turns them
//! into a [`Provision`]. It reads the host and writes nothing.

mod caches;
mod cargo;
mod catalog;
mod configs;
mod environment;
mod expander;
mod files;
mod git;
mod guarded;
mod npm;
mod project;
mod schema;
mod search_path;
pub mod seed;
mod signing;
mod template;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use autohand_sandbox::Source;
use nix::unistd::{AccessFlags, access, geteuid};

use self::catalog::{KnownProfile, Selection};
pub use self::catalog::{absolute_if_file, guarded_settings, presets};
use self::expander::Expander;
pub use self::guarded::GuardedSettings;
pub use self::schema::Downloads;
use self::schema::{Profile, ProfileRules};
use self::search_path::SearchPath;
use super::settings::Presets;
use crate::base::host::Host;
use crate::base::scrub;

/// Service accounts have their homes in these. They are granted even so, and the broker hides the home.
const MAY_HOLD_HOME: [&str; 5] = ["/usr", "/opt", "/etc", "/bin", "/sbin"];

/// What makes `fetch` use a proxy in the Node.js versions that have no switch for it.
const FETCH_PROXY: (&str, &str) =
    ("fetch-proxy.cjs", include_str!("../../../sandbox-profiles/fetch-proxy.cjs"));

/// What helps to explain a denial.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub downloads: Vec<Downloads>,
    pub routine: Vec<String>,
}

pub struct ProfileInputs<'a> {
    pub host: &'a Host,
    pub workspace: &'a Path,
    pub cwd: &'a Path,
    pub git_dir: Option<&'a Path>,
    /// The workspace and the added folders.
    pub writable: &'a [PathBuf],
    pub online: bool,
    /// The user's own profiles, and those that are used only when named, grant nothing.
    pub toolchains_only: bool,
    /// Where the allowlist's proxy listens on loopback.
    pub proxy_port: Option<u16>,
    /// The user's ssh-agent, if the jail may connect to it.
    pub ssh_agent: Option<&'a Path>,
    /// macOS cannot mount a scrubbed copy over a config, so a config is shown as it is, or not at all.
    pub on_macos: bool,
    /// The project's private cache. The jail controls its contents, so nothing in it is opened here.
    pub cache_dir: &'a Path,
    /// Where [`Provision::copies`] go. Read-only in the jail.
    pub copies_dir: &'a Path,
    /// For copies that the jail may change. It lasts as long as the session.
    pub scratch_dir: &'a Path,
    /// `sandbox.profiles`. `None` chooses from the project's files and `PATH`.
    pub configured: Option<&'a [String]>,
    /// Further profiles: names, and the absolute paths of files.
    pub extra: &'a [String],
    /// The file that the jail's git takes as `core.excludesFile`.
    pub git_excludes: &'a Path,
}

impl ProfileInputs<'_> {
    fn jail_can_write(&self, path: &Path) -> bool {
        path.starts_with(self.cache_dir) || self.writable.iter().any(|folder| path.starts_with(folder))
    }
}

/// Paths are absolute, but may hold symlinks.
#[derive(Debug, Default)]
pub struct Provision {
    pub names: Vec<String>,
    /// The domain presets of every profile, chosen or not.
    pub presets: Presets,
    pub hints: Hints,
    pub guarded: GuardedSettings,
    pub read: Vec<(PathBuf, Source)>,
    pub devices: Vec<(PathBuf, Source)>,
    pub hide: Vec<(PathBuf, Source)>,
    /// Files in writable folders that shaped this provision. The jail must not change them, or it
    /// would choose what the next jail sees.
    pub read_only: Vec<(PathBuf, Source)>,
    /// The jail's whole environment.
    pub env: BTreeMap<OsString, OsString>,
    /// Files to write in [`ProfileInputs::copies_dir`].
    pub copies: Vec<(PathBuf, Vec<u8>)>,
    /// Host files, and what each reads as.
    pub stand_ins: Vec<(PathBuf, Vec<u8>, Source)>,
    /// The arguments of each [`seed::run`] that is due.
    pub seeds: Vec<Vec<OsString>>,
    pub notices: Vec<String>,
    /// The system's and the user's entries with their includes, unscrubbed. The last value wins.
    pub user_git_config: Vec<scrub::git::ConfigEntry>,
    /// The user's global ignore patterns.
    pub user_git_excludes: Vec<u8>,
    /// Each path in `read`, and its real path.
    readable: Vec<PathBuf>,
    /// The real path of the home folder, which is never granted whole.
    home: PathBuf,
}

pub fn provide(context: &ProfileInputs) -> anyhow::Result<Provision> {
    let search_path = SearchPath::scan(context);
    let catalog = catalog::choose(context, &search_path)?;
    let home = context.host.home.canonicalize().unwrap_or_else(|_| context.host.home.clone());
    let mut provision = Provision {
        home,
        presets: catalog::presets_of(&catalog),
        guarded: catalog::guarded_by(&catalog),
        ..Provision::default()
    };
    let mut secrets = Vec::new();
    let mut found_configs = Vec::new();
    let mut unused = Vec::new();
    for KnownProfile { name, profile, file, usage } in &catalog {
        let mut scope = Expander::new(context, &search_path, name, profile);
        if let Some(file) = file {
            provision.protect(context, file, scope.source());
        }
        if *usage == Selection::Unused {
            secrets.extend(scope.sourced_paths(&profile.jail.hide));
            unused.push((profile, scope));
            continue;
        }
        provision.names.push(name.clone());
        provision.hints.downloads.extend_from_slice(&profile.downloads);
        provision.hints.routine.extend_from_slice(&profile.routine);
        for config in &profile.config {
            found_configs.extend(configs::show(config, &mut scope, &mut provision));
        }
        for rules in rules_in_force(profile, *usage, context) {
            for (path, source) in scope.sourced_paths(&rules.read) {
                provision.grant(context, path, source);
            }
            provision.devices.extend(scope.sourced_paths(&rules.devices));
            secrets.extend(scope.sourced_paths(&rules.hide));
            environment::apply(rules, &scope, &mut provision);
            for cache in &rules.cache {
                caches::prepare(cache, *usage == Selection::InUse, &scope, &mut provision);
            }
        }
    }
    search_path.grant_tools(&mut secrets, &mut provision);
    git::provide(context, &search_path, &mut provision);
    if context.proxy_port.is_some() {
        provision.copies.push((context.copies_dir.join(FETCH_PROXY.0), FETCH_PROXY.1.into()));
    }

    // Only now is it known which secrets the grants would uncover.
    for (profile, scope) in &unused {
        for config in &profile.config {
            found_configs.extend(configs::find_exposed(config, scope, &mut provision));
        }
    }
    configs::place_stand_ins(context, found_configs, &mut provision);
    provision.hide_exposed(context, secrets);
    Ok(provision)
}

fn rules_in_force<'a>(
    profile: &'a Profile,
    usage: Selection,
    context: &ProfileInputs,
) -> impl Iterator<Item = &'a ProfileRules> {
    let macos = context.on_macos.then_some(&profile.macos);
    let network = if context.online { &profile.online } else { &profile.offline };
    let proxied = context.proxy_port.map(|_| &profile.proxied);
    let as_root = geteuid().is_root().then_some(&profile.as_root);
    let in_use = (usage == Selection::InUse).then_some(&profile.in_use);
    [&profile.jail, network].into_iter().chain(proxied).chain(macos).chain(as_root).chain(in_use)
}

impl Provision {
    /// Skips what is readable already, since each grant costs a mount.
    fn grant(&mut self, context: &ProfileInputs, path: PathBuf, source: Source) {
        let Ok(real) = files::resolve(context, &path) else { return };
        let holds_home =
            self.home.starts_with(&real) && !MAY_HOLD_HOME.iter().any(|it| path == Path::new(it));
        if holds_home || (real == path && context.jail_can_write(&real)) {
            return;
        }
        if !self.covers(&path) || !self.covers(&real) {
            self.readable.extend([real, path.clone()]);
            self.read.push((path, source));
        }
    }

    /// Whether `path`, as written, is in a granted folder. A grant above the home ends at the home.
    fn covers(&self, path: &Path) -> bool {
        let in_home = files::is_within(path, &self.home);
        let mut above = self.readable.iter().filter(|folder| files::is_within(path, folder));
        above.any(|folder| !in_home || files::is_within(folder, &self.home))
    }

    /// Whether the grants let the jail read the file that `path` leads to.
    fn exposes(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| self.covers(&real))
    }

    fn notice(&mut self, text: String) {
        if !self.notices.contains(&text) {
            self.notices.push(text);
        }
    }

    fn protect(&mut self, context: &ProfileInputs, file: &Path, source: Source) {
        if let Some(real) = file.canonicalize().ok().filter(|real| context.jail_can_write(real)) {
            self.read_only.push((real, source));
        }
    }

    /// A secret needs a rule only if this user can read it and something granted holds it.
    fn hide_exposed(&mut self, context: &ProfileInputs, secrets: Vec<(PathBuf, Source)>) {
        for (path, source) in secrets {
            let Ok(real) = path.canonicalize() else { continue };
            let is_open = |flags| access(&real, flags).is_ok();
            let is_exposed = self.covers(&real) || context.jail_can_write(&real);
            if is_exposed && (is_open(AccessFlags::R_OK) || is_open(AccessFlags::X_OK)) {
                self.hide.push((path, source));
            }
        }
    }
}
