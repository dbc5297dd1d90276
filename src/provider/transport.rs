//! HTTP to one endpoint: the only place where a key is put on the wire.

use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use anyhow::Context;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, Response};

use super::endpoint::Endpoint;
use super::failure::RequestFailure;
use crate::base::http::{http_client, read_body};
use crate::config::ProviderKind;

/// Reasoning models can think for minutes without sending a byte.
const LONGEST_REMOTE_SILENCE: Duration = Duration::from_secs(600);
const MAX_ERROR_BYTES: usize = 64 << 10;
const ANTHROPIC_VERSION: &str = "2023-06-01";

pub struct Transport {
    http: reqwest::Client,
    endpoint: Endpoint,
    credentials: HeaderMap,
    timeout: Duration,
    /// An estimate of the tokens that have arrived, whether or not they made a reply.
    pub streamed_tokens: AtomicU64,
}

impl Transport {
    pub fn new(endpoint: Endpoint, timeout: Duration) -> anyhow::Result<Self> {
        let mut credentials = HeaderMap::new();
        let is_anthropic = endpoint.kind == ProviderKind::Anthropic;
        if is_anthropic {
            credentials.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        let (name, scheme) = if is_anthropic && !endpoint.is_bearer {
            ("x-api-key", "")
        } else {
            ("authorization", "Bearer ")
        };
        if let Some(key) = &endpoint.key {
            let header = HeaderValue::from_str(&format!("{scheme}{}", key.expose()));
            let mut header = header.context("the API key holds a control character")?;
            header.set_sensitive(true);
            credentials.insert(name, header);
        }
        Ok(Self {
            http: http_client(&endpoint.base, timeout)?,
            endpoint,
            credentials,
            timeout,
            streamed_tokens: 0.into(),
        })
    }

    /// A connection belongs to the runtime that has made it, so none is shared.
    pub fn another(&self) -> anyhow::Result<Self> {
        Self::new(self.endpoint.clone(), self.timeout)
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub async fn get(&self, path: &str) -> Result<Response, RequestFailure> {
        self.send(self.http.get(self.endpoint.url(path))).await
    }

    pub async fn post(&self, path: &str, body: &serde_json::Value) -> Result<Response, RequestFailure> {
        self.send(self.http.post(self.endpoint.url(path)).json(body)).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, RequestFailure> {
        let response = self.while_responsive(request.headers(self.credentials.clone()).send()).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body = self
            .while_responsive(read_body(response, MAX_ERROR_BYTES))
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        Err(RequestFailure::of_response(status, &headers, &String::from_utf8_lossy(&body)))
    }

    /// Awaits one step of a request, and fails if the server stays silent and stops responding.
    pub async fn while_responsive<T>(
        &self,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, RequestFailure> {
        tokio::select! {
            biased;
            result = step => result.map_err(RequestFailure::of_connection),
            failure = self.watch_silence() => Err(failure),
        }
    }

    /// Silence alone proves nothing: a local model may read a long prompt for many minutes.
    async fn watch_silence(&self) -> RequestFailure {
        let start = Instant::now();
        loop {
            tokio::time::sleep(self.timeout).await;
            let overdue = !self.endpoint.is_local() && start.elapsed() > LONGEST_REMOTE_SILENCE;
            if overdue || !self.is_responsive().await {
                let seconds = start.elapsed().as_secs();
                return RequestFailure::transient(format!("no answer for {seconds} s (see network.timeout)"));
            }
        }
    }

    /// Sends a second request. Any answer will do, so it carries no key.
    async fn is_responsive(&self) -> bool {
        // mlx_lm.server may serve one request at a time, and then cannot be asked.
        self.endpoint.kind == ProviderKind::Mlx
            || self.http.get(self.endpoint.url("models")).timeout(self.timeout).send().await.is_ok()
    }
}
