//! The settings for models: providers, embeddings, requests and reasoning.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::provider_kind::ProviderKind;
use super::secret::Secret;
use super::sections::Unused;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct ProviderSettings {
    pub api_key: Option<Secret>,
    /// The name of a variable that holds the key.
    pub api_key_env: Option<String>,
    pub base_url: Option<String>,
    pub port: Option<NonZeroU16>,
    pub model: Option<String>,
    /// The format that the server speaks.
    pub api: Option<Api>,
    /// The model's context, in tokens.
    pub context_window: Option<NonZeroU32>,
    /// The longest reply, in tokens.
    pub max_tokens: Option<NonZeroU32>,
    pub temperature: Option<Temperature>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub(super) unused: Unused,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Chat Completions.
    #[default]
    #[serde(rename = "openai")]
    Chat,
    Responses,
    Anthropic,
    Ollama,
}

impl From<Api> for ProviderKind {
    fn from(api: Api) -> Self {
        match api {
            Api::Chat | Api::Responses => Self::Compatible,
            Api::Anthropic => Self::Anthropic,
            Api::Ollama => Self::Ollama,
        }
    }
}

/// From 0 to 2.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Temperature(f64);

pub fn temperature(value: f64) -> Result<f64, &'static str> {
    if (0.0..=2.0).contains(&value) { Ok(value) } else { Err("it must be a number from 0 to 2") }
}

impl TryFrom<f64> for Temperature {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        temperature(value).map(Self)
    }
}

impl From<Temperature> for f64 {
    fn from(temperature: Temperature) -> Self {
        temperature.0
    }
}

/// The model that lets `recall` find passages by their meaning. Only your own config can name it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a table")]
pub struct EmbeddingSettings {
    /// A built-in provider, or a name under `providers`.
    pub provider: String,
    pub model: String,
    /// What some models want before a question.
    #[serde(default)]
    pub query_prefix: String,
    /// And before a passage.
    #[serde(default)]
    pub document_prefix: String,
}

/// Requests to the model. The jail's network is under `sandbox`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct RequestSettings {
    max_retries: Option<Retries>,
    /// In milliseconds.
    timeout: Option<NonZeroU32>,
    /// In milliseconds.
    retry_delay: Option<u32>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub(super) unused: Unused,
}

impl RequestSettings {
    pub fn max_retries(&self) -> u32 {
        self.max_retries.as_ref().map_or(3, |retries| retries.0)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout.map_or(30_000, NonZeroU32::get).into())
    }

    pub fn retry_delay(&self) -> Duration {
        Duration::from_millis(self.retry_delay.unwrap_or(1000).into())
    }
}

/// At most 5.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "u32")]
struct Retries(u32);

impl TryFrom<u32> for Retries {
    type Error = &'static str;

    fn try_from(count: u32) -> Result<Self, Self::Error> {
        if count <= 5 { Ok(Self(count)) } else { Err("the most allowed is 5") }
    }
}

/// How much the model reasons before it answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Thinking {
    None,
    #[default]
    Normal,
    Extended,
}
