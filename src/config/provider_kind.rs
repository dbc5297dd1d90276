//! The providers, and what is assumed of each when the user says nothing.

use std::fmt;

/// Where llama-server and mlx_lm.server listen unless told otherwise.
pub const LOCAL_SERVER: &str = "http://127.0.0.1:8080";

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
    /// A server under `providers`, known only to speak the Chat Completions format.
    Compatible,
}

impl ProviderKind {
    /// The providers with a config section of their own, in the order of preference.
    pub const ALL: [Self; 8] = [
        Self::OpenRouter,
        Self::OpenAi,
        Self::LlmGateway,
        Self::LlamaCpp,
        Self::Mlx,
        Self::Anthropic,
        Self::DeepSeek,
        Self::Ollama,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenRouter => "openrouter",
            Self::OpenAi => "openai",
            Self::LlmGateway => "llmgateway",
            Self::LlamaCpp => "llamacpp",
            Self::Mlx => "mlx",
            Self::Anthropic => "anthropic",
            Self::DeepSeek => "deepseek",
            Self::Ollama => "ollama",
            Self::Compatible => "compatible",
        }
    }

    /// Where the provider's own documentation has users keep their key. Local servers need none.
    pub fn key_variable(self) -> Option<&'static str> {
        match self {
            Self::OpenRouter => Some("OPENROUTER_API_KEY"),
            Self::OpenAi => Some("OPENAI_API_KEY"),
            Self::LlmGateway => Some("LLM_GATEWAY_API_KEY"),
            Self::Anthropic => Some("ANTHROPIC_API_KEY"),
            Self::DeepSeek => Some("DEEPSEEK_API_KEY"),
            Self::LlamaCpp | Self::Mlx | Self::Ollama | Self::Compatible => None,
        }
    }

    /// The variable with which the provider's own clients are pointed elsewhere.
    pub fn address_variable(self) -> Option<&'static str> {
        match self {
            Self::OpenAi => Some("OPENAI_BASE_URL"),
            Self::Anthropic => Some("ANTHROPIC_BASE_URL"),
            Self::Ollama => Some("OLLAMA_HOST"),
            _ => None,
        }
    }

    pub fn is_local(self) -> bool {
        matches!(self, Self::LlamaCpp | Self::Mlx | Self::Ollama)
    }

    /// Empty for a server under `providers`, which must have a `baseUrl`.
    pub fn default_address(self) -> &'static str {
        match self {
            Self::OpenRouter => "https://openrouter.ai/api/v1",
            Self::OpenAi => "https://api.openai.com/v1",
            Self::LlmGateway => "https://api.llmgateway.io/v1",
            Self::LlamaCpp | Self::Mlx => LOCAL_SERVER,
            Self::Anthropic => "https://api.anthropic.com",
            Self::DeepSeek => "https://api.deepseek.com",
            Self::Ollama => "http://127.0.0.1:11434",
            Self::Compatible => "",
        }
    }

    pub fn default_model(self) -> Option<&'static str> {
        Some(match self {
            Self::OpenRouter => "openrouter/auto",
            Self::OpenAi | Self::LlmGateway => "gpt-4o",
            Self::LlamaCpp => "default",
            // Any other name makes mlx_lm.server fetch a model of that name.
            Self::Mlx => "default_model",
            Self::Anthropic => "claude-sonnet-5-5",
            Self::DeepSeek => "deepseek-flash",
            Self::Ollama | Self::Compatible => return None,
        })
    }

    /// The context window in tokens, for a server that does not report one.
    pub fn assumed_window(self) -> u64 {
        match self {
            Self::DeepSeek => 1_000_000,
            Self::Anthropic => 200_000,
            Self::LlamaCpp | Self::Mlx | Self::Ollama => 32_768,
            _ => 128_000,
        }
    }
}

impl fmt::Display for ProviderKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
