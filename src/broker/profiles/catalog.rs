//! Finds the profiles, built in and the user's own, and chooses among them.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::project::ProjectNames;
use super::schema::Profile;
use super::search_path::SearchPath;
use super::{ProfileInputs, files};
use crate::base::wildcard;

/// Name and JSON, sorted by name.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

/// Each can be defined by the next, and is looked up by recursion.
const MAX_PLACES: usize = 200;

pub struct KnownProfile {
    pub name: String,
    pub profile: Profile,
    /// `None` if built in.
    pub file: Option<PathBuf>,
    pub usage: Selection,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    /// It grants nothing, but still keeps its secrets.
    Unused,
    /// The tool is on `PATH`.
    Installed,
    /// The project has its files, or the user named it. Only then is a cache worth seeding.
    InUse,
}

/// Later profiles override the variables of earlier ones, so the user's come last.
pub fn choose(context: &ProfileInputs, search_path: &SearchPath) -> Result<Vec<KnownProfile>> {
    let mut all = catalog(context)?;
    let (files, mut names): (Vec<&String>, Vec<&String>) =
        context.extra.iter().partition(|given| given.contains('/') || given.ends_with(".toml"));
    names.extend(context.configured.unwrap_or_default());
    if let Some(name) = names.iter().find(|&&name| !all.iter().any(|known| known.name == *name)) {
        bail!(unknown(name, &all));
    }
    let project = ProjectNames::survey(context);
    for KnownProfile { name, profile: Profile { when, .. }, usage, file } in &mut all {
        let is_toolchain =
            file.is_none() && (when.always || !when.commands.is_empty() || !when.files.is_empty());
        if context.toolchains_only && !is_toolchain {
            continue;
        }
        let is_candidate = context.configured.is_none() || when.part_of.iter().any(|it| names.contains(&it));
        let is_named = when.always || names.contains(&&*name);
        if is_named || (is_candidate && when.files.iter().any(|pattern| project.has(pattern))) {
            *usage = Selection::InUse;
        } else if is_candidate && when.commands.iter().any(|it| search_path.folder_of(it).is_some()) {
            *usage = Selection::Installed;
        }
    }
    all.sort_by_key(|listed| (listed.file.is_some(), !listed.profile.when.always));
    for file in files {
        all.push(KnownProfile { usage: Selection::InUse, ..load(context, context.cwd.join(file))? });
    }
    Ok(all)
}

fn catalog(context: &ProfileInputs) -> Result<Vec<KnownProfile>> {
    let mut all = Vec::new();
    for &(name, text) in BUILT_IN {
        let profile = serde_json::from_str(text)
            .with_context(|| format!("the built-in sandbox profile {name} is broken"))?;
        all.push(KnownProfile { name: name.into(), profile, file: None, usage: Selection::Unused });
    }
    for file in wildcard::expand(&context.host.autohand_home, "sandbox-profiles/*.toml") {
        // Editors and macOS leave hidden files beside the real ones.
        if file.file_name().is_some_and(|name| wildcard::matches_name(".*", name)) {
            continue;
        }
        let own = load(context, file.clone())?;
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

fn load(context: &ProfileInputs, file: PathBuf) -> Result<KnownProfile> {
    let read = || {
        let bytes = files::read(context, &file)?;
        let profile = parse(str::from_utf8(&bytes).context("it is not UTF-8")?)?;
        ensure!(profile.places.len() <= MAX_PLACES, "it has more than {MAX_PLACES} places");
        Ok(profile)
    };
    let profile = read().with_context(|| format!("cannot use the sandbox profile {}", file.display()))?;
    let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(KnownProfile { name, profile, file: Some(file), usage: Selection::Unused })
}

fn parse(text: &str) -> Result<Profile> {
    toml::from_str(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        anyhow!("line {}: {}", 1 + before.filter(|&byte| byte == b'\n').count(), error.message())
    })
}

fn unknown(name: &str, all: &[KnownProfile]) -> String {
    let names: Vec<&str> = all.iter().map(|known| known.name.as_str()).collect();
    format!("there is no sandbox profile named {name:?}; the profiles are {}", names.join(", "))
}
