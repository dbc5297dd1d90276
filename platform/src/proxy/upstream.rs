//! The user's own proxy, as their environment names it. Its address and password stay in this process.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::header::{HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, client, upgrade};
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use url::Url;

use super::destination::{Destination, HostName, split_port};
use super::failure::ConnectFailure;
use super::limits::BUFFER_BYTES;
use super::stream::Duplex;

/// Names the variable but never its value, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadUpstream {
    #[error("{0} is not a proxy's address; write it as http://[USER:PASSWORD@]HOST[:PORT]")]
    Malformed(String),
    #[error(
        "{0} must name an http:// proxy; the sandbox cannot chain to one over https:// or SOCKS. Unset it to connect directly"
    )]
    Scheme(String),
}

/// The default is to connect directly.
#[derive(Clone, Default)]
pub struct Upstream {
    plain_http: Option<Hop>,
    tunnels: Option<Hop>,
    exemptions: Vec<Exemption>,
}

#[derive(Clone, Copy)]
pub(super) enum TrafficKind {
    PlainHttp,
    Tunnel,
}

impl Upstream {
    /// Reads `http_proxy` for plain HTTP, `https_proxy` for tunnels, `all_proxy` for whichever of them
    /// is unset, and `no_proxy`. Each may be in upper case; lower case wins, and empty means unset.
    pub fn from_variables(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, BadUpstream> {
        let read = |name: &str| {
            [name.to_owned(), name.to_uppercase()].into_iter().find_map(|name| {
                variable(&name).filter(|value| !value.trim().is_empty()).map(|value| (name, value))
            })
        };
        let hop = |name| {
            read(name)
                .or_else(|| read("all_proxy"))
                .map(|(name, url)| Hop::parse(&name, url.trim()))
                .transpose()
        };
        let (_, exemptions) = read("no_proxy").unwrap_or_default();
        Ok(Self {
            plain_http: hop("http_proxy")?,
            tunnels: hop("https_proxy")?,
            exemptions: exemptions.split([',', ' ']).filter_map(Exemption::parse).collect(),
        })
    }

    pub(super) fn hop(&self, destination: &Destination, traffic: TrafficKind) -> Option<&Hop> {
        let hop = match traffic {
            TrafficKind::PlainHttp => &self.plain_http,
            TrafficKind::Tunnel => &self.tunnels,
        };
        hop.as_ref().filter(|_| !self.exemptions.iter().any(|exemption| exemption.covers(destination)))
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Upstream").finish_non_exhaustive()
    }
}

/// One upstream proxy.
#[derive(Clone)]
pub(super) struct Hop {
    pub address: Destination,
    authorization: Option<HeaderValue>,
}

impl Hop {
    fn parse(variable: &str, text: &str) -> Result<Self, BadUpstream> {
        let malformed = || BadUpstream::Malformed(variable.to_owned());
        let text = if text.contains("://") { text } else { &format!("http://{text}") };
        let url = Url::parse(text).map_err(|_| malformed())?;
        if url.scheme() != "http" {
            return Err(BadUpstream::Scheme(variable.to_owned()));
        }
        let host = url.host_str().and_then(|host| host.parse().ok()).ok_or_else(malformed)?;
        let authorization = match (url.username(), url.password()) {
            ("", None) => None,
            (user, password) => {
                let pair: Vec<u8> =
                    percent_decode_str(&format!("{user}:{}", password.unwrap_or(""))).collect();
                Some(format!("Basic {}", BASE64_STANDARD.encode(pair)).parse().map_err(|_| malformed())?)
            }
        };
        Ok(Self { address: Destination { host, port: url.port().unwrap_or(80) }, authorization })
    }

    pub fn authorize(&self, headers: &mut HeaderMap) {
        if let Some(authorization) = &self.authorization {
            headers.insert(PROXY_AUTHORIZATION, authorization.clone());
        }
    }

    /// Turns a connection to this proxy into one to `destination`.
    pub async fn tunnel(
        &self,
        stream: TcpStream,
        destination: &Destination,
    ) -> Result<Box<dyn Duplex>, ConnectFailure> {
        let target = destination.to_string();
        let request = Request::connect(&target).header(HOST, &target).body(Empty::<Bytes>::new());
        let mut request = request.map_err(|_| ConnectFailure::Unresolved)?;
        self.authorize(request.headers_mut());
        let (mut sender, connection) = client::conn::http1::Builder::new()
            .title_case_headers(true)
            .max_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(stream))
            .await?;
        // A set ends its tasks when it is dropped.
        let mut driver = JoinSet::new();
        driver.spawn(connection.with_upgrades());
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(ConnectFailure::UpstreamRefused(response.status()));
        }
        Ok(Box::new(TokioIo::new(upgrade::on(response).await?)))
    }
}

/// One entry of `no_proxy`. It changes the route to a destination, and never allows one.
#[derive(Clone)]
enum Exemption {
    Everything,
    Range(IpNet),
    /// A name covers its subdomains too, with or without a leading dot.
    Host(HostName, Option<u16>),
}

impl Exemption {
    /// The variable has no standard, so an entry in another program's dialect is passed over.
    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::Everything);
        }
        if let Ok(range) = text.parse() {
            return Some(Self::Range(range));
        }
        let (host, port) = split_port(text.trim_start_matches(['*', '.'])).ok()?;
        Some(Self::Host(host.parse().ok()?, port))
    }

    fn covers(&self, destination: &Destination) -> bool {
        match (self, &destination.host) {
            (Self::Everything, _) => true,
            (Self::Range(range), HostName::Address(address)) => range.contains(address),
            (Self::Range(_), HostName::Name(_)) => false,
            (Self::Host(_, Some(port)), _) if *port != destination.port => false,
            (Self::Host(HostName::Name(parent), _), HostName::Name(name)) => {
                name == parent || name.is_below(parent)
            }
            (Self::Host(exempt, _), host) => exempt == host,
        }
    }
}
