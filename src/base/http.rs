//! HTTP clients, and a bounded read of a body.

use std::time::Duration;

use anyhow::Context;
use reqwest::{Response, Url};
use rustls::crypto::CryptoProvider;

pub fn cryptography() -> CryptoProvider {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but its successor is a far heavier build"
    )]
    rustls::crypto::ring::default_provider()
}

pub fn client_builder() -> reqwest::ClientBuilder {
    // This fails only if it has been done already.
    _ = cryptography().install_default();
    reqwest::Client::builder().user_agent(concat!("autohand/", env!("CARGO_PKG_VERSION")))
}

pub fn http_client(address: &Url, connect_timeout: Duration) -> anyhow::Result<reqwest::Client> {
    let mut builder = client_builder()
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
