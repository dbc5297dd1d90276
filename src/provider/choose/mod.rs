//! Settles which model to use, at which address, with which key.

#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::Url;
use reqwest::header::SERVER;

use super::Kind;
use super::transport::{http_client, is_loopback};
use crate::config::{Config, ProviderSettings, Secret};
use crate::host::Host;

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Endpoint {
    pub kind: Kind,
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
        write!(out, "{} at {}", self.kind, self.origin())
    }
}

#[derive(Debug)]
pub struct Choice {
    pub endpoint: Endpoint,
    pub notices: Vec<String>,
}

/// `provider` and `model` are the flags. `local_server` is where to look if nothing else names one.
pub async fn choose(
    host: &Host,
    config: &Config,
    provider: Option<Kind>,
    model: Option<&str>,
    local_server: &str,
) -> anyhow::Result<Choice> {
    let mut notices = Vec::new();
    let mut found_at = None;
    let kind = match (provider, &config.provider) {
        (Some(kind), _) => kind,
        (None, Some(name)) => {
            name.parse().map_err(|hint| anyhow!("the config's `provider` is not available; {hint}"))?
        }
        (None, None) => {
            let (kind, reason) = match from_settings(host, config) {
                Some(found) => found,
                None => {
                    found_at = Some(local_server);
                    (
                        probe(local_server).await.with_context(|| how_to_set_up(host))?,
                        format!("it answers at {local_server}"),
                    )
                }
            };
            notices.push(format!("no provider is named, so using {kind}: {reason}"));
            kind
        }
    };

    let unset = ProviderSettings::default();
    let settings = config.section(kind).unwrap_or(&unset);
    // `OPENAI_BASE_URL` is the common way to say whose key `OPENAI_API_KEY` really is.
    let variable_address = match host.var("OPENAI_BASE_URL").filter(|_| kind == Kind::OpenAi) {
        Some(address) => parse_address(&address.to_string_lossy()).context("OPENAI_BASE_URL")?,
        None => parse_address(found_at.unwrap_or(kind.default_address()))?,
    };
    let own_key = configured_key(host, kind, settings)?;
    let base = match (&settings.base_url, &own_key) {
        (None, None) if settings.port.is_none() => variable_address.clone(),
        _ => configured_address(kind, settings)?,
    };
    let key = match own_key {
        Some(key) => Some(key),
        None => key_from_environment(host, kind, &base, &variable_address, &mut notices)?,
    };

    if key.is_some() && base.scheme() == "http" && !is_loopback(&base) {
        notices.push(format!("the key for {kind} travels unencrypted, since its address is not https"));
    }
    let model = model.or(settings.model.as_deref()).map(str::trim).filter(|model| !model.is_empty());
    let model = model.unwrap_or(kind.default_model()).to_owned();
    Ok(Choice { endpoint: Endpoint { kind, model, base, key }, notices })
}

fn from_settings(host: &Host, config: &Config) -> Option<(Kind, String)> {
    let configured = Kind::ALL.into_iter().find(|kind| config.section(*kind).is_some());
    let has_key = |kind: Kind| {
        let variable = kind.key_variable().filter(|name| Secret::from_variable(host, name).is_some())?;
        Some((kind, format!("{variable} is set")))
    };
    let configured = configured.map(|kind| (kind, "the config file has a section for it".into()));
    configured.or_else(|| Kind::ALL.into_iter().find_map(has_key))
}

/// Many programs use that port, and the task must not be sent to one that is no model server.
async fn probe(address: &str) -> Option<Kind> {
    let url = parse_address(address).ok()?.join("models").ok()?;
    let response =
        http_client(&url, PROBE_TIMEOUT).ok()?.get(url).timeout(PROBE_TIMEOUT).send().await.ok()?;
    let server = response.headers().get(SERVER)?.to_str().ok()?;
    let is_json = response.headers().get("content-type").is_some_and(|kind| kind == "application/json");
    match server {
        "llama.cpp" => Some(Kind::LlamaCpp),
        _ if server.starts_with("BaseHTTP") && response.status().is_success() && is_json => Some(Kind::Mlx),
        _ => None,
    }
}

