//! The settings files: where they are, and what they may hold.

mod auto_mode;
mod edit;
mod explain;
mod export;
mod format;
mod hooks;
pub mod mcp;
mod path_pattern;
mod permissions;
mod project;
mod provider_kind;
mod rule;
mod schema;
mod secret;
mod sections;
mod setting;
mod store;
#[cfg(test)]
mod tests;
pub mod trust;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use rustix::fs::OFlags;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use self::auto_mode::{AutoModeSettings, AutoRules, Disable};
pub use self::edit::ConfigEdit;
pub use self::export::without_secrets;
pub use self::format::Format;
use self::format::ParseError;
use self::hooks::HookSettings;
pub use self::hooks::{HookEvent, HookSetting};
use self::mcp::McpSettings;
pub use self::path_pattern::{Anchors, PathPattern};
pub use self::permissions::{Mode, PermissionSettings};
pub use self::project::{LocalFile, ProjectFiles};
pub use self::provider_kind::{LOCAL_SERVER, ProviderKind};
pub use self::rule::{Effect, Matcher, PermissionRule, ToolPattern};
pub use self::schema::json_schema;
pub use self::secret::{HIDDEN_KEY, Secret, Secrets};
pub use self::sections::{
    AgentSettings, ProviderSettings, RequestSettings, Thinking, UiSettings, Unused, WorkspaceSettings,
    temperature,
};
pub use self::setting::Setting;
pub use self::store::ConfigEditor;
use crate::base::host::Host;
use crate::broker::settings::{SandboxFlags, SandboxSettings};
use crate::broker::{JailSpec, Narrowing, OWN_SETTINGS, Workspace};

/// Looked for in this order.
const FILE_NAMES: [&str; 4] = ["config.yaml", "config.yml", "config.json", "config.toml"];
const MAX_BYTES: u64 = 1 << 20;
/// A misspelling of one of these would drop every restriction under it.
const STRICT_SECTIONS: [&str; 4] = ["sandbox", "permissions", "autoMode", "disableAutoMode"];
/// These describe a file, and set nothing.
const LABELS: [&str; 2] = ["$schema", "version"];
/// Other names for the lists under `permissions`.
const ALIASES: [(&str, &str); 2] = [("allowList", "whitelist"), ("denyList", "blacklist")];

pub type Table = serde_json::Map<String, Value>;

/// Autohand's settings.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "a table of settings")]
pub struct Config {
    /// A built-in provider, or a name under `providers`.
    // Checked only when a model is needed, so that `sandbox run` works whatever it says.
    pub provider: Option<String>,
    openrouter: Option<ProviderSettings>,
    openai: Option<ProviderSettings>,
    llmgateway: Option<ProviderSettings>,
    llamacpp: Option<ProviderSettings>,
    mlx: Option<ProviderSettings>,
    anthropic: Option<ProviderSettings>,
    deepseek: Option<ProviderSettings>,
    ollama: Option<ProviderSettings>,
    /// More servers, each under a name of your choice.
    pub providers: BTreeMap<String, ProviderSettings>,
    pub workspace: WorkspaceSettings,
    pub agent: AgentSettings,
    pub ui: UiSettings,
    pub network: RequestSettings,
    pub permissions: PermissionSettings,
    pub auto_mode: AutoModeSettings,
    pub disable_auto_mode: Option<Disable>,
    pub hooks: HookSettings,
    pub mcp: McpSettings,
    pub sandbox: SandboxSettings,
    #[serde(flatten)]
    #[schemars(skip)]
    unused: Unused,
    /// A project's hooks run in addition to the user's, and never replace them.
    #[serde(skip)]
    pub project_hooks: HookSettings,
    /// Kept apart from the user's own key, which is read again during a session.
    #[serde(skip)]
    pub project_disables_auto_mode: bool,
    /// The file that was read, if there was one.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// Notices about the file, for the user.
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
        let candidates = candidates(host, explicit)?;
        let Some((path, shadowed)) = candidates.split_first() else { return Ok(Self::default()) };

