//! The sections that no other module owns.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Secret;

/// Keys that have no effect. Their values are dropped, since some are tokens.
pub(super) type Unused = BTreeMap<String, IgnoredAny>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct ProviderSettings {
    pub api_key: Option<Secret>,
    /// The name of a variable that holds the key.
    pub api_key_env: Option<String>,
    pub base_url: Option<String>,
    pub port: Option<NonZeroU16>,
    pub model: Option<String>,
    #[serde(flatten)]
    pub(super) unused: Unused,
}

#[derive(Debug, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct AgentSettings {
    pub max_iterations: NonZeroU32,
    /// In seconds.
    pub tool_timeout: NonZeroU32,
    /// In seconds.
    pub run_timeout: NonZeroU32,
    #[serde(flatten)]
    pub(super) unused: Unused,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self {
            max_iterations: const { NonZeroU32::new(100).unwrap() },
            tool_timeout: const { NonZeroU32::new(900).unwrap() },
            run_timeout: const { NonZeroU32::new(7200).unwrap() },
            unused: Unused::new(),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a table")]
pub struct NetworkSettings {
    max_retries: Option<Retries>,
    timeout: Option<NonZeroU32>,
    retry_delay: Option<u32>,
    #[serde(flatten)]
    pub(super) unused: Unused,
}

impl NetworkSettings {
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

#[derive(Debug, Deserialize)]
#[serde(try_from = "u32")]
struct Retries(u32);

impl TryFrom<u32> for Retries {
    type Error = &'static str;

    fn try_from(count: u32) -> Result<Self, Self::Error> {
        if count <= 5 { Ok(Self(count)) } else { Err("the most allowed is 5") }
    }
}
