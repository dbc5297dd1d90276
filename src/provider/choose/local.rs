//! Looks for a model server on this machine.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::header::SERVER;
use reqwest::{Response, Url};
use serde_json::Value;

use super::address;
use crate::base::http::{http_client, read_body};
use crate::config::ProviderKind;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LIST_BYTES: usize = 4 << 20;

/// Many programs use these ports, and the task must not be sent to one that is no model server.
pub async fn find([llama, ollama]: [&str; 2]) -> Option<(ProviderKind, &str)> {
    if let Some(kind) = chat_server(llama).await {
        return Some((kind, llama));
    }
    installed(&address::parse(ProviderKind::Ollama, ollama).ok()?)
        .await
        .map(|_| (ProviderKind::Ollama, ollama))
}

/// Ollama has no default model, so one is taken only if there is no choice.
pub async fn only_model(base: &Url) -> Result<String> {
    let origin = base.origin().ascii_serialization();
    match &installed(base)
        .await
        .with_context(|| format!("Ollama does not answer at {origin} with a list of models; start it"))?[..]
    {
        [] => bail!("Ollama has no model; fetch one with `ollama pull`"),
        [only] => Ok(only.clone()),
        several => bail!("name one of Ollama's models with --model or ollama.model: {}", several.join(", ")),
    }
}

async fn chat_server(address: &str) -> Option<ProviderKind> {
    let response = get(address::parse(ProviderKind::LlamaCpp, address).ok()?.join("models").ok()?).await?;
    let server = response.headers().get(SERVER)?.to_str().ok()?;
    let is_json = response.headers().get("content-type").is_some_and(|kind| kind == "application/json");
    match server {
        "llama.cpp" => Some(ProviderKind::LlamaCpp),
        _ if server.starts_with("BaseHTTP") && response.status().is_success() && is_json => {
            Some(ProviderKind::Mlx)
        }
        _ => None,
    }
}

async fn installed(base: &Url) -> Option<Vec<String>> {
    let list = read_body(get(base.join("tags").ok()?).await?, MAX_LIST_BYTES).await.ok()??;
    let list: Value = serde_json::from_slice(&list).ok()?;
    let name = |model: &Value| model["name"].as_str().map(String::from);
    Some(list["models"].as_array()?.iter().filter_map(name).collect())
}

async fn get(url: Url) -> Option<Response> {
    http_client(&url, TIMEOUT).ok()?.get(url).timeout(TIMEOUT).send().await.ok()
}
