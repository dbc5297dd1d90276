//! A project's own settings files. The repository or the jail may have written them.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use super::format::{Fault, Format};
use super::{Config, Setting, parse, text_of};
use crate::broker::path_from_setting;

/// The later one wins.
const NAMES: [&str; 2] = [".autohand/settings.json", ".autohand/settings.local.json"];
/// These describe the file, and set nothing.
const LABELS: [&str; 2] = ["$schema", "version"];
/// A person has to be able to read through them.
const MAX_SETTINGS: usize = 1000;

/// What both files held at one reading.
pub struct ProjectFiles {
    pub settings: Vec<Setting>,
    /// Of the exact text, bar a BOM and the kind of line ending. An absent file is an empty one.
    pub digest: [u8; 32],
    /// These matter only if the settings are trusted.
    pub notices: Vec<String>,
}

impl ProjectFiles {
    pub fn read(workspace: &Path) -> Result<Self> {
        let (mut settings, mut notices, mut digest) = (Vec::new(), Vec::new(), Sha256::new());
        for path in NAMES.map(|name| workspace.join(name)) {
            let text = read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            let (own, config) = settings_in(&text).map_err(|fault| fault.in_file(&path))?;
            digest.update(Sha256::digest(&text));
            settings.extend(own);
            notices.extend(config.idle_keys_notice(&path));
        }
        Ok(Self { settings, digest: digest.finalize().into(), notices })
    }
}

fn read(path: &Path) -> Result<String> {
    let is_absent = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
    if path.symlink_metadata().is_err_and(|error| is_absent(error.kind())) {
        return Ok(String::new());
    }
    let file = match autohand_sandbox::open_unfollowed(path) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
            bail!("it or its folder is a symlink, which is not followed; put the file itself there")
        }
        opened => opened?,
    };
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    text_of(file)
}

fn settings_in(text: &str) -> Result<(Vec<Setting>, Config), Fault> {
    let (mut table, mut config) = parse(Format::Json, text)?;
    for label in LABELS {
        table.remove(label);
        config.unused.remove(label);
    }
    let settings = Setting::all_in(&table);
    if settings.len() > MAX_SETTINGS {
        let message = format!("it has more than {MAX_SETTINGS} values and list entries");
        return Err(Fault { line: None, message });
    }
    check_denied_paths(text, &config)?;
    Ok((settings, config))
}

/// These are remembered, so a malformed one must not get that far.
fn check_denied_paths(text: &str, config: &Config) -> Result<(), Fault> {
    for (key, paths) in [
        ("sandbox.filesystem.denyRead", &config.sandbox.filesystem.deny_read),
        ("sandbox.filesystem.denyWrite", &config.sandbox.filesystem.deny_write),
        ("sandbox.credentials.files", &config.sandbox.credentials.files),
    ] {
        for (index, path) in paths.iter().enumerate() {
            path_from_setting(path, key, Path::new("/"), Path::new("/")).map_err(|error| {
                let steps: Vec<_> = key.split('.').map(String::from).chain([index.to_string()]).collect();
                Fault { line: Format::Json.line_of(text, &steps), message: error.to_string() }
            })?;
        }
    }
    Ok(())
}
