//! Finds and reads the user's config file, and merges a project's settings into it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde_json::Value;

use super::format::{Format, Table};
use super::parse::{parse, typed};
use super::permissions::Mode;
use super::read::{is_present, text_at};
use super::root::Config;
use super::setting::Setting;
use crate::base::host::Host;

/// Looked for in this order.
const FILE_NAMES: [&str; 4] = ["config.yaml", "config.yml", "config.json", "config.toml"];

/// The user's settings alone.
pub fn load(host: &Host, explicit: Option<&Path>) -> anyhow::Result<Config> {
    UserFile::read(host, explicit)?.with(&[])
}

/// The user's config file, checked and ready to have a project's settings merged into it.
#[derive(Default)]
pub struct UserFile {
    path: Option<PathBuf>,
    table: Table,
    notices: Vec<String>,
}

impl UserFile {
    /// Reads the file named by `explicit` or `AUTOHAND_CONFIG`, which must exist, or else the one in
    /// autohand's home, which need not.
    pub fn read(host: &Host, explicit: Option<&Path>) -> anyhow::Result<Self> {
        let candidates = candidates(host, explicit)?;
        let Some((path, shadowed)) = candidates.split_first() else { return Ok(Self::default()) };

        let text =
            text_at(path).with_context(|| format!("cannot read the config file {}", path.display()))?;
        let (table, config) = parse(Format::of(path)?, &text).map_err(|error| error.in_file(path))?;
        let shadowed = shadowed
            .iter()
            .map(|other| format!("{} is not read, because {} comes first", other.display(), path.display()));
        let has_key = config.provider_sections().any(|(_, section)| section.api_key.is_some());
        let exposed = (has_key && is_open_to_others(path)).then(|| {
            format!("other accounts can read the API key in {0}; run chmod 600 {0}", path.display())
        });
        let notices = shadowed.chain(config.unused_keys_notice(path)).chain(exposed).collect();
        Ok(Self { path: Some(path.clone()), table, notices })
    }

    /// The file that is read, or the one that would be created.
    pub fn location(host: &Host, explicit: Option<&Path>) -> anyhow::Result<PathBuf> {
        Ok(candidates(host, explicit)?.into_iter().next().unwrap_or(host.autohand_home.join("config.json")))
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Merges a project's `settings` into the file's, in order, whether or not they are trusted.
    pub fn with(&self, settings: &[Setting]) -> anyhow::Result<Config> {
        let (mut table, mut hooks) = (self.table.clone(), Table::new());
        for setting in settings {
            let is_hook = matches!(setting.key()[..], ["hooks", name, ..] if name != "timeout");
            setting.merge_into(if is_hook { &mut hooks } else { &mut table });
        }
        let read = |tree: &Value| typed(tree).map_err(|(_, message)| anyhow!(message));
        let tree = Value::Object(table);
        let mut config = read(&tree)?;
        if config.workspace.allow_dangerous_ops && tree["permissions"]["mode"].is_null() {
            config.permissions.mode = Mode::AcceptEdits;
        }
        config.project_hooks = read(&hooks.into())?.hooks;
        config.project_disables_auto_mode =
            settings.iter().any(|setting| setting.key() == ["disableAutoMode"]);
        config.file.clone_from(&self.path);
        config.notices.clone_from(&self.notices);
        Ok(config)
    }
}

fn candidates(host: &Host, explicit: Option<&Path>) -> anyhow::Result<Vec<PathBuf>> {
    Ok(match explicit.or(host.var("AUTOHAND_CONFIG").map(Path::new)) {
        Some(path) => vec![std::path::absolute(path).context("the config file's name is empty")?],
        None => {
            FILE_NAMES.iter().map(|name| host.autohand_home.join(name)).filter(|it| is_present(it)).collect()
        }
    })
}

fn is_open_to_others(file: &Path) -> bool {
    let grants = |path: &Path, bits: u32| path.metadata().is_ok_and(|it| it.permissions().mode() & bits != 0);
    grants(file, 0o044) && file.ancestors().skip(1).all(|folder| grants(folder, 0o011))
}
