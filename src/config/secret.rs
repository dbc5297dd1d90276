//! API keys, in a type that cannot be printed by accident.

use std::fmt;

use serde::Deserialize;

use crate::base::host::Host;

/// Replaces a key in redacted text.
pub const HIDDEN_KEY: &str = "[API key hidden]";
/// Local servers are given keys such as `none`. Redacting such keys would mangle ordinary text.
const SHORTEST_REAL_KEY: usize = 8;
const PLACEHOLDERS: &str = "lm-studio lmstudio not-needed no-key-required sk-no-key-required not-required your-api-key placeholder anything whatever password";

#[derive(Clone, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(from = "String")]
pub struct Secret(String);

impl Secret {
    pub fn from_variable(host: &Host, name: &str) -> Option<Self> {
        host.text(name).map(Self)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<String> for Secret {
    /// A pasted key often brings a line ending along.
    fn from(key: String) -> Self {
        Self(key.trim().to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret(..)")
    }
}

/// The keys to keep out of environments and output.
#[derive(Clone, Debug, Default)]
pub struct Secrets(Vec<Secret>);

impl Secrets {
    pub fn values(&self) -> Vec<String> {
        self.0.iter().map(|key| key.0.clone()).collect()
    }

    pub fn redact(&self, text: &str) -> String {
        let real = self.0.iter().filter(|key| key.0.len() >= SHORTEST_REAL_KEY);
        let real = real.filter(|key| {
            !PLACEHOLDERS.split(' ').any(|known| known.eq_ignore_ascii_case(&key.0.replace('_', "-")))
        });
        real.fold(text.to_owned(), |text, key| text.replace(&key.0, HIDDEN_KEY))
    }
}

impl FromIterator<Secret> for Secrets {
    fn from_iter<I: IntoIterator<Item = Secret>>(keys: I) -> Self {
        Self(keys.into_iter().filter(|key| !key.is_empty()).collect())
    }
}
