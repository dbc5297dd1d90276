//! Finds the profiles, built in and the user's own, and chooses among them.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};

use super::files;
use super::guarded::GuardedSettings;
use super::inputs::ProfileInputs;
use super::project::ProjectNames;
use super::schema::Profile;
use super::search_path::SearchPath;
use super::secrets::SecretKinds;
use crate::base::host::Host;
use crate::base::text::parse_toml;
use crate::base::{self, wildcard};
use crate::broker::settings::Presets;

/// Name and JSON, sorted by name.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

/// A place can be defined by another, so this bounds the depth of the recursion.
const MAX_PLACES: usize = 200;

pub struct KnownProfile {
    pub name: String,
    pub profile: Profile,
    /// `None` if built in.
    pub file: Option<PathBuf>,
    pub selection: Selection,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    /// The profile grants nothing, but its secrets are still hidden.
    Unused,
    /// The tool is on `PATH`.
    Installed,
    /// The project has its files, or the user named it. Only then is a cache worth seeding.
    InUse,
}

/// Later profiles override the variables of earlier ones, so the user's come last.
pub fn choose(inputs: &ProfileInputs, search_path: &SearchPath) -> Result<Vec<KnownProfile>> {
    let writable = [inputs.writable, &[inputs.cache_dir.into()]].concat();
    let mut all = catalog(inputs.host, &writable)?;
    let mut names = Vec::from_iter(inputs.extra.iter().filter(|given| !names_a_file(given)));
    names.extend(inputs.configured.unwrap_or_default());
    if let Some(name) = names.iter().find(|&&name| !all.iter().any(|known| known.name == *name)) {
        bail!(unknown(name, &all));
    }
    let project = ProjectNames::scan(inputs);
    for KnownProfile { name, profile: Profile { when, .. }, selection, file } in &mut all {
        let is_toolchain =
            file.is_none() && (when.always || !when.commands.is_empty() || !when.files.is_empty());
        if inputs.toolchains_only && !is_toolchain {
            continue;
        }
        let is_candidate = inputs.configured.is_none() || when.part_of.iter().any(|it| names.contains(&it));
        let is_named = when.always || names.contains(&&*name);
        if is_named || (is_candidate && when.files.iter().any(|pattern| project.has(pattern))) {
            *selection = Selection::InUse;
        } else if is_candidate && when.commands.iter().any(|it| search_path.folder_of(it).is_some()) {
            *selection = Selection::Installed;
        }
    }
    all.sort_by_key(|listed| (listed.file.is_some(), !listed.profile.when.always));
    for file in inputs.withdrawn {
        all.push(load(file.clone(), &writable)?);
    }
    for file in files_among(inputs.extra) {
        all.push(KnownProfile { selection: Selection::InUse, ..load(file, &writable)? });
    }
    let own = all.iter_mut().filter(|known| inputs.limits_reading && known.file.is_some());
    own.for_each(|known| known.profile.drop_copies());
    Ok(all)
}

/// What `--sandbox-profile` was given, with a file's path made absolute.
pub fn absolute_if_file(given: &str, folder: &Path) -> String {
    if names_a_file(given) { folder.join(given).to_string_lossy().into() } else { given.into() }
}

fn names_a_file(given: &str) -> bool {
    given.contains('/') || given.ends_with(".toml")
}

pub fn files_among(given: &[String]) -> impl Iterator<Item = PathBuf> {
    given.iter().filter(|given| names_a_file(given)).map(PathBuf::from)
}

/// The domain presets of every profile, chosen or not. `extra` is as in [`ProfileInputs`].
pub fn presets(host: &Host, extra: &[String], writable: &[PathBuf]) -> Result<Presets> {
    let mut all = catalog(host, writable)?;
    for file in files_among(extra) {
        all.push(load(file, writable)?);
    }
    Ok(presets_of(&all))
}

/// `names` is as `extra` in [`ProfileInputs`]. One that is unknown is reported when the profiles are chosen.
pub fn named(host: &Host, names: &[String], writable: &[PathBuf]) -> Result<Vec<KnownProfile>> {
    let listed = catalog(host, writable)?.into_iter().filter(|known| names.contains(&known.name));
    listed.map(Ok).chain(files_among(names).map(|file| load(file, writable))).collect()
}

