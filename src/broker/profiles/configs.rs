//! Shows the jail a tool's configs without their tokens.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use autohand_sandbox::Source;

use super::expander::Expander;
use super::files;
use super::inputs::ProfileInputs;
use super::provision::Provision;
use super::schema::{ConfigCopy, ToolConfig};
use crate::base::scrub::{Scrubbed, secret};
use crate::base::wildcard;

/// A config that has been read. Whether it needs a stand-in can be decided only after all grants are made.
pub struct FoundConfig {
    path: PathBuf,
    real: PathBuf,
    text: String,
    settings: Vec<(String, String)>,
    /// The real file holds nothing that the scrubbed one lacks, bar harmless comments.
    is_harmless: bool,
    /// The file has settings, and no variable can point the tool at a copy.
    is_needed: bool,
    source: Source,
}

/// Reads a chosen profile's configs, and points the tool at the copy if it takes one.
pub fn show(config: &ToolConfig, expander: &mut Expander, provision: &mut Provision) -> Vec<FoundConfig> {
    let inputs = expander.inputs;
    let mut all = Vec::new();
    if let Some(ConfigCopy { variable, of }) = &config.copy {
        read(config, expander.paths(of), expander, provision, &mut all);
        if let Some(first) = all.first() {
            let copy = inputs.copies_dir.join(variable.as_str());
            provision.env.insert(variable.as_str().into(), copy.clone().into());
            provision.copies.push((copy, first.text.clone().into()));
        }
    }
    read(config, expander.paths(&config.files), expander, provision, &mut all);
    // A setting can lead to a grant, so none is taken from a file that a jail may have written:
    // one in this workspace, or above it in what may be another's.
    for found in all.iter().filter(|found| !inputs.jail_can_write(&found.real)) {
        expander.add_settings(&found.settings);
    }
    let folders = inputs.workspace.ancestors().skip(1);
    let above = folders.flat_map(|folder| config.above.iter().map(|name| folder.join(name)));
    read(config, above.filter(|path| path.exists()).collect(), expander, provision, &mut all);
    all
}

/// Reads the configs of an unused profile that other grants make readable. A token in `/etc/pip.conf`
/// is secret even in a project that has no Python.
pub fn find_exposed(config: &ToolConfig, expander: &Expander, provision: &mut Provision) -> Vec<FoundConfig> {
    let mut paths = expander.paths(&config.files);
    paths.extend(config.copy.iter().flat_map(|copy| expander.paths(&copy.of)));
    paths.retain(|path| provision.exposes(path));
    let mut all = Vec::new();
    read(config, paths, expander, provision, &mut all);
    all
}

fn read(
    config: &ToolConfig,
    paths: Vec<PathBuf>,
    expander: &Expander,
    provision: &mut Provision,
    all: &mut Vec<FoundConfig>,
) {
    for path in paths {
        let Ok(real) = files::resolve(expander.inputs, &path) else { continue };
        if !real.is_file() || all.iter().any(|found| found.real == real) {
            continue;
        }
        let (text, settings, is_harmless) = match scrub_file(config, &real, expander.inputs) {
            Ok((Scrubbed { text, settings, .. }, is_harmless)) => (text, settings, is_harmless),
            Err(problem) => {
                provision.notice(not_shown(&real, &problem));
                (config.format.empty().to_owned(), Vec::new(), false)
            }
        };
        let is_needed = config.copy.is_none() && !settings.is_empty();
        all.push(FoundConfig {
            path,
            real,
            text,
            settings,
            is_harmless,
            is_needed,
            source: expander.source(),
        });
    }
}

pub fn not_shown(path: &Path, problem: &anyhow::Error) -> String {
    format!("the sandbox does without the settings in {}: {problem}", path.display())
}

fn scrub_file(config: &ToolConfig, path: &Path, inputs: &ProfileInputs) -> anyhow::Result<(Scrubbed, bool)> {
    let original = crate::base::files::read(path)?;
    let keep: Vec<String> = config.keep.iter().map(|pattern| normal_name(pattern)).collect();
    let is_listed = |name: &str| {
        let name = normal_name(name);
        // The jail cannot connect to the user's own proxy, which would override the allowlist's proxy.
        // `GOPROXY` stays, since it names a registry.
        let is_overruled = inputs.proxy_port.is_some() && name.contains("prox") && !name.starts_with("go");
        !is_overruled && keep.iter().any(|pattern| wildcard::matches(pattern, &name))
    };
    let scrubbed = config.format.scrub(&original, &is_listed)?;
    let is_harmless = !scrubbed.withheld && secret::is_clean(&original);
    Ok((scrubbed, is_harmless))
}

/// Tools accept several spellings of one name.
pub fn normal_name(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

/// Even a config with a copy gets a stand-in: Yarn and Bun read `~/.npmrc` whatever npm's variable says.
pub fn place_stand_ins(inputs: &ProfileInputs, configs: Vec<FoundConfig>, provision: &mut Provision) {
    let mut placed = BTreeSet::new();
    for FoundConfig { path, real, text, is_harmless, is_needed, source, .. } in configs {
        let is_fine_as_it_is = is_harmless && provision.covers(&real);
        // A stand-in among the project's files would end up in a commit.
        if !is_fine_as_it_is && !inputs.jail_can_write(&real) && placed.insert(real) {
            if inputs.on_macos && is_harmless {
                provision.grant(inputs, path, source);
                continue;
            } else if inputs.on_macos && is_needed {
                let problem =
                    anyhow::anyhow!("some of them may be secret, and Seatbelt cannot show a part of a file");
                provision.notice(not_shown(&path, &problem));
            }
            provision.stand_ins.push((path, text.into(), source));
        }
    }
}