fn how_to_set_up(host: &Host) -> String {
    let variables: Vec<_> = Kind::ALL.into_iter().filter_map(Kind::key_variable).collect();
    format!(
        "no model provider was found. Do one of these:\n  \
         - set one of {}\n  \
         - start llama-server or mlx_lm.server on its default port, 8080\n  \
         - write {}, for example:\n    \
         {{\"provider\": \"openai\", \"openai\": {{\"baseUrl\": \"...\", \"apiKey\": \"...\", \"model\": \"...\"}}}}",
        variables.join(", "),
        host.autohand_home.join("config.json").display(),
    )
}

fn configured_key(host: &Host, kind: Kind, settings: &ProviderSettings) -> anyhow::Result<Option<Secret>> {
    match (settings.api_key.clone().filter(|key| !key.is_empty()), &settings.api_key_env) {
        (Some(_), Some(_)) => bail!("{kind} has both apiKey and apiKeyEnv; keep one"),
        // The name is not repeated, in case the key itself was pasted there.
        (None, Some(name)) => Secret::from_variable(host, name)
            .map(Some)
            .with_context(|| format!("the variable that {kind}.apiKeyEnv names is not set")),
        (key, None) => Ok(key),
    }
}

fn configured_address(kind: Kind, settings: &ProviderSettings) -> anyhow::Result<Url> {
    let written = settings.base_url.as_deref().unwrap_or(kind.default_address());
    let mut address = parse_address(written).with_context(|| format!("{kind}.baseUrl"))?;
    if let Some(port) = settings.port.map(u16::from) {
        let stated = settings.base_url.as_ref().and(address.port());
        ensure!(
            stated.is_none_or(|stated| stated == port),
            "{kind}.port and {kind}.baseUrl name different ports"
        );
        address.set_port(Some(port)).map_err(|()| anyhow!("{kind}.baseUrl cannot have a port"))?;
    }
    let is_foreign = |other: &Kind| {
        let is_its_host = |usual: Url| usual.host() == address.host();
        *other != kind && !other.is_local() && Url::parse(other.default_address()).is_ok_and(is_its_host)
    };
    match Kind::ALL.into_iter().find(is_foreign) {
        Some(other) => bail!("{kind}.baseUrl is {other}'s address; use the provider {other} for it"),
        None => Ok(address),
    }
}

/// A key that merely happens to be in the environment goes only to the address that it is for.
fn key_from_environment(
    host: &Host,
    kind: Kind,
    base: &Url,
    its_address: &Url,
    notices: &mut Vec<String>,
) -> anyhow::Result<Option<Secret>> {
    let Some(variable) = kind.key_variable() else { return Ok(None) };
    match Secret::from_variable(host, variable) {
        Some(key) if base.origin() == its_address.origin() => return Ok(Some(key)),
        Some(_) => notices.push(format!(
            "{variable} is not sent to the address in {kind}.baseUrl; to send it, set {kind}.apiKeyEnv to its name"
        )),
        None if base.origin() == Url::parse(kind.default_address())?.origin() => {
            bail!("{kind} needs an API key: set {variable}, or {kind}.apiKey in the config file")
        }
        None => {}
    }
    Ok(None)
}

fn parse_address(written: &str) -> anyhow::Result<Url> {
    let address = Url::parse(written.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut address = address.context("it must be an address that starts with http:// or https://")?;
    ensure!(
        address.username().is_empty() && address.password().is_none(),
        "it must hold no user or password"
    );
    let path = address.path().trim_end_matches('/').trim_end_matches("/chat/completions");
    address.set_path(&format!("{}/", if path.is_empty() { "/v1" } else { path }));
    Ok(address)
}
