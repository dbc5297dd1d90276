//! The settings files: where they are, and what they may hold.

mod explain;
mod format;
mod project;
mod secret;
mod sections;
mod setting;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use serde_json::Value;

use self::format::{Fault, Format};
pub use self::project::ProjectFiles;
pub use self::secret::{Secret, Secrets};
pub use self::sections::{AgentSettings, NetworkSettings, ProviderSettings};
pub use self::setting::Setting;
use crate::broker::settings::SandboxSettings;
use crate::host::Host;
use crate::permissions::PermissionSettings;
use crate::provider::Kind;

/// Looked for in this order.
const FILE_NAMES: [&str; 4] = ["config.yaml", "config.yml", "config.json", "config.toml"];
const MAX_BYTES: u64 = 1 << 20;
/// A misspelling of one of these would drop every restriction under it.
const STRICT_SECTIONS: [&str; 2] = ["sandbox", "permissions"];
/// Other names for the lists under `permissions`.
const ALIASES: [(&str, &str); 2] = [("allowList", "whitelist"), ("denyList", "blacklist")];

type Table = serde_json::Map<String, Value>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, expecting = "a table of settings")]
pub struct Config {
    /// Checked only when a model is needed, so that `sandbox run` works whatever it says.
    pub provider: Option<String>,
    openrouter: Option<ProviderSettings>,
    openai: Option<ProviderSettings>,
    llmgateway: Option<ProviderSettings>,
    llamacpp: Option<ProviderSettings>,
    mlx: Option<ProviderSettings>,
    pub agent: AgentSettings,
    pub network: NetworkSettings,
    pub permissions: PermissionSettings,
    pub sandbox: SandboxSettings,
    #[serde(flatten)]
    unused: sections::Unused,
    /// The file that was read, if there was one.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// What the user should hear about that file.
    #[serde(skip)]
    pub notices: Vec<String>,
}

/// The user's settings alone.
pub fn load(host: &Host, explicit: Option<&Path>) -> anyhow::Result<Config> {
    UserFile::read(host, explicit)?.with(&[])
}

/// The user's config file, checked and ready to have a project's settings laid over it.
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
        let named = explicit.or(host.var("AUTOHAND_CONFIG").map(Path::new));
        let candidates = match named {
            Some(path) => vec![std::path::absolute(path).context("the config file's name is empty")?],
            None => FILE_NAMES
                .iter()
                .map(|name| host.autohand_home.join(name))
                .filter(|path| is_present(path))
                .collect(),
        };
        let Some((path, shadowed)) = candidates.split_first() else { return Ok(Self::default()) };

        let text = read(path).with_context(|| format!("cannot read the config file {}", path.display()))?;
        let (table, config) = parse(Format::of(path)?, &text).map_err(|fault| fault.in_file(path))?;
        let shadowed = shadowed
            .iter()
            .map(|other| format!("{} is not read, because {} comes first", other.display(), path.display()));
        let notices = shadowed.chain(config.idle_keys_notice(path)).collect();
        Ok(Self { path: Some(path.clone()), table, notices })
    }

    /// Lays `settings` over the file in their order, whatever they say.
    pub fn with(&self, settings: &[Setting]) -> anyhow::Result<Config> {
        let mut table = self.table.clone();
        settings.iter().for_each(|setting| setting.lay_over(&mut table));
        let config = typed(&Value::Object(table)).map_err(|(_, message)| anyhow!(message))?;
        Ok(Config { file: self.path.clone(), notices: self.notices.clone(), ..config })
    }
}

/// A file that cannot be reached, or a link to nowhere, counts: reading it then fails loudly.
fn is_present(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

fn read(path: &Path) -> anyhow::Result<String> {
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    text_of(File::open(path)?)
}

/// Without the BOM and the carriage returns that Windows adds.
fn text_of(file: File) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB");
    let text = String::from_utf8(bytes).ok().context("it is not UTF-8 text; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// The file as a table with one name for each key, and what it means by itself.
fn parse(format: Format, text: &str) -> Result<(Table, Config), Fault> {
    let mut tree = if text.trim().is_empty() { Value::Null } else { format.parse(text)? };
    if tree.is_null() {
        return Ok(Default::default());
    }
    drop_nulls(&mut tree);
    let config =
        typed(&tree).map_err(|(path, message)| Fault { line: format.line_of(text, &path), message })?;
    for key in config.unused.keys() {
        let near = |section: &&str| strsim::damerau_levenshtein(&key.to_lowercase(), section) <= 2;
        let dotted = |section: &&str| key.split_once('.').is_some_and(|(head, _)| head == *section);
        if let Some(section) = STRICT_SECTIONS.into_iter().find(|section| near(section) || dotted(section)) {
            let message = format!("unknown key `{}`; did you mean `{section}`?", explain::key(key));
            return Err(Fault { line: format.line_of(text, std::slice::from_ref(key)), message });
        }
    }
    let mut table = tree.as_object().cloned().unwrap_or_default();
    if let Some(Value::Object(permissions)) = table.get_mut("permissions") {
        for (alias, name) in ALIASES {
            let list = permissions.remove(alias);
            permissions.extend(list.map(|list| (name.into(), list)));
        }
    }
    Ok((table, config))
}

/// An error comes with the steps to the value that it is about.
fn typed(tree: &Value) -> Result<Config, (Vec<String>, String)> {
    serde_path_to_error::deserialize(tree).map_err(|error| {
        let path: Vec<String> = error.path().iter().map(explain::step).collect();
        let message = explain::mismatch(&path, error.inner());
        (path, message)
    })
}

/// A key with no value, as YAML has when everything below it is commented out, is not set.
fn drop_nulls(value: &mut Value) {
    if let Value::Object(table) = value {
        table.retain(|_, value| !value.is_null());
        table.values_mut().for_each(drop_nulls);
    }
}

impl Config {
    pub fn section(&self, provider: Kind) -> Option<&ProviderSettings> {
        match provider {
            Kind::OpenRouter => self.openrouter.as_ref(),
            Kind::OpenAi => self.openai.as_ref(),
            Kind::LlmGateway => self.llmgateway.as_ref(),
            Kind::LlamaCpp => self.llamacpp.as_ref(),
            Kind::Mlx => self.mlx.as_ref(),
        }
    }

    /// Every model key that autohand could come to use, whichever provider this run takes.
    pub fn secrets(&self, host: &Host) -> Secrets {
        let keys_of = |provider: Kind| {
            let section = self.section(provider);
            let variables =
                [section.and_then(|section| section.api_key_env.as_deref()), provider.key_variable()];
            let in_environment =
                variables.into_iter().flatten().filter_map(|name| Secret::from_variable(host, name));
            in_environment.chain(section.and_then(|section| section.api_key.clone()))
        };
        Kind::ALL.into_iter().flat_map(keys_of).collect()
    }

    fn idle_keys_notice(&self, file: &Path) -> Option<String> {
        let mut tables: BTreeMap<String, &sections::Unused> = BTreeMap::from([
            (String::new(), &self.unused),
            ("agent.".into(), &self.agent.unused),
            ("network.".into(), &self.network.unused),
        ]);
        for provider in Kind::ALL {
            tables.extend(self.section(provider).map(|section| (format!("{provider}."), &section.unused)));
        }
        let keys = tables.iter().flat_map(|(prefix, table)| table.keys().map(move |key| (prefix, key)));
        let keys: Vec<_> = keys.map(|(prefix, key)| format!("{prefix}{}", explain::key(key))).collect();
        (!keys.is_empty())
            .then(|| format!("{}: these keys have no effect: {}", file.display(), keys.join(", ")))
    }
}
