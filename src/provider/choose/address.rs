//! From an address as people write it to the base that requests are sent below.

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::Url;

use crate::config::{ProviderKind, ProviderSettings};

pub fn check_address(written: &str) -> Result<Url> {
    let address = Url::parse(written.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let address = address.context("it must be an address that starts with http:// or https://")?;
    ensure!(
        address.username().is_empty() && address.password().is_none(),
        "it must hold no user or password"
    );
    Ok(address)
}

pub fn parse(kind: ProviderKind, written: &str) -> Result<Url> {
    let mut address = check_address(written)?;
    let path = address.path().trim_end_matches('/');
    let path = match kind {
        // Anthropic's and Ollama's own clients take the address without `/v1` or `/api`.
        ProviderKind::Anthropic => {
            format!("{}/v1/", path.trim_end_matches("/messages").trim_end_matches("/v1"))
        }
        ProviderKind::Ollama => {
            format!(
                "{}/api/",
                path.trim_end_matches("/chat").trim_end_matches("/api").trim_end_matches("/v1")
            )
        }
        _ => match path.trim_end_matches("/chat/completions").trim_end_matches("/responses") {
            "" => "/v1/".into(),
            path => format!("{path}/"),
        },
    };
    address.set_path(&path);
    Ok(address)
}

/// `OLLAMA_HOST` is also what the server listens on, so it often lacks a scheme, a port or a real host.
pub fn from_variable(kind: ProviderKind, written: &str) -> Result<Url> {
    if kind != ProviderKind::Ollama || written.contains("://") {
        return parse(kind, written);
    }
    let (host, port) =
        written.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((written, "11434"));
    let host = if ["", "0.0.0.0", "[::]"].contains(&host) { "127.0.0.1" } else { host };
    parse(kind, &format!("http://{host}:{port}"))
}

pub fn configured(kind: ProviderKind, section: &str, settings: &ProviderSettings) -> Result<Url> {
    let written = settings.base_url.as_deref().unwrap_or(kind.default_address());
    let mut address = parse(kind, written).with_context(|| format!("{section}.baseUrl"))?;
    if let Some(port) = settings.port.map(u16::from) {
        let stated = settings.base_url.as_ref().and(address.port());
        ensure!(
            stated.is_none_or(|stated| stated == port),
            "{section}.port and {section}.baseUrl name different ports"
        );
        address.set_port(Some(port)).map_err(|()| anyhow!("{section}.baseUrl cannot have a port"))?;
    }
    Ok(address)
}

/// One aggregator's section with another's address is a mistake that would leak a key. Anthropic
/// and DeepSeek document the use of OpenAI's clients with their addresses.
pub fn refuse_another_providers(kind: ProviderKind, address: &Url) -> Result<()> {
    let is_its_host = |other: &ProviderKind| {
        Url::parse(other.default_address()).is_ok_and(|it| it.host() == address.host())
    };
    match [ProviderKind::OpenRouter, ProviderKind::OpenAi, ProviderKind::LlmGateway]
        .into_iter()
        .find(is_its_host)
    {
        Some(other) if other != kind => {
            bail!("{kind}.baseUrl is {other}'s address; use the provider {other} for it")
        }
        _ => Ok(()),
    }
}
