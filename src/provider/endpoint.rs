//! A model, its address and its key.

use std::fmt;

use reqwest::Url;

use crate::base::http::is_loopback;
use crate::config::{Api, ProviderKind, Secret};

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub kind: ProviderKind,
    /// The built-in provider's name, or the name under `providers`.
    pub name: String,
    pub model: String,
    /// Ends in a slash.
    pub(super) base: Url,
    pub(super) key: Option<Secret>,
    /// The key is a gateway's token, and goes in `Authorization` in any format.
    pub(super) is_bearer: bool,
    /// As the settings name it.
    pub(super) api: Option<Api>,
}

impl Endpoint {
    /// The address without its path and query, which some gateways put a token in.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    pub(super) fn first_api(&self) -> Api {
        match (self.kind, self.api) {
            (ProviderKind::Anthropic, _) => Api::Anthropic,
            (ProviderKind::Ollama, _) => Api::Ollama,
            (_, Some(Api::Responses)) | (ProviderKind::OpenAi, None) => Api::Responses,
            _ => Api::Chat,
        }
    }

    /// `OPENAI_BASE_URL` leads to many a server that has only Chat Completions.
    pub(super) fn may_lack_responses(&self) -> bool {
        self.api.is_none() && !self.kind.default_address().starts_with(&self.origin())
    }

    pub(super) fn is_local(&self) -> bool {
        self.kind.is_local() || is_loopback(&self.base)
    }

    pub(super) fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path()));
        url
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} at {}", self.name, self.origin())
    }
}
