//! Shows the jail a tool's configs without their tokens.

use std::path::{Path, PathBuf};

use autohand_sandbox::Source;

use super::schema::Config;
use super::scope::Scope;
use super::{Context, Provision, files, wildcard};
use crate::scrub::{Scrubbed, secret};

/// A config that may need a stand-in, which is known only once all grants are.
pub struct Pending {
    path: PathBuf,
    text: String,
    /// The tool has been pointed at a copy.
    has_copy: bool,
    /// The real file holds nothing that the scrubbed one lacks, bar harmless comments.
    is_harmless: bool,
    source: Source,
}

pub fn show(config: &Config, scope: &mut Scope, provision: &mut Provision) -> Vec<Pending> {
    let context = scope.context;
    let mut variable = config.variable.as_ref();
    let mut pending: Vec<Pending> = Vec::new();
    for path in scope.paths(&config.files) {
        if !path.is_file() || pending.iter().any(|seen| seen.path == path) {
            continue;
        }
        let (text, is_harmless) = match scrub_file(context, config, &path) {
            Ok((scrubbed, is_harmless)) => {
                // The jail must not choose what is granted to the next jail.
                if !path.canonicalize().is_ok_and(|real| context.jail_can_write(&real)) {
                    scope.learn(scrubbed.settings);
                }
                (scrubbed.text, is_harmless)
            }
            Err(problem) => {
                provision.notices.push(not_shown(&path, &problem));
                (config.format.empty().to_owned(), false)
            }
        };
        let has_copy = variable.is_some();
        if let Some(name) = variable.take() {
            // Some tools tell a format by the file's extension.
            let file_name = path.file_name().unwrap_or_default().display();
            let copy = context.copies_dir.join(format!("{}-{file_name}", name.as_str()));
            provision.env.insert(name.as_str().into(), copy.clone().into());
            provision.copies.push((copy, text.clone().into()));
        }
        pending.push(Pending { path, text, has_copy, is_harmless, source: scope.source() });
    }
    pending
}

pub fn not_shown(path: &Path, problem: &anyhow::Error) -> String {
    format!("the sandbox does without the settings in {}: {problem}", path.display())
}

fn scrub_file(context: &Context, config: &Config, path: &Path) -> anyhow::Result<(Scrubbed, bool)> {
    let original = files::read_unless_redirected(context, path)?;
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

pub fn place_stand_ins(context: &Context, pending: Vec<Pending>, provision: &mut Provision) {
    for Pending { path, text, has_copy, is_harmless, source } in pending {
        let Ok(real) = files::resolve(context, &path) else { continue };
        let needs_stand_in = if provision.exposes(&path) { !is_harmless } else { !has_copy };
        // A stand-in among the project's files would end up in a commit.
        if context.jail_can_write(&real) {
            provision.grant(path, source);
        } else if needs_stand_in {
            provision.stand_ins.push((path, text.into(), source));
        }
    }
}
