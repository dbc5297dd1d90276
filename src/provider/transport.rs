//! HTTP to one endpoint: the only place where a key is put on the wire.

use std::time::{Duration, Instant};

use anyhow::Context;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, Response, Url};

use super::Endpoint;
use super::failure::RequestFailure;
use crate::config::ProviderKind;

/// Reasoning models can think for minutes without sending a byte.
const LONGEST_REMOTE_SILENCE: Duration = Duration::from_secs(600);
const MAX_ERROR_BYTES: usize = 64 << 10;

pub struct Transport {
    http: reqwest::Client,
    endpoint: Endpoint,
    credentials: HeaderMap,
    patience: Duration,
}

impl Transport {
    pub fn new(endpoint: Endpoint, patience: Duration) -> anyhow::Result<Self> {
        let mut credentials = HeaderMap::new();
        let (name, scheme) = match endpoint.kind {
            ProviderKind::Anthropic => {
                credentials.insert("anthropic-version", HeaderValue::from_static(super::anthropic::VERSION));
                ("x-api-key", "")
            }
            _ => ("authorization", "Bearer "),
        };
        if let Some(key) = &endpoint.key {
            let header = HeaderValue::from_str(&format!("{scheme}{}", key.expose()));
            let mut header = header.context("the API key holds a control character")?;
            header.set_sensitive(true);
            credentials.insert(name, header);
        }
        Ok(Self { http: http_client(&endpoint.base, patience)?, endpoint, credentials, patience })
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
        let response = self.patiently(request.headers(self.credentials.clone()).send()).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body =
            self.patiently(read_body(response, MAX_ERROR_BYTES)).await.ok().flatten().unwrap_or_default();
        Err(RequestFailure::of_response(status, &headers, &String::from_utf8_lossy(&body)))
    }

    /// Awaits one step of a request, and fails if the server stays silent and stops responding.
    pub async fn patiently<T>(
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
            tokio::time::sleep(self.patience).await;
            let overdue = !self.endpoint.is_local() && start.elapsed() > LONGEST_REMOTE_SILENCE;
            if overdue || !self.shows_life().await {
                let seconds = start.elapsed().as_secs();
                return RequestFailure::transient(format!("no answer for {seconds} s (see network.timeout)"));
            }
        }
    }

    /// Sends a second request. Any answer will do, so it carries no key.
    async fn shows_life(&self) -> bool {
        // mlx_lm.server may serve one request at a time, and then cannot be asked.
        self.endpoint.kind == ProviderKind::Mlx
            || self.http.get(self.endpoint.url("models")).timeout(self.patience).send().await.is_ok()
    }
}

/// `None` if the body is larger than `limit`.
pub async fn read_body(mut response: Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(bytes) = response.chunk().await? {
        body.extend_from_slice(&bytes);
        if body.len() > limit {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

pub fn http_client(address: &Url, connect_timeout: Duration) -> anyhow::Result<reqwest::Client> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but its successor is a far heavier build"
    )]
    let cryptography = rustls::crypto::ring::default_provider();
    // This fails only if it has been done already.
    _ = cryptography.install_default();
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("autohand/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(connect_timeout)
        // A redirect would carry the conversation, and perhaps the key, somewhere the user never named.
        .redirect(reqwest::redirect::Policy::none());
    if is_loopback(address) {
        builder = builder.no_proxy();
    }
    if address.scheme() == "http" {
        // A local model must work in a container that has no certificates installed.
        builder = builder.tls_certs_only([]);
    }
    builder.build().context("cannot set up HTTPS; are the system's CA certificates installed?")
}

pub fn is_loopback(address: &Url) -> bool {
    let host = address.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
