//! HTTP/1 proxying: CONNECT, and plain requests in absolute form.
//!
//! Each plain request is checked and dialled afresh, and written anew from its parsed form, so that no
//! server or upstream proxy can read another destination into it.

use std::convert::Infallible;
use std::io;

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, StatusCode, Uri, Version, client, server};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::destination::{Destination, Malformed};
use super::failure::ConnectFailure;
use super::gate::ClientGate;
use super::limits::{BUFFER_BYTES, MAX_HEAD_BYTES, ProxyLimits};
use super::stream::{Duplex, Watched, relay};

/// Headers that a proxy must not forward. `Transfer-Encoding` is kept: hyper decodes the chunks, and that
/// header makes it encode them again.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

type Response = hyper::Response<Either<Incoming, Full<Bytes>>>;

#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error("This is the sandbox's proxy. It takes CONNECT, and requests for a whole http:// URL.")]
    NotForProxy,
    #[error("The sandbox's proxy cannot use this destination: {0}.")]
    Malformed(#[from] Malformed),
    #[error("The sandbox's proxy does not pass on TRACE.")]
    Trace,
    #[error(transparent)]
    Failed(#[from] ConnectFailure),
}

/// What a request leaves behind once it has been answered.
#[derive(Default)]
struct AfterResponse {
    /// Moves the bodies. Dropping it closes the connection to the server.
    driver: JoinSet<hyper::Result<()>>,
    tunnel: Option<(OnUpgrade, Box<dyn Duplex>)>,
}

pub async fn serve(client: Watched, gate: &ClientGate, limits: ProxyLimits) -> io::Result<()> {
    // Only the latest is kept, so a client never holds more than one connection to a server.
    let latest = Mutex::new(AfterResponse::default());
    let service = service_fn(|request: Request<Incoming>| async {
        let mut after = latest.lock().await;
        *after = AfterResponse::default();
        let outcome = match *request.method() {
            Method::CONNECT => connect(request, gate, &mut after).await,
            // An upstream proxy would echo the request, with its password.
            Method::TRACE => Err(Rejection::Trace),
            _ => pass_on(request, gate, &mut after).await,
        };
        Ok::<_, Infallible>(outcome.unwrap_or_else(explain))
    });
    server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.request)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(BUFFER_BYTES)
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades()
        .await
        .map_err(io::Error::other)?;
    match latest.into_inner().tunnel {
        Some((client, server)) => relay(TokioIo::new(client.await.map_err(io::Error::other)?), server).await,
        None => Ok(()),
    }
}

async fn connect(
    request: Request<Incoming>,
    gate: &ClientGate,
    after: &mut AfterResponse,
) -> Result<Response, Rejection> {
    let (None, Some(authority)) = (request.uri().scheme(), request.uri().authority()) else {
        return Err(Rejection::NotForProxy);
    };
    let server = gate.tunnel(&authority.as_str().parse()?).await?;
    after.tunnel = Some((upgrade::on(request), server));
    Ok(Response::new(Either::Right(Full::default())))
}

async fn pass_on(
    mut request: Request<Incoming>,
    gate: &ClientGate,
    after: &mut AfterResponse,
) -> Result<Response, Rejection> {
    let (Some("http"), Some(authority)) = (request.uri().scheme_str(), request.uri().authority()) else {
        return Err(Rejection::NotForProxy);
    };
    let destination = Destination::parse(authority.as_str(), 80)?;
    let connection = gate.plain_http(&destination).await?;

    let client_upgrade = is_websocket(request.headers()).then(|| upgrade::on(&mut request));
    strip_hop_by_hop(request.headers_mut(), client_upgrade.is_some());
    address(&mut request, &destination, connection.via.is_some()).map_err(|_| Rejection::NotForProxy)?;
    if let Some(hop) = connection.via {
        hop.authorize(request.headers_mut());
    }

    let mut response = send(request, connection.stream, after).await?;
    match (response.status(), client_upgrade) {
        (StatusCode::SWITCHING_PROTOCOLS, Some(client)) => {
            let server = upgrade::on(&mut response).await.map_err(ConnectFailure::from)?;
            after.tunnel = Some((client, Box::new(TokioIo::new(server))));
        }
        (StatusCode::SWITCHING_PROTOCOLS, None) => return Err(ConnectFailure::BadResponse.into()),
        // The client has no password to offer, and the page may quote the one that failed.
        (status @ StatusCode::PROXY_AUTHENTICATION_REQUIRED, _) if connection.via.is_some() => {
            return Err(ConnectFailure::UpstreamRefused(status).into());
        }
        _ => {}
    }
    strip_hop_by_hop(response.headers_mut(), after.tunnel.is_some());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Either::Left))
}

/// Makes the request line and `Host` name the destination that was checked, whatever the client wrote.
fn address(
    request: &mut Request<Incoming>,
    destination: &Destination,
    for_proxy: bool,
) -> hyper::http::Result<()> {
    let authority =
        if destination.port == 80 { destination.host.to_string() } else { destination.to_string() };
    let origin = if for_proxy { format!("http://{authority}") } else { String::new() };
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = Uri::try_from(format!("{origin}{}{query}", request.uri().path()))?;
    *request.version_mut() = Version::HTTP_11;
    request.headers_mut().insert(header::HOST, authority.try_into()?);
    Ok(())
}

async fn send(
    request: Request<Incoming>,
    server: impl Duplex + 'static,
    after: &mut AfterResponse,
) -> Result<hyper::Response<Incoming>, ConnectFailure> {
    let (mut sender, connection) = client::conn::http1::Builder::new()
        .max_buf_size(BUFFER_BYTES)
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(server))
        .await?;
    after.driver.spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

/// No other upgrade is passed on: after one to HTTP/2, further requests would go by unchecked.
fn is_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(header::UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn strip_hop_by_hop(headers: &mut HeaderMap, upgrading: bool) {
    let named_by_sender: Vec<HeaderName> = headers
        .get_all(header::CONNECTION)
        .iter()
        .flat_map(|names| names.as_bytes().split(|&byte| byte == b','))
        .filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok())
        .collect();
    // With both, the two ends could disagree on where the body stops.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    for name in named_by_sender.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if upgrading {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

fn explain(rejection: Rejection) -> Response {
    let mut response = Response::new(Either::Right(format!("{rejection}\n").into()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    *response.status_mut() = match rejection {
        Rejection::NotForProxy | Rejection::Malformed(_) => StatusCode::BAD_REQUEST,
        Rejection::Trace => StatusCode::NOT_IMPLEMENTED,
        Rejection::Failed(ConnectFailure::Refused { .. }) => {
            // Of a failed CONNECT, most clients show the status line alone.
            response.extensions_mut().insert(ReasonPhrase::from_static(b"Blocked by the sandbox"));
            StatusCode::FORBIDDEN
        }
        Rejection::Failed(ConnectFailure::Unreachable(io::ErrorKind::TimedOut)) => {
            StatusCode::GATEWAY_TIMEOUT
        }
        Rejection::Failed(_) => StatusCode::BAD_GATEWAY,
    };
    response
}
