//! Settles which model to use, at which address, with which key.

mod address;
mod local;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;

pub use self::address::check_address;
use super::endpoint::Endpoint;
use super::request::Tuning;
use crate::base::host::Host;
use crate::base::http::is_loopback;
use crate::config::{ANTHROPIC_TOKEN, Config, ProviderKind, ProviderSettings, Secret, Thinking};

/// What flags and variables ask for. It wins over the settings.
#[derive(Clone, Debug, Default)]
pub struct ModelChoice {
    pub provider: Option<String>,
    pub model: Option<String>,
    pub temperature: Option<f64>,
    pub thinking: Option<Thinking>,
}

#[derive(Debug)]
pub struct ChosenModel {
    pub endpoint: Endpoint,
    pub tuning: Tuning,
    pub window: Option<u64>,
    pub notices: Vec<String>,
}

/// `local_servers` is where to look if nothing names a provider: llama-server's address, then Ollama's.
pub async fn choose(
    host: &Host,
    config: &Config,
    choice: &ModelChoice,
    local_servers: [&str; 2],
) -> Result<ChosenModel> {
    let (mut notices, mut found_at) = (Vec::new(), None);
    let name = match choice.provider.as_ref().or(config.provider.as_ref()) {
        Some(name) => name.trim().to_owned(),
        None => {
            let (name, reason) = match from_settings(host, config) {
                Some(found) => found,
                None => {
                    let (kind, address) = local::find(local_servers).await.context(NoProvider)?;
                    found_at = Some(address);
                    (kind.name().into(), format!("it answers at {address}"))
                }
            };
            notices.push(format!("no provider is named, so using {name}: {reason}"));
            name
        }
    };

    let unset = ProviderSettings::default();
    let (kind, name, settings, base, key) = match (ProviderKind::named(&name), config.providers.get(&name)) {
        (Some(_), Some(_)) => bail!("providers.{name} has the name of a built-in provider; give it another"),
        (Some(kind), None) => {
            let settings = config.section(kind).unwrap_or(&unset);
            let (base, key) = built_in(host, kind, settings, found_at, &mut notices)?;
            (kind, kind.name().to_owned(), settings, base, key)
        }
        (None, Some(custom)) => {
            let (kind, label) = (custom.api.unwrap_or_default().into(), format!("providers.{name}"));
            ensure!(custom.base_url.is_some(), "{label} needs a baseUrl");
            (kind, name, custom, address::configured(kind, &label, custom)?, own_key(host, &label, custom)?)
        }
        (None, None) => {
            let names = ProviderKind::all()
                .map(|kind| kind.name().to_owned())
                .chain(config.providers.keys().cloned());
            bail!(
                "there is no such provider; the providers that work are {}",
                Vec::from_iter(names).join(", ")
            )
        }
    };

    if key.is_some() && base.scheme() == "http" && !is_loopback(&base) {
        notices.push(format!("the key for {name} travels unencrypted, since its address is not https"));
    }
    let model =
        choice.model.as_deref().or(settings.model.as_deref()).map(str::trim).filter(|it| !it.is_empty());
    let model = match model.or(kind.default_model()) {
        Some(model) => model.to_owned(),
        None if kind == ProviderKind::Ollama => local::only_model(&base).await?,
        None => bail!("providers.{name} names no model; set its `model`, or pass --model"),
    };
    let tuning = Tuning {
        temperature: choice.temperature.or(settings.temperature.map(f64::from)),
        thinking: choice.thinking.unwrap_or(config.agent.thinking_level),
        max_tokens: settings.max_tokens.map(|count| count.get().into()),
        ..Tuning::default()
    };
    let window = settings.context_window.map(|count| count.get().into());
    let is_bearer = key
        .as_ref()
        .is_some_and(|key| host.text(ANTHROPIC_TOKEN).is_some_and(|it| it.trim() == key.expose()));
    let endpoint = Endpoint { kind, name, model, base, key, is_bearer, api: settings.api };
    Ok(ChosenModel { endpoint, tuning, window, notices })
}

