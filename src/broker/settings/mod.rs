//! What the user asked of the sandbox: the `sandbox` settings and the flags that go with them.

mod git;
pub mod keys;
mod paths;
mod routes;
mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

use autohand_sandbox::{Backend, Network, ResourceBudget};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::git::{BranchPattern, GitSettings, PushKind};
pub use self::paths::{alternatives, before_wildcard, has_wildcard, path_from_setting, pattern_from_setting};
pub use self::routes::{CredentialSource, HeaderForm, RequestPath, RequestPattern, RouteHost, RouteSettings};
pub use self::values::{DomainEntry, ListedDomain, Preset, Presets, Size};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SandboxSettings {
    pub enabled: bool,
    pub fail_if_unavailable: bool,
    pub backend: BackendChoice,
    /// `None` chooses those that fit the project and `PATH`.
    pub profiles: Option<Vec<String>>,
    pub filesystem: Filesystem,
    pub credentials: Credentials,
    pub env: BTreeMap<String, String>,
    pub pass_env: Vec<String>,
    pub network: NetworkSettings,
    pub git: GitSettings,
    pub devices: Vec<String>,
    pub limits: ResourceLimits,
    pub excluded_commands: Vec<String>,
    pub allow_unsandboxed_commands: bool,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            fail_if_unavailable: true,
            backend: BackendChoice::Auto,
            profiles: None,
            filesystem: Filesystem::default(),
            credentials: Credentials::default(),
            env: BTreeMap::new(),
            pass_env: Vec::new(),
            network: NetworkSettings::default(),
            git: GitSettings::default(),
            devices: Vec::new(),
            limits: ResourceLimits::default(),
            excluded_commands: Vec::new(),
            allow_unsandboxed_commands: true,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Filesystem {
    pub allow_write: Vec<String>,
    pub allow_read: Vec<String>,
    pub deny_read: Vec<String>,
    pub deny_write: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Credentials {
    pub files: Vec<String>,
    pub env_vars: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NetworkSettings {
    pub mode: NetworkMode,
    pub allowed_domains: Vec<DomainEntry>,
    pub routes: Vec<RouteSettings>,
    pub host_ports: Vec<NonZeroU16>,
    pub publish_ports: Vec<NonZeroU16>,
    pub unix_sockets: Vec<String>,
    /// For Seatbelt, which cannot let the jail reach its own servers without the host's.
    pub shared_loopback: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResourceLimits {
    pub memory: Option<Size>,
    pub processes: Option<NonZeroU32>,
    pub temp: Option<Size>,
}

impl ResourceLimits {
    /// As a jail on this machine has them.
    pub fn with_defaults(self) -> Self {
        let ResourceBudget { memory_bytes, processes, .. } = ResourceBudget::from(self).with_defaults();
        let processes = processes.and_then(|count| NonZeroU32::new(count.try_into().ok()?));
        Self { memory: memory_bytes.map(Size::of_bytes), processes, ..self }
    }
}

impl fmt::Display for ResourceLimits {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |limit: Option<String>| limit.unwrap_or_else(|| "unlimited".into());
        let [memory, temp] = [self.memory, self.temp].map(|size| shown(size.map(|size| size.to_string())));
        let processes = shown(self.processes.map(|count| count.to_string()));
        write!(out, "memory {memory}, processes {processes}, temp {temp}")
    }
}

impl From<ResourceLimits> for ResourceBudget {
    fn from(limits: ResourceLimits) -> Self {
        Self {
            memory_bytes: limits.memory.map(Size::bytes),
            processes: limits.processes.map(|count| count.get().into()),
            temp_bytes: limits.temp.map(Size::bytes),
        }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    #[default]
    Off,
    Allowlist,
    On,
}

impl From<NetworkMode> for Network {
    fn from(mode: NetworkMode) -> Self {
        match mode {
            NetworkMode::Off => Self::Off,
            NetworkMode::Allowlist => Self::Allowlist,
            NetworkMode::On => Self::On,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum BackendChoice {
    Auto,
    Bubblewrap,
    Landlock,
    Seatbelt,
}

impl From<Backend> for BackendChoice {
    fn from(backend: Backend) -> Self {
        match backend {
            Backend::Bubblewrap => Self::Bubblewrap,
            Backend::Landlock => Self::Landlock,
            Backend::Seatbelt => Self::Seatbelt,
        }
    }
}

impl BackendChoice {
    /// The backends to try, best first.
    pub fn candidates(self) -> &'static [Backend] {
        match self {
            Self::Auto => Backend::NATIVE,
            Self::Bubblewrap => Backend::Bubblewrap.alone(),
            Self::Landlock => Backend::Landlock.alone(),
            Self::Seatbelt => Backend::Seatbelt.alone(),
        }
    }
}

/// The flags of the agent and of every `sandbox` subcommand.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Sandbox")]
pub struct SandboxFlags {
    /// The workspace [default: the enclosing repository, else the current folder]
    #[arg(long, value_name = "DIR")]
    pub path: Option<PathBuf>,
    /// Another folder that the jail may write
    #[arg(long, value_name = "DIR")]
    pub add_dir: Vec<PathBuf>,
    /// Another file or folder that the jail may read
    #[arg(long, value_name = "PATH")]
    pub allow_read: Vec<PathBuf>,
    /// A variable to pass into the jail
    #[arg(long, value_name = "NAME")]
    pub pass_env: Vec<String>,
    /// What enforces the jail [default: auto]
    #[arg(long, value_name = "BACKEND", ignore_case = true)]
    pub sandbox_backend: Option<BackendChoice>,
    /// What the jail can reach [default: off]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub sandbox_network: Option<NetworkMode>,
    /// A host that the jail may reach, `*.name`, or a preset such as @npm (implies allowlist)
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_domain: Vec<DomainEntry>,
    /// Let git fetch from the repository's remotes through the host, with your login
    #[arg(long)]
    pub allow_fetch: bool,
    /// Let git push to these branches too, such as 'agent/*'
    #[arg(long, value_name = "PATTERN")]
    pub allow_push: Vec<BranchPattern>,
    /// A port of the jail's that you can reach on localhost
    #[arg(long, value_name = "PORT")]
    pub publish_port: Vec<NonZeroU16>,
    /// A port on your localhost that the jail can reach
    #[arg(long, value_name = "PORT")]
    pub host_port: Vec<NonZeroU16>,
    /// A toolchain profile to add
    #[arg(long, value_name = "NAME|FILE")]
    pub sandbox_profile: Vec<String>,
    /// Trust the project's settings for this run only
    #[arg(long)]
    pub trust_project: bool,
    /// The config file [default: config.json, .yaml, .yml or .toml in ~/.autohand]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}
