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
mod inputs;
pub mod mask_filter;
mod mirrors;
mod npm;
mod pnpm;
mod project;
mod provision;
mod routes;
mod schema;
mod search_path;
mod secrets;
pub mod seed;
mod signing;
mod template;
mod xdg;

use nix::unistd::geteuid;

use self::catalog::{KnownProfile, Selection};
pub use self::catalog::{
    absolute_if_file, built_in_guarded, built_in_presets, built_in_secrets, files_among, own_guarded, presets,
};
use self::expander::{Expander, FETCH_PROXY};
pub use self::git::config_files as user_git_configs;
pub use self::guarded::GuardedSettings;
pub use self::inputs::ProfileInputs;
pub use self::mirrors::RegistryMirror;
pub use self::provision::{CertificateFile, Hints, Provision};
pub use self::routes::routes_of;
pub use self::schema::Downloads;
use self::schema::{Profile, ProfileRules};
use self::search_path::SearchPath;
pub use self::secrets::{SecretKind, SecretKinds};

pub fn provide(inputs: &ProfileInputs) -> anyhow::Result<Provision> {
    let search_path = SearchPath::scan(inputs);
    let catalog = catalog::choose(inputs, &search_path)?;
    let home = inputs.host.home.canonicalize().unwrap_or_else(|_| inputs.host.home.clone());
    let mut provision = Provision {
        home,
        presets: catalog::presets_of(&catalog),
        guarded: catalog::guarded_by(&catalog),
        secrets: catalog::secrets_of(&catalog),
        ..Provision::default()
    };
    let mut secrets = Vec::new();
    let mut found_configs = Vec::new();
    let mut unused = Vec::new();
    for KnownProfile { name, profile, file, selection } in &catalog {
        let mut expander = Expander::new(inputs, &search_path, name, profile);
        if let Some(file) = file {
            provision.protect(inputs, file, expander.source());
        }
        if *selection == Selection::Unused {
            let rules = rules_in_force(profile, Selection::InUse, inputs);
            secrets.extend(rules.flat_map(|rules| expander.sourced_paths(&rules.hide)));
            unused.push((profile, expander));
            continue;
        }
        provision.names.push(name.clone());
        routes::missing_key_notice(name, profile, inputs.host)
            .into_iter()
            .for_each(|it| provision.notice(it));
        provision.hints.downloads.extend_from_slice(&profile.downloads);
        provision.hints.routine.extend_from_slice(&profile.routine);
        for config in &profile.config {
            found_configs.extend(configs::show(config, &mut expander, &mut provision));
        }
        provision.mirrors.extend(mirrors::find(profile, &expander));
        for (host, names) in &profile.placeholders {
            provision
                .placeholders
                .extend(names.iter().map(|name| (host.to_ascii_lowercase(), name.as_str().into())));
        }
        for rules in rules_in_force(profile, *selection, inputs) {
            if inputs.has_routes {
                expander
                    .paths(&rules.certificates)
                    .iter()
                    .for_each(|file| provision.add_certificates(inputs, file));
            }
            for (path, source) in expander.sourced_paths(&rules.read) {
                provision.grant(inputs, path, source);
            }
            for (path, source) in expander.sourced_paths(&rules.as_own) {
                provision.show_as_own(inputs, path, source);
            }
            provision.devices.extend(expander.sourced_paths(&rules.devices));
            secrets.extend(expander.sourced_paths(&rules.hide));
            environment::apply(rules, &expander, &mut provision);
            for cache in &rules.cache {
                let seed = caches::prepare(cache, *selection == Selection::InUse, &expander, &mut provision);
                match cache.is_pnpm_store.then(|| search_path.folder_of("pnpm")).flatten() {
                    Some(folder) => pnpm::wrap(&folder.join("pnpm"), cache, seed, &expander, &mut provision),
                    None => provision.seeds.extend(seed),
                }
            }
        }
    }
    search_path.grant_tools(&mut secrets, &mut provision);
    git::provide(inputs, &search_path, &mut provision);
    if inputs.proxy_port.is_some() {
        provision.copies.push((inputs.copies_dir.join(FETCH_PROXY.0), FETCH_PROXY.1.into()));
    }

    // Only now is it known which secrets the grants would uncover.
    for (profile, expander) in &unused {
        for config in &profile.config {
            found_configs.extend(configs::find_exposed(config, expander, &mut provision));
        }
    }
    configs::place_stand_ins(inputs, found_configs, &mut provision);
    provision.hide_exposed(inputs, secrets);
    xdg::provide(inputs, &mut provision);
    Ok(provision)
}

fn rules_in_force<'a>(
    profile: &'a Profile,
    selection: Selection,
    inputs: &ProfileInputs,
) -> impl Iterator<Item = &'a ProfileRules> {
    let macos = inputs.on_macos.then_some(&profile.macos);
    let network = if inputs.online { &profile.online } else { &profile.offline };
    let proxied = inputs.proxy_port.map(|_| &profile.proxied);
    let as_root = geteuid().is_root().then_some(&profile.as_root);
    let in_use = (selection == Selection::InUse).then_some(&profile.in_use);
    [&profile.jail, network]
        .into_iter()
        .chain(proxied)
        .chain(macos)
        .chain(as_root)
        .chain(in_use)
        .chain(inputs.is_read_only.then_some(&profile.read_only))
}
