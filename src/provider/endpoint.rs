//! A model, its address and its key.

use std::fmt;

use reqwest::Url;

use super::http::is_loopback;
use crate::config::{ProviderKind, Secret};

#[derive(Debug)]
pub struct Endpoint {
    pub kind: ProviderKind,
    /// The built-in provider's name, or the name under `providers`.
    pub name: String,
    pub model: String,
    /// Ends in a slash.
    pub(super) base: Url,
    pub(super) key: Option<Secret>,
}

impl Endpoint {
    /// The address without its path and query, which some gateways put a token in.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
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
