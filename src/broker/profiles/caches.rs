//! Points each tool at a private cache, and decides whether that needs seeding from the host's.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::expander::Expander;
use super::inputs::ProfileInputs;
use super::project::ProjectNames;
use super::provision::Provision;
use super::schema::{Cache, InPlace};
use super::seed::{self, SeedJob};
use super::{cargo, npm};
use crate::base::wildcard;

/// Returns the arguments of its seeding, if that is due.
pub fn prepare(
    cache: &Cache,
    in_use: bool,
    expander: &Expander,
    provision: &mut Provision,
) -> Option<Vec<OsString>> {
    let (inputs, mut seed) = (expander.inputs, None);
    let host = expander.paths(cache.host.as_slice()).into_iter().next();
    let mut folder = inputs.cache_dir.join(&cache.name);
    match host {
        // CI often keeps a cache among the project's files, where the jail can use it directly.
        Some(host) if inputs.jail_can_write(&host) => folder = host,
        Some(host) if works_in_place(cache, in_use, inputs, &host) => {
            grant_contents(cache, &host, expander, provision);
            folder = host;
        }
        host => {
            let source = host.as_deref().filter(|_| in_use);
            if let Some(source) = source {
                grant_contents(cache, source, expander, provision);
                provision.host_caches.push(source.into());
            }
            let job = SeedJob {
                from: source.map(|source| source.into()),
                to: folder.clone().into(),
                contents: cache.seed.clone(),
                configs: host.iter().flat_map(|host| config_links(cache, inputs, host)).collect(),
                npm_locks: source
                    .filter(|_| cache.narrow_by_npm_lock)
                    .and_then(|source| npm::lock_files_if_large(inputs, source)),
                cargo_locks: source
                    .filter(|_| cache.narrow_by_cargo_lock && inputs.online)
                    .and_then(|source| cargo::lock_files_if_large(inputs, source)),
                stamp: None,
            };
            let is_refreshed = refresh_on_use(cache, &job, expander, provision).is_some();
            let is_stamped = is_refreshed || job.from.is_none() || !job.contents.watch.is_empty();
            seed =
                if is_stamped { arguments_if_due(job, cache.name.as_str(), inputs) } else { job.arguments() };
        }
    }
    for name in &cache.variables {
        provision.env.insert(name.as_str().into(), folder.clone().into());
    }
    seed
}

/// See [`Cache::refreshed_by`]. `None` if the program is not wrapped.
fn refresh_on_use(
    cache: &Cache,
    job: &SeedJob,
    expander: &Expander,
    provision: &mut Provision,
) -> Option<()> {
    const SCRIPT: &str =
        r#"[ -e "$stamp" ] || "$autohand" "$seed_command" "$seed_job"; exec "$program" "$@""#;
    let name = cache.refreshed_by.as_ref().filter(|_| job.from.is_some())?.as_str();
    let program = expander.search_path.folder_of(name)?.join(name);
    if ProjectNames::scan(expander.inputs).has(&format!("{name}w")) {
        return None;
    }
    let stamp = expander.inputs.scratch_dir.join(format!("seeded-{name}.once"));
    let job = SeedJob { stamp: Some(stamp.clone().into()), ..job.clone() }.arguments();
    let values = [("program", program.as_os_str()), ("stamp", stamp.as_os_str())];
    wrap(name, SCRIPT, &values, job, expander, provision);
    Some(())
}

/// Puts `script` on the jail's `PATH` as `name`. It gets `values` as variables, and what it needs to run `seed`.
pub fn wrap(
    name: &str,
    script: &str,
    values: &[(&str, &OsStr)],
    seed: Option<Vec<OsString>>,
    expander: &Expander,
    provision: &mut Provision,
) {
    let (inputs, autohand) = (expander.inputs, std::env::current_exe().unwrap_or_default());
    let job = seed.and_then(|arguments| arguments.into_iter().next()).unwrap_or_default();
    if !job.is_empty() {
        provision.grant(inputs, autohand.clone(), expander.source());
    }
    let seeding =
        [("autohand", autohand.as_os_str()), ("seed_command", seed::COMMAND.as_ref()), ("seed_job", &job)];
    let mut text = b"#!/bin/sh\n".to_vec();
    for (name, value) in values.iter().chain(&seeding) {
        let quoted = shlex::bytes::try_quote(value.as_bytes()).unwrap_or_default();
        text.extend([name.as_bytes(), b"=", &quoted, b"\n"].concat());
    }
    text.extend(script.as_bytes());
    provision.add_programs(inputs, &[(inputs.copies_dir.join("bin").join(name), text)]);
}

fn works_in_place(cache: &Cache, in_use: bool, inputs: &ProfileInputs, host: &Path) -> bool {
    match cache.in_place {
        Some(InPlace::Offline) => !inputs.online,
        Some(InPlace::CargoUnpacked) => !inputs.online && (!in_use || cargo::is_unpacked(inputs, host)),
        None => false,
    }
}

/// Grants only the parts that are seeded, since the rest of the folder holds logs and credentials.
fn grant_contents(cache: &Cache, host: &Path, expander: &Expander, provision: &mut Provision) {
    for pattern in cache.seed.link.iter().chain(&cache.seed.copy) {
        let top = pattern.as_str().split('/').next().filter(|top| !matches!(*top, "*" | "**"));
        for path in wildcard::expand(host, top.unwrap_or_default()) {
            provision.grant(expander.inputs, path, expander.source());
        }
    }
}

fn config_links(cache: &Cache, inputs: &ProfileInputs, host: &Path) -> Vec<(OsString, OsString)> {
    let is_above = host.parent().and_then(|parent| parent.canonicalize().ok());
    if cache.searches_upward
        && is_above.is_some_and(|parent| autohand_sandbox::is_within(inputs.cwd, &parent))
    {
        return Vec::new();
    }
    let links = cache.configs.iter().map(|name| (name.as_str().into(), host.join(name)));
    links.filter(|(_, target)| target.is_file()).map(|(name, target)| (name, target.into())).collect()
}

/// The job's arguments, or `None` if it is already done. A finished job leaves a stamp file, whose name
/// is a hash of the job and of the state of the host's cache.
pub fn arguments_if_due(mut job: SeedJob, name: &str, inputs: &ProfileInputs) -> Option<Vec<OsString>> {
    if !job.has_work() {
        return None;
    }
    let mut state = DefaultHasher::new();
    job.arguments()?.hash(&mut state);
    if let Some(from) = &job.from {
        let watched = job.contents.watch.iter().flat_map(|it| wildcard::expand(from.as_ref(), it.as_str()));
        watched.for_each(|path| change_time(&path).hash(&mut state));
    }
    let locks = job.npm_locks.iter().chain(&job.cargo_locks).flatten();
    locks.for_each(|lock| change_time(lock.as_ref()).hash(&mut state));
    let stamp = inputs.cache_dir.join(format!(".seeded-{}.{:016x}", name.replace('/', "-"), state.finish()));
    // A folder that is newer than the stamp may have been emptied. Both lie directly in the
    // private cache, so looking at them follows no link and opens nothing.
    let folder = change_time(&inputs.cache_dir.join(name.split('/').next()?));
    if folder.is_some() && folder <= change_time(&stamp) {
        return None;
    }
    job.stamp = Some(stamp.into());
    job.arguments()
}

fn change_time(path: &Path) -> Option<(i64, i64)> {
    path.symlink_metadata().ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()))
}
