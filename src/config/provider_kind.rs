//! The providers, and what is assumed of each when the user says nothing.

use std::fmt;

use ProviderKind::{
    Anthropic, Compatible, DeepSeek, Gemini, Glm, Groq, Kimi, LlamaCpp, LlmGateway, Mistral, Mlx, Ollama,
    OpenAi, OpenRouter,
};

/// Where llama-server and mlx_lm.server listen unless told otherwise.
pub const LOCAL_SERVER: &str = "http://127.0.0.1:8080";

/// Gateways to Anthropic's models take this as a bearer token, in the place of a key.
pub const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderKind {
    OpenRouter,
    OpenAi,
    LlmGateway,
    LlamaCpp,
    Mlx,
    Anthropic,
    DeepSeek,
    Ollama,
    Gemini,
    Kimi,
    Glm,
    Groq,
    Mistral,
    /// A server under `providers`, known only to speak one of OpenAI's formats.
    Compatible,
}

/// An empty text means that there is none.
struct Preset {
    kind: ProviderKind,
    name: &'static str,
    address: &'static str,
    /// Where the provider's own documentation has users keep their key.
    key_variable: &'static str,
    model: &'static str,
    /// The context window in tokens, for a server that does not report one.
    window: u64,
}

const fn preset(
    kind: ProviderKind,
    [name, address, key_variable, model]: [&'static str; 4],
    window: u64,
) -> Preset {
    Preset { kind, name, address, key_variable, model, window }
}

/// In the order of preference.
#[rustfmt::skip]
const PRESETS: [Preset; 13] = [
    preset(OpenRouter, ["openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter/auto"], 128_000),
    preset(OpenAi, ["openai", "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-6.2-sol"], 272_000),
    preset(LlmGateway, ["llmgateway", "https://api.llmgateway.io/v1", "LLM_GATEWAY_API_KEY", "auto"], 128_000),
    preset(LlamaCpp, ["llamacpp", LOCAL_SERVER, "", "default"], 32_768),
    // Any other name makes mlx_lm.server fetch a model of that name.
    preset(Mlx, ["mlx", LOCAL_SERVER, "", "default_model"], 32_768),
    preset(Anthropic, ["anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "claude-sonnet-5-6"], 200_000),
    preset(DeepSeek, ["deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek-flash"], 1_000_000),
    preset(Ollama, ["ollama", "http://127.0.0.1:11434", "", ""], 32_768),
    preset(Gemini, ["gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", "gemini-flash-latest"], 1_000_000),
    preset(Kimi, ["kimi", "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", "kimi-k3"], 256_000),
    preset(Glm, ["glm", "https://api.z.ai/api/paas/v4", "ZAI_API_KEY", "glm-5.4"], 200_000),
    preset(Groq, ["groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-120b"], 128_000),
    preset(Mistral, ["mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral-large-latest"], 256_000),
];
const OF_THE_USER: Preset = preset(Compatible, ["compatible", "", "", ""], 128_000);

impl ProviderKind {
    /// The providers with a config section of their own, in the order of preference.
    pub fn all() -> impl Iterator<Item = Self> {
        PRESETS.iter().map(|preset| preset.kind)
    }

    fn preset(self) -> &'static Preset {
        PRESETS.iter().find(|preset| preset.kind == self).unwrap_or(&OF_THE_USER)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn name(self) -> &'static str {
        self.preset().name
    }

    /// Local servers need none.
    pub fn key_variable(self) -> Option<&'static str> {
        Some(self.preset().key_variable).filter(|name| !name.is_empty())
    }

    /// The variable with which the provider's own clients are pointed elsewhere.
    pub fn address_variable(self) -> Option<&'static str> {
        match self {
            OpenAi => Some("OPENAI_BASE_URL"),
            Anthropic => Some("ANTHROPIC_BASE_URL"),
            Ollama => Some("OLLAMA_HOST"),
            _ => None,
        }
    }

    pub fn is_local(self) -> bool {
        matches!(self, LlamaCpp | Mlx | Ollama)
    }

    /// Empty for a server under `providers`, which must have a `baseUrl`.
    pub fn default_address(self) -> &'static str {
        self.preset().address
    }

    pub fn default_model(self) -> Option<&'static str> {
        Some(self.preset().model).filter(|name| !name.is_empty())
    }

    pub fn assumed_window(self) -> u64 {
        self.preset().window
    }
}

impl fmt::Display for ProviderKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