/// The guarded settings of the built-in profiles.
pub fn built_in_guarded() -> Result<GuardedSettings> {
    Ok(guarded_by(&built_in()?))
}

pub fn built_in_presets() -> Result<Presets> {
    Ok(presets_of(&built_in()?))
}

pub fn built_in_secrets() -> Result<SecretKinds> {
    Ok(secrets_of(&built_in()?))
}

pub fn secrets_of(profiles: &[KnownProfile]) -> SecretKinds {
    SecretKinds::of(profiles.iter().map(|known| &known.profile.secrets))
}

/// The guarded settings that the user's own profiles add. `extra` is as in [`ProfileInputs`].
pub fn own_guarded(host: &Host, extra: &[String], writable: &[PathBuf]) -> Result<GuardedSettings> {
    let own = own_files(host).chain(files_among(extra)).map(|file| load(file, writable));
    Ok(guarded_by(&own.collect::<Result<Vec<_>>>()?))
}

pub fn guarded_by(profiles: &[KnownProfile]) -> GuardedSettings {
    GuardedSettings(
        profiles.iter().flat_map(|known| &known.profile.guarded).map(|it| it.as_str().into()).collect(),
    )
}

pub fn presets_of(profiles: &[KnownProfile]) -> Presets {
    let mut presets = Presets::new();
    for (name, domains) in profiles.iter().flat_map(|known| &known.profile.presets) {
        presets
            .entry(name.to_ascii_lowercase())
            .or_default()
            .domains
            .extend(domains.iter().map(|it| it.0.clone()));
    }
    for (name, registry) in profiles.iter().flat_map(|known| &known.profile.registries) {
        let preset = presets
            .get_mut(&name.to_ascii_lowercase())
            .filter(|_| !(registry.open_on_macos && cfg!(target_os = "macos")));
        preset.into_iter().for_each(|preset| preset.requests.extend_from_slice(&registry.allow));
    }
    presets
}

fn built_in() -> Result<Vec<KnownProfile>> {
    let parse = |&(name, text): &(&str, &str)| {
        let profile = serde_json::from_str(text)
            .with_context(|| format!("the built-in sandbox profile {name} is broken"))?;
        Ok(KnownProfile { name: name.into(), profile, file: None, selection: Selection::Unused })
    };
    BUILT_IN.iter().map(parse).collect()
}

fn own_files(host: &Host) -> impl Iterator<Item = PathBuf> {
    // Editors and macOS leave hidden files beside the real ones.
    let is_hidden = |file: &PathBuf| file.file_name().is_some_and(|name| wildcard::matches_name(".*", name));
    wildcard::expand(&host.autohand_home, "sandbox-profiles/*.toml")
        .into_iter()
        .filter(move |it| !is_hidden(it))
}

fn catalog(host: &Host, writable: &[PathBuf]) -> Result<Vec<KnownProfile>> {
    let mut all = built_in()?;
    for file in own_files(host) {
        let own = load(file.clone(), writable)?;
        ensure!(
            !all.iter().any(|known| known.name == own.name && known.profile.when.always),
            "{}: the profile {} cannot be replaced; give yours another name",
            file.display(),
            own.name,
        );
        all.retain(|known| known.name != own.name);
        all.push(own);
    }
    Ok(all)
}

fn load(file: PathBuf, writable: &[PathBuf]) -> Result<KnownProfile> {
    let read = || {
        let bytes = base::files::read(&files::resolve_trusted(&file, &|link| {
            base::files::is_within_any(link, writable)
        })?)?;
        let profile: Profile = parse_toml(str::from_utf8(&bytes).context("it is not UTF-8")?)?;
        ensure!(profile.places.len() <= MAX_PLACES, "it has more than {MAX_PLACES} places");
        Ok(profile)
    };
    let profile = read().with_context(|| format!("cannot use the sandbox profile {}", file.display()))?;
    let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(KnownProfile { name, profile, file: Some(file), selection: Selection::Unused })
}

fn unknown(name: &str, all: &[KnownProfile]) -> String {
    let names: Vec<&str> = all.iter().map(|known| known.name.as_str()).collect();
    format!("there is no sandbox profile named {name:?}; the profiles are {}", names.join(", "))
}
