//! What each toolchain needs in the jail: folders to read, variables, scrubbed configs and caches.
//!
//! The knowledge is in `sandbox-profiles/`. This module chooses among those files and turns them
//! into a [`Provision`]. It reads the host and writes nothing.

mod caches;
mod cargo;
mod catalog;
mod configs;
mod environment;
mod files;
mod git;
mod project;
mod schema;
mod scope;
mod search_path;
pub mod seed;
mod template;
mod wildcard;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use autohand_sandbox::Source;
use nix::unistd::{AccessFlags, access, geteuid};

use self::catalog::Chosen;
use self::schema::{Profile, Rules};
use self::scope::Scope;
use self::search_path::SearchPath;
use crate::host::Host;
use crate::scrub;

pub struct Context<'a> {
    pub host: &'a Host,
    pub workspace: &'a Path,
    pub cwd: &'a Path,
    pub git_dir: Option<&'a Path>,
    /// The workspace and the added folders.
    pub writable: &'a [PathBuf],
    pub online: bool,
    /// The project's private cache. The jail controls its contents, so nothing in it is opened here.
    pub cache_dir: &'a Path,
    /// Where [`Provision::copies`] go. Read-only in the jail.
    pub copies_dir: &'a Path,
    /// `sandbox.profiles`. `None` chooses from the project's files and `PATH`.
    pub configured: Option<&'a [String]>,
    /// The names and files given with `--sandbox-profile`.
    pub extra: &'a [String],
    /// The file that the jail's git takes as `core.excludesFile`.
    pub git_excludes: &'a Path,
}

impl Context<'_> {
    fn jail_can_write(&self, path: &Path) -> bool {
        path.starts_with(self.cache_dir) || self.writable.iter().any(|folder| path.starts_with(folder))
    }
}

/// Paths are absolute, but may hold symlinks.
#[derive(Debug, Default)]
pub struct Provision {
    pub names: Vec<String>,
    pub read: Vec<(PathBuf, Source)>,
    pub devices: Vec<(PathBuf, Source)>,
    pub hide: Vec<(PathBuf, Source)>,
    /// Files in writable folders that shaped this provision. The jail must not change them, or it
    /// would choose what the next jail sees.
    pub read_only: Vec<(PathBuf, Source)>,
    /// The jail's whole environment.
    pub env: BTreeMap<OsString, OsString>,
    /// Files to write in [`Context::copies_dir`].
    pub copies: Vec<(PathBuf, Vec<u8>)>,
    /// Host files, and what each reads as.
    pub stand_ins: Vec<(PathBuf, Vec<u8>, Source)>,
    /// The arguments of each [`seed::run`] that is due.
    pub seeds: Vec<Vec<OsString>>,
    pub notices: Vec<String>,
    /// The system's and the user's entries with their includes, unscrubbed. The last value wins.
    pub user_git_config: Vec<scrub::git::Entry>,
    /// The user's global ignore patterns.
    pub user_git_excludes: Vec<u8>,
}

pub fn provide(context: &Context) -> anyhow::Result<Provision> {
    let search_path = SearchPath::scan(context);
    let chosen = catalog::choose(context, &search_path)?;
    let mut provision = Provision::default();
    let mut secrets = Vec::new();
    let mut shown_configs = Vec::new();
    for Chosen { name, profile, file, in_use } in &chosen {
        let mut scope = Scope::new(context, &search_path, name, profile);
        provision.names.push(name.clone());
        if let Some(file) = file {
            provision.protect(context, file, scope.source());
        }
        for config in &profile.config {
            shown_configs.extend(configs::show(config, &mut scope, &mut provision));
        }
        for rules in rules_in_force(profile, context) {
            let found = |templates| scope.paths(templates).into_iter().map(|path| (path, scope.source()));
            for (path, source) in found(&rules.read) {
                provision.grant(path, source);
            }
            provision.devices.extend(found(&rules.devices));
            secrets.extend(found(&rules.hide));
            environment::apply(rules, &scope, &mut provision);
            for cache in &rules.cache {
                caches::prepare(cache, *in_use, &scope, &mut provision);
            }
        }
    }
    // What follows depends on all that the profiles grant.
    search_path.grant_tools(&secrets, &mut provision);
    git::provide(context, &search_path, &mut provision);
    configs::place_stand_ins(context, shown_configs, &mut provision);
    provision.hide_exposed(context, secrets);
    Ok(provision)
}

fn rules_in_force<'a>(profile: &'a Profile, context: &Context) -> impl Iterator<Item = &'a Rules> {
    let network = if context.online { &profile.online } else { &profile.offline };
    [&profile.jail, network].into_iter().chain(geteuid().is_root().then_some(&profile.as_root))
}

impl Provision {
    /// Skips what is readable already, since each grant costs a mount.
    fn grant(&mut self, path: PathBuf, source: Source) {
        let leads_elsewhere = || path.canonicalize().is_ok_and(|real| !self.covers(&real));
        if !self.covers(&path) || (!self.read.iter().any(|(known, _)| *known == path) && leads_elsewhere()) {
            self.read.push((path, source));
        }
    }

    /// Whether `path`, as written, is in a granted folder.
    fn covers(&self, path: &Path) -> bool {
        self.read.iter().any(|(folder, _)| files::is_within(path, folder))
    }

    /// Whether the grants would let the jail read `path`, under this name or its real one.
    fn exposes(&self, path: &Path) -> bool {
        self.covers(path) || path.canonicalize().is_ok_and(|real| self.covers(&real))
    }

    fn protect(&mut self, context: &Context, file: &Path, source: Source) {
        if let Some(real) = file.canonicalize().ok().filter(|real| context.jail_can_write(real)) {
            self.read_only.push((real, source));
        }
    }

    /// A secret needs a rule only if this user can read it and something granted holds it.
    fn hide_exposed(&mut self, context: &Context, secrets: Vec<(PathBuf, Source)>) {
        let real_grants: Vec<PathBuf> = self.real_grants(context);
        for (path, source) in secrets {
            let Ok(real) = path.canonicalize() else { continue };
            let is_open = |flags| access(&real, flags).is_ok();
            let exposed = real_grants.iter().any(|folder| files::is_within(&real, folder));
            if exposed && (is_open(AccessFlags::R_OK) || is_open(AccessFlags::X_OK)) {
                self.hide.push((path, source));
            }
        }
    }

    fn real_grants(&self, context: &Context) -> Vec<PathBuf> {
        let granted = self.read.iter().filter_map(|(path, _)| path.canonicalize().ok());
        granted.chain(context.writable.iter().cloned()).collect()
    }
}