fn built_in(
    host: &Host,
    kind: ProviderKind,
    settings: &ProviderSettings,
    found_at: Option<&str>,
    notices: &mut Vec<String>,
) -> Result<(Url, Option<Secret>)> {
    // `OPENAI_BASE_URL` is the common way to say whose key `OPENAI_API_KEY` really is.
    let variable_address = match kind.address_variable().and_then(|name| Some((name, host.text(name)?))) {
        Some((name, written)) => address::from_variable(kind, &written).context(name)?,
        None => address::parse(kind, found_at.unwrap_or(kind.default_address()))?,
    };
    let own_key = own_key(host, kind.name(), settings)?;
    let base = match (&settings.base_url, &own_key) {
        (None, None) if settings.port.is_none() => variable_address.clone(),
        _ => {
            let base = address::configured(kind, kind.name(), settings)?;
            address::refuse_another_providers(kind, &base).map(|()| base)?
        }
    };
    let key = match own_key {
        Some(key) => Some(key),
        None => key_from_environment(host, kind, &base, &variable_address, notices)?,
    };
    Ok((base, key))
}

fn from_settings(host: &Host, config: &Config) -> Option<(String, String)> {
    let configured = ProviderKind::all().find(|kind| config.section(*kind).is_some()).map(ProviderKind::name);
    let configured = configured.or(config.providers.keys().next().map(String::as_str));
    let has_key = |kind: ProviderKind| {
        let variable = key_variable(host, kind).filter(|name| Secret::from_variable(host, name).is_some())?;
        Some((kind.name().into(), format!("{variable} is set")))
    };
    let configured = configured.map(|name| (name.into(), "the config file has a section for it".into()));
    configured.or_else(|| ProviderKind::all().find_map(has_key))
}

fn key_variable(host: &Host, kind: ProviderKind) -> Option<&'static str> {
    let has_token = kind == ProviderKind::Anthropic && Secret::from_variable(host, ANTHROPIC_TOKEN).is_some();
    if has_token { Some(ANTHROPIC_TOKEN) } else { kind.key_variable() }
}

#[derive(Debug, thiserror::Error)]
#[error("{}", how_to_set_up())]
pub struct NoProvider;

fn how_to_set_up() -> String {
    let variables: Vec<_> = ProviderKind::all().filter_map(ProviderKind::key_variable).collect();
    format!(
        "no model provider was found. Do one of these:\n  \
         - run autohand --setup\n  \
         - set one of {}\n  \
         - start Ollama, llama-server or mlx_lm.server on its default port",
        variables.join(", "),
    )
}

fn own_key(host: &Host, section: &str, settings: &ProviderSettings) -> Result<Option<Secret>> {
    match (settings.api_key.clone().filter(|key| !key.is_empty()), &settings.api_key_env) {
        (Some(_), Some(_)) => bail!("{section} has both apiKey and apiKeyEnv; keep one"),
        // The name is not repeated, in case the key itself was pasted there.
        (None, Some(name)) => Secret::from_variable(host, name)
            .map(Some)
            .with_context(|| format!("the variable that {section}.apiKeyEnv names is not set")),
        (key, None) => Ok(key),
    }
}

/// A key that merely happens to be in the environment goes only to the address that it is for.
fn key_from_environment(
    host: &Host,
    kind: ProviderKind,
    base: &Url,
    its_address: &Url,
    notices: &mut Vec<String>,
) -> Result<Option<Secret>> {
    let Some(variable) = key_variable(host, kind) else { return Ok(None) };
    match Secret::from_variable(host, variable) {
        Some(key) if base.origin() == its_address.origin() => return Ok(Some(key)),
        Some(_) => notices.push(format!(
            "{variable} is not sent to the address in {kind}.baseUrl; to send it, set {kind}.apiKeyEnv to its name"
        )),
        None if base.origin() == Url::parse(kind.default_address())?.origin() => {
            bail!("{kind} needs an API key; set {variable}, or {kind}.apiKey in the config file")
        }
        None => {}
    }
    Ok(None)
}
