//! The providers, and what is assumed of each when the user says nothing.

use std::fmt;
use std::str::FromStr;

/// Where llama-server and mlx_lm.server listen unless told otherwise.
pub const LOCAL_SERVER: &str = "http://127.0.0.1:8080";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    OpenRouter,
    OpenAi,
    LlmGateway,
    LlamaCpp,
    Mlx,
}

impl Kind {
    /// In the order of preference.
    pub const ALL: [Self; 5] = [Self::OpenRouter, Self::OpenAi, Self::LlmGateway, Self::LlamaCpp, Self::Mlx];

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenRouter => "openrouter",
            Self::OpenAi => "openai",
            Self::LlmGateway => "llmgateway",
            Self::LlamaCpp => "llamacpp",
            Self::Mlx => "mlx",
        }
    }

    /// Where the provider's own documentation has users keep their key. Local servers need none.
    pub fn key_variable(self) -> Option<&'static str> {
        match self {
            Self::OpenRouter => Some("OPENROUTER_API_KEY"),
            Self::OpenAi => Some("OPENAI_API_KEY"),
            Self::LlmGateway => Some("LLM_GATEWAY_API_KEY"),
            Self::LlamaCpp | Self::Mlx => None,
        }
    }

    pub fn is_local(self) -> bool {
        matches!(self, Self::LlamaCpp | Self::Mlx)
    }

    pub fn default_address(self) -> &'static str {
        match self {
            Self::OpenRouter => "https://openrouter.ai/api/v1",
            Self::OpenAi => "https://api.openai.com/v1",
            Self::LlmGateway => "https://api.llmgateway.io/v1",
            Self::LlamaCpp | Self::Mlx => LOCAL_SERVER,
        }
    }

    pub fn default_model(self) -> &'static str {
        match self {
            Self::OpenRouter => "openrouter/auto",
            Self::OpenAi | Self::LlmGateway => "gpt-4o",
            Self::LlamaCpp => "default",
            // Any other name makes mlx_lm.server fetch a model of that name.
            Self::Mlx => "default_model",
        }
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()));
        known.ok_or_else(|| format!("the providers that work are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
