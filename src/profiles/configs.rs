//! Shows the jail a tool's configs without their tokens.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use autohand_sandbox::Source;

use super::schema::{Config, ConfigCopy};
use super::scope::Scope;
use super::{Context, Provision, files, wildcard};
use crate::scrub::{Scrubbed, secret};

/// A config that has been read. Whether it needs a stand-in is known only once all grants are.
pub struct Found {
    path: PathBuf,
    real: PathBuf,
    text: String,
    /// The real file holds nothing that the scrubbed one lacks, bar harmless comments.
    is_harmless: bool,
    /// The tool looks for it at `path`.
    is_wanted: bool,
    source: Source,
}

/// Reads a chosen profile's configs, and points the tool at the copy if it takes one.
pub fn show(config: &Config, scope: &mut Scope, provision: &mut Provision) -> Vec<Found> {
    let mut all = Vec::new();
    if let Some(ConfigCopy { variable, of }) = &config.copy {
        all.extend(scope.paths(of).into_iter().filter_map(|path| read(config, path, scope, provision)));
        if let Some(first) = all.first() {
            let copy = scope.context.copies_dir.join(variable.as_str());
            provision.env.insert(variable.as_str().into(), copy.clone().into());
            provision.copies.push((copy, first.text.clone().into()));
        }
    }
    for path in scope.paths(&config.files) {
        all.extend(read(config, path, scope, provision).map(|found| Found { is_wanted: true, ..found }));
    }
    all
}

/// A token in `/etc/pip.conf` is no less secret in a project that has no Python.
pub fn find_exposed(config: &Config, scope: &mut Scope, provision: &mut Provision) -> Vec<Found> {
    let mut paths = scope.paths(&config.files);
    paths.extend(config.copy.iter().flat_map(|copy| scope.paths(&copy.of)));
    paths.retain(|path| provision.exposes(path));
    paths.into_iter().filter_map(|path| read(config, path, scope, provision)).collect()
}

fn read(config: &Config, path: PathBuf, scope: &mut Scope, provision: &mut Provision) -> Option<Found> {
    let real = files::resolve(scope.context, &path).ok().filter(|real| real.is_file())?;
    let (text, is_harmless) = match scrub_file(config, &real) {
        Ok((scrubbed, is_harmless)) => {
            // The jail must not choose what is granted to the next jail.
            if !scope.context.jail_can_write(&real) {
                scope.learn(scrubbed.settings);
            }
            (scrubbed.text, is_harmless)
        }
        Err(problem) => {
            provision.notice(not_shown(&real, &problem));
            (config.format.empty().to_owned(), false)
        }
    };
    Some(Found { path, real, text, is_harmless, is_wanted: false, source: scope.source() })
}

pub fn not_shown(path: &Path, problem: &anyhow::Error) -> String {
    format!("the sandbox does without the settings in {}: {problem}", path.display())
}

fn scrub_file(config: &Config, path: &Path) -> anyhow::Result<(Scrubbed, bool)> {
    let original = files::read(path)?;
    let keep: Vec<String> = config.keep.iter().map(|pattern| folded(pattern)).collect();
    let is_listed = |name: &str| {
        let name = folded(name);
        keep.iter().any(|pattern| wildcard::matches(pattern, name.as_bytes()))
    };
    let scrubbed = config.format.scrub(&original, &is_listed)?;
    let is_harmless = !scrubbed.withheld && secret::is_clean(&original);
    Ok((scrubbed, is_harmless))
}

/// Tools accept several spellings of one name.
fn folded(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

pub fn place_stand_ins(context: &Context, configs: Vec<Found>, provision: &mut Provision) {
    let mut placed = BTreeSet::new();
    for Found { path, real, text, is_harmless, is_wanted, source } in configs {
        let needs_stand_in = if provision.exposes(&path) { !is_harmless } else { is_wanted };
        // A stand-in among the project's files would end up in a commit.
        if needs_stand_in && !context.jail_can_write(&real) && placed.insert(real) {
            provision.stand_ins.push((path, text.into(), source));
        }
    }
}
