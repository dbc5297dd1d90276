//! The top level of a settings file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::auto_mode::{AutoModeSettings, Disable};
use super::hooks::HookSettings;
use super::mcp::McpSettings;
use super::messages;
use super::model::{EmbeddingSettings, ProviderSettings, RequestSettings};
use super::permissions::PermissionSettings;
use super::provider_kind::{ANTHROPIC_TOKEN, ProviderKind};
use super::secret::{Secret, Secrets};
use super::sections::{
    AgentSettings, CommunitySkills, ExternalAgents, UiSettings, Unused, WorkspaceSettings,
};
use crate::base::host::Host;
use crate::broker::settings::{SandboxFlags, SandboxSettings};
use crate::broker::{JailSpec, Narrowing, OWN_SETTINGS, Workspace};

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
    gemini: Option<ProviderSettings>,
    kimi: Option<ProviderSettings>,
    glm: Option<ProviderSettings>,
    groq: Option<ProviderSettings>,
    mistral: Option<ProviderSettings>,
    /// More servers, each under a name of your choice.
    pub providers: BTreeMap<String, ProviderSettings>,
    pub workspace: WorkspaceSettings,
    pub agent: AgentSettings,
    pub external_agents: ExternalAgents,
    pub embeddings: Option<EmbeddingSettings>,
    pub community_skills: CommunitySkills,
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
    pub(super) unused: Unused,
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
            ProviderKind::Gemini => self.gemini.as_ref(),
            ProviderKind::Kimi => self.kimi.as_ref(),
            ProviderKind::Glm => self.glm.as_ref(),
            ProviderKind::Groq => self.groq.as_ref(),
            ProviderKind::Mistral => self.mistral.as_ref(),
            ProviderKind::Compatible => None,
        }
    }

    /// Each provider's section, with its key in the file.
    pub(super) fn provider_sections(&self) -> impl Iterator<Item = (String, &ProviderSettings)> {
        let built_in = ProviderKind::all().filter_map(|kind| Some((kind.to_string(), self.section(kind)?)));
        built_in
            .chain(self.providers.iter().map(|(name, it)| (format!("providers.{}", messages::key(name)), it)))
    }

    /// Every model key that autohand could come to use, whichever provider this run takes.
    pub fn secrets(&self, host: &Host) -> Secrets {
        let sections = || self.provider_sections().map(|(_, section)| section);
        let named = sections().filter_map(|section| section.api_key_env.as_deref());
        let variables = ProviderKind::all().filter_map(|kind| kind.key_variable()).chain([ANTHROPIC_TOKEN]);
        let in_environment = named.filter_map(|name| Secret::from_variable(host, name));
        let usual = variables.filter_map(|name| Secret::from_variable(host, name));
        in_environment.chain(usual).chain(sections().filter_map(|section| section.api_key.clone())).collect()
    }

    pub(super) fn unused_keys_notice(&self, file: &Path) -> Option<String> {
        let mut tables: BTreeMap<String, &Unused> = BTreeMap::from([
            (String::new(), &self.unused),
            ("agent.".into(), &self.agent.unused),
            ("communitySkills.".into(), &self.community_skills.unused),
            ("hooks.".into(), &self.hooks.unused),
            ("network.".into(), &self.network.unused),
            ("ui.".into(), &self.ui.unused),
            ("workspace.".into(), &self.workspace.unused),
        ]);
        tables.extend(self.provider_sections().map(|(name, section)| (format!("{name}."), &section.unused)));
        let keys = tables.iter().flat_map(|(prefix, table)| table.keys().map(move |key| (prefix, key)));
        let keys: Vec<_> = keys.map(|(prefix, key)| format!("{prefix}{}", messages::key(key))).collect();
        (!keys.is_empty())
            .then(|| format!("{}: these keys have no effect: {}", file.display(), keys.join(", ")))
    }
}
