//! Finds the profiles, built in and the user's own, and chooses among them.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::project::Project;
use super::schema::Profile;
use super::search_path::SearchPath;
use super::{Context, files, wildcard};
use crate::scrub::MAX_CONFIG_BYTES;

/// Name and text, sorted by name.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

pub struct Chosen {
    pub name: String,
    pub profile: Profile,
    /// `None` if built in.
    pub file: Option<PathBuf>,
    /// The project has this toolchain's files, or the user named it. Only then is a cache worth seeding.
    pub in_use: bool,
}

/// Later profiles override the variables of earlier ones, so the user's come last.
pub fn choose(context: &Context, search_path: &SearchPath) -> Result<Vec<Chosen>> {
    let mut all = catalog(context)?;
    let (files, names): (Vec<&String>, Vec<&String>) =
        context.extra.iter().partition(|given| given.contains('/') || given.ends_with(".toml"));
    for name in context.configured.unwrap_or_default().iter().chain(names) {
        match all.iter_mut().find(|known| known.name == *name) {
            Some(known) => known.in_use = true,
            None => bail!(unknown(name, &all)),
        }
    }
    let project = Project::survey(context);
    all.retain_mut(|Chosen { profile: Profile { when, .. }, in_use, .. }| {
        if *in_use || when.always || context.configured.is_some() {
            *in_use |= when.always;
            return *in_use;
        }
        *in_use = when.files.iter().any(|pattern| project.has(pattern));
        *in_use || when.commands.iter().any(|command| search_path.folder_of(command).is_some())
    });
    all.sort_by_key(|chosen| (chosen.file.is_some(), !chosen.profile.when.always));
    for file in files {
        all.push(Chosen { in_use: true, ..load(context, context.cwd.join(file))? });
    }
    Ok(all)
}

fn catalog(context: &Context) -> Result<Vec<Chosen>> {
    let mut all = Vec::new();
    for &(name, text) in BUILT_IN {
        let profile =
            parse(text).with_context(|| format!("the built-in sandbox profile {name} is broken"))?;
        all.push(Chosen { name: name.into(), profile, file: None, in_use: false });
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

fn load(context: &Context, file: PathBuf) -> Result<Chosen> {
    let read = || {
        let bytes = files::read_unless_redirected(context, &file)?;
        ensure!(bytes.len() <= MAX_CONFIG_BYTES, crate::scrub::Error::TooLarge);
        parse(str::from_utf8(&bytes).context("it is not UTF-8")?)
    };
    let profile = read().with_context(|| format!("cannot use the sandbox profile {}", file.display()))?;
    let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Chosen { name, profile, file: Some(file), in_use: false })
}

fn parse(text: &str) -> Result<Profile> {
    toml::from_str(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        anyhow!("line {}: {}", 1 + before.filter(|&byte| byte == b'\n').count(), error.message())
    })
}

fn unknown(name: &str, all: &[Chosen]) -> String {
    let names: Vec<&str> = all.iter().map(|known| known.name.as_str()).collect();
    format!("there is no sandbox profile named {name:?}; the profiles are {}", names.join(", "))
}