        let text = read(path).with_context(|| format!("cannot read the config file {}", path.display()))?;
        let (table, config) = parse(Format::of(path)?, &text).map_err(|fault| fault.in_file(path))?;
        let shadowed = shadowed
            .iter()
            .map(|other| format!("{} is not read, because {} comes first", other.display(), path.display()));
        let has_key = config.provider_sections().any(|(_, section)| section.api_key.is_some());
        let exposed = (has_key && is_open_to_others(path)).then(|| {
            format!("other accounts can read the API key in {0}; run chmod 600 {0}", path.display())
        });
        let notices = shadowed.chain(config.idle_keys_notice(path)).chain(exposed).collect();
        Ok(Self { path: Some(path.clone()), table, notices })
    }

    /// The file that is read, or the one that would be created.
    pub fn location(host: &Host, explicit: Option<&Path>) -> anyhow::Result<PathBuf> {
        Ok(candidates(host, explicit)?.into_iter().next().unwrap_or(host.autohand_home.join("config.json")))
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Lays a project's `settings` over the file in their order, whatever they say.
    pub fn with(&self, settings: &[Setting]) -> anyhow::Result<Config> {
        let (mut table, mut hooks) = (self.table.clone(), Table::new());
        for setting in settings {
            let is_hook = matches!(setting.key()[..], ["hooks", name, ..] if name != "timeout");
            setting.lay_over(if is_hook { &mut hooks } else { &mut table });
        }
        let read = |tree: &Value| typed(tree).map_err(|(_, message)| anyhow!(message));
        let tree = Value::Object(table);
        let mut config = read(&tree)?;
        if config.workspace.allow_dangerous_ops && tree["permissions"]["mode"].is_null() {
            config.permissions.mode = Mode::AcceptEdits;
        }
        Ok(Config {
            project_hooks: read(&hooks.into())?.hooks,
            project_disables_auto_mode: settings.iter().any(|setting| setting.key() == ["disableAutoMode"]),
            file: self.path.clone(),
            notices: self.notices.clone(),
            ..config
        })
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

/// A file that cannot be reached, or a dangling symlink, counts as present, so that reading it reports the error.
fn is_present(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

fn read(path: &Path) -> anyhow::Result<String> {
    // Without `O_NONBLOCK`, opening a FIFO waits for a writer.
    let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path)?;
    Ok(text_of_file(file)?.replace("\r\n", "\n"))
}

fn text_of_file(file: File) -> anyhow::Result<String> {
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    text_of(file)
}

/// UTF-8, or UTF-16 if a BOM says so, as Notepad and PowerShell write it.
fn text_of(file: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}

/// Checked settings from a file other than the config, or from stdin if there is no `path`.
pub fn read_table(path: Option<&Path>) -> anyhow::Result<Table> {
    let (name, format, text) = match path {
        Some(path) => (path, Format::of(path)?, read(path)),
        None => (Path::new("stdin"), Format::Json, text_of(std::io::stdin())),
    };
    let text = text.with_context(|| format!("cannot read {}", name.display()))?;
    Ok(parse(format, &text).map_err(|fault| fault.in_file(name))?.0)
}

/// The name that a step of a key has in a parsed table.
pub fn usual_name(step: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == step).map_or(step, |(_, name)| name)
}

/// The file as a table with one name for each key, and what it means by itself.
fn parse(format: Format, text: &str) -> Result<(Table, Config), ParseError> {
    let mut tree = format.tree(text)?;
    name_servers(&mut tree)
        .map_err(|message| ParseError { line: format.line_of(text, &["mcp".into()]), message })?;
    let mut config =
        typed(&tree).map_err(|(path, message)| ParseError { line: format.line_of(text, &path), message })?;
    config.unused.retain(|key, _| !LABELS.contains(&key.as_str()));
    for key in config.unused.keys() {
        let near =
            |section: &&str| strsim::damerau_levenshtein(&key.to_lowercase(), &section.to_lowercase()) <= 2;
        let dotted = |section: &&str| key.split_once('.').is_some_and(|(head, _)| head == *section);
        if let Some(section) = STRICT_SECTIONS.into_iter().find(|section| near(section) || dotted(section)) {
            let message = format!("unknown key `{}`; did you mean `{section}`?", explain::key(key));
            return Err(ParseError { line: format.line_of(text, std::slice::from_ref(key)), message });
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

/// Turns a list of MCP servers into a table, so that a project's can be laid over the user's.
fn name_servers(tree: &mut Value) -> Result<(), String> {
    let Some(servers) = tree.pointer_mut("/mcp/servers") else { return Ok(()) };
    let Value::Array(list) = servers else { return Ok(()) };
    let mut table = Table::new();
    for server in std::mem::take(list) {
        let name =
            server["name"].as_str().ok_or("mcp.servers: each server in a list needs a `name`")?.to_owned();
        if table.insert(name.clone(), server).is_some() {
            return Err(format!("mcp.servers: two servers are named `{}`", explain::key(&name)));
        }
    }
    *servers = table.into();
    Ok(())
}

/// An error comes with the steps to the value that it is about.
fn typed(tree: &Value) -> Result<Config, (Vec<String>, String)> {
    serde_path_to_error::deserialize(tree).map_err(|error| {
        let path: Vec<String> = error.path().iter().map(explain::step).collect();
        let message = explain::mismatch(&path, error.inner());
        (path, message)
    })
}

impl Config {
    /// The jail that these settings and `flags` ask for.
    pub fn jail(&self, host: Host, workspace: Workspace, flags: &SandboxFlags) -> anyhow::Result<JailSpec> {
        // The config file holds API keys, so it is hidden wherever it is.
        let own_file = self.file.clone().map(|file| Narrowing::Hide(file, OWN_SETTINGS));
        JailSpec::resolve(host, workspace, flags, &self.sandbox)?.narrow(own_file)
    }

    pub fn section(&self, provider: ProviderKind) -> Option<&ProviderSettings> {
        match provider {
            ProviderKind::OpenRouter => self.openrouter.as_ref(),
            ProviderKind::OpenAi => self.openai.as_ref(),
            ProviderKind::LlmGateway => self.llmgateway.as_ref(),
            ProviderKind::LlamaCpp => self.llamacpp.as_ref(),
            ProviderKind::Mlx => self.mlx.as_ref(),
            ProviderKind::Anthropic => self.anthropic.as_ref(),
            ProviderKind::DeepSeek => self.deepseek.as_ref(),
            ProviderKind::Ollama => self.ollama.as_ref(),
            ProviderKind::Compatible => None,
        }
    }

    /// Each provider's section, with its key in the file.
    fn provider_sections(&self) -> impl Iterator<Item = (String, &ProviderSettings)> {
        let built_in =
            ProviderKind::ALL.into_iter().filter_map(|kind| Some((kind.to_string(), self.section(kind)?)));
        built_in
            .chain(self.providers.iter().map(|(name, it)| (format!("providers.{}", explain::key(name)), it)))
    }

    /// Every model key that autohand could come to use, whichever provider this run takes.
    pub fn secrets(&self, host: &Host) -> Secrets {
        let sections = || self.provider_sections().map(|(_, section)| section);
        let named = sections().filter_map(|section| section.api_key_env.as_deref());
        let variables = ProviderKind::ALL.into_iter().filter_map(|kind| kind.key_variable());
        let in_environment = named.filter_map(|name| Secret::from_variable(host, name));
        let usual = variables.filter_map(|name| Secret::from_variable(host, name));
        in_environment.chain(usual).chain(sections().filter_map(|section| section.api_key.clone())).collect()
    }

    fn idle_keys_notice(&self, file: &Path) -> Option<String> {
        let mut tables: BTreeMap<String, &Unused> = BTreeMap::from([
            (String::new(), &self.unused),
            ("agent.".into(), &self.agent.unused),
            ("hooks.".into(), &self.hooks.unused),
            ("network.".into(), &self.network.unused),
            ("ui.".into(), &self.ui.unused),
            ("workspace.".into(), &self.workspace.unused),
        ]);
        tables.extend(self.provider_sections().map(|(name, section)| (format!("{name}."), &section.unused)));
        let keys = tables.iter().flat_map(|(prefix, table)| table.keys().map(move |key| (prefix, key)));
        let keys: Vec<_> = keys.map(|(prefix, key)| format!("{prefix}{}", explain::key(key))).collect();
        (!keys.is_empty())
            .then(|| format!("{}: these keys have no effect: {}", file.display(), keys.join(", ")))
    }
}
