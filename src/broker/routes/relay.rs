//! Reads each request on a connection to a routed host, and passes on those that a route allows.
//!
//! One client has one connection to the server, which the gate has dialled. No redirect is followed, and no
//! connection is upgraded, since what came after would go unread.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use autohand_sandbox::proxy::{Destination, Duplex, FindCommand, Interceptor, strip_hop_by_hop};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body as _, Bytes, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, BufReader, DuplexStream};
use tokio::sync::{Mutex, Notify};
use tokio::task::{JoinSet, spawn_blocking};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::credential::Header;
use super::echo::{self, Scrubbed};
use super::github::{self, Repositories};
use super::{Authority, CredentialReader, HostRoute, Judgement, RouteKind, Routes};
use crate::base::scrub::secret;
use crate::broker::explain::Ruling;
use crate::broker::network::HostReports;
use crate::broker::settings::{RequestPath, RequestPattern};

const BUFFER_BYTES: usize = 256 << 10;
const TLS_HANDSHAKE: u8 = 0x16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Some servers take the method or the path from these.
const OVERRIDES: [&str; 7] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "forwarded",
];

const ARCHIVES: [&str; 6] = [".tgz", ".tar.gz", ".whl", ".zip", ".jar", ".crate"];

type Body = BoxBody<Bytes, hyper::Error>;

#[derive(Clone)]
pub struct RouteInterceptor(Arc<Shared>);

struct Shared {
    routes: Routes,
    authority: Option<Arc<Authority>>,
    credentials: CredentialReader,
    reports: HostReports,
    repositories: Repositories,
}

impl RouteInterceptor {
    pub fn new(
        routes: Routes,
        authority: Option<Arc<Authority>>,
        credentials: CredentialReader,
        reports: HostReports,
    ) -> Self {
        Self(Arc::new(Shared {
            routes,
            authority,
            credentials,
            reports,
            repositories: Repositories::default(),
        }))
    }
}

impl Interceptor for RouteInterceptor {
    fn may_be_private(&self, destination: &Destination) -> bool {
        self.0.routes.of_host(destination).any(|route| !matches!(route.kind, RouteKind::Preset(_)))
    }

    fn intercept(
        &self,
        destination: &Destination,
        server: Box<dyn Duplex>,
        command: FindCommand,
    ) -> Box<dyn Duplex> {
        self.0.reports.note_connection(destination);
        if !self.0.routes.reads_requests_to(destination) {
            return server;
        }
        let (for_client, from_client) = tokio::io::duplex(BUFFER_BYTES);
        tokio::spawn(serve(Arc::clone(&self.0), destination.clone(), from_client, server, command));
        Box::new(for_client)
    }
}

async fn serve(
    shared: Arc<Shared>,
    destination: Destination,
    client: DuplexStream,
    server: Box<dyn Duplex>,
    command: FindCommand,
) -> Result<()> {
    let mut client = BufReader::new(client);
    let is_tls = client.fill_buf().await?.first() == Some(&TLS_HANDSHAKE);
    let client: Box<dyn Duplex> = match is_tls {
        true => Box::new(
            TlsAcceptor::from(shared.authority()?.as_server(&destination.host())?).accept(client).await?,
        ),
        false => Box::new(client),
    };
    let server = Mutex::new(Server { dialled: Some(server), sender: None, driver: JoinSet::new() });
    let relay = Relay { shared, destination, is_tls, command, server, server_has_closed: Arc::default() };
    let service = service_fn(|request| async { Ok::<_, Infallible>(relay.answer(request).await) });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).auto_date_header(false);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(client), service));
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        () = relay.server_has_closed.notified() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}

impl Shared {
    fn authority(&self) -> Result<&Authority> {
        self.authority.as_deref().context("the jail trusts no certificate of autohand's")
    }
}

struct Relay {
    shared: Arc<Shared>,
    destination: Destination,
    is_tls: bool,
    command: FindCommand,
    server: Mutex<Server>,
    server_has_closed: Arc<Notify>,
}

struct Server {
    /// Until the first request that is allowed.
    dialled: Option<Box<dyn Duplex>>,
    sender: Option<SendRequest<Body>>,
    /// Dropping it closes the connection.
    driver: JoinSet<()>,
}

impl Relay {
    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        self.pass_on(request).await.unwrap_or_else(|error| {
            let text = format!("a request to {} was not passed on: {error:#}", self.destination);
            self.shared.reports.notice(text.clone());
            let mut response = plain_text(StatusCode::BAD_GATEWAY, format!("autohand: {text}"));
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            response
        })
    }

    async fn pass_on(&self, request: Request<Incoming>) -> Result<Response<Body>> {
        let ((mut head, body), routes) = (request.into_parts(), &self.shared.routes);
        self.check_form(&head, &body)?;
        let (path, mut body) = (RequestPath::of(head.uri.path()), body.boxed());
        let mut judgement = routes.judge(&self.destination, head.method.as_str(), path.as_ref());
        let mut repository = None;
        if let Judgement::Refused(_) = judgement
            && let Some(root) = github::rest_root(head.uri.path())
                .filter(|_| head.method == Method::POST && head.uri.query().is_none())
            && let Some(operation) =
                self.shared.repositories.operation_in(&whole(std::mem::take(&mut body)).await?)
        {
            judgement = match &operation.repository {
                Some(name) => routes.judge(
                    &self.destination,
                    "POST",
                    RequestPath::of(&format!("{root}/repos/{name}/pulls")).as_ref(),
                ),
                None => routes
                    .of_host(&self.destination)
                    .find(|route| route.allow.iter().any(RequestPattern::is_for_pull_requests))
                    .map_or(judgement, Judgement::Allowed),
            };
            head.headers.remove(header::TRANSFER_ENCODING);
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.insert(header::CONTENT_LENGTH, operation.body.len().into());
            head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            (body, repository) = (full(operation.body), operation.repository);
        }
        strip_hop_by_hop_for(&mut head);
        let route = match judgement {
            Judgement::Allowed(route) => route,
            Judgement::Open => return Ok(self.send(head, body).await?.map(BodyExt::boxed)),
            Judgement::Refused(limit) => return Ok(self.refuse(&head, body, limit).await),
        };
        head.uri = with_path(&head.uri, &path.context("the path is unclear")?.text)?;
        OVERRIDES.iter().for_each(|name| _ = head.headers.remove(*name));
        let response = self.send_by(route, head, body).await?;
        let Some(repository) = repository else { return Ok(response) };
        let (head, body) = response.into_parts();
        let reply = whole(body).await?;
        self.shared.repositories.learn(&repository, &reply);
        Ok(Response::from_parts(head, full(reply)))
    }

    /// A server that hosts many sites goes by the name in the request, not by the one that was dialled.
    fn check_form(&self, head: &Parts, body: &Incoming) -> Result<()> {
        let hosts = head.headers.get_all(header::HOST).iter().map(|it| it.to_str().unwrap_or_default());
        let names = Vec::from_iter(hosts.chain(head.uri.authority().map(|it| it.as_str())));
        let is_dialled =
            |name: &&str| Destination::parse(name, self.destination.port()).as_ref() == Ok(&self.destination);
        ensure!(
            !names.is_empty() && names.iter().all(is_dialled),
            "it names another host than its connection does"
        );
        ensure!(!matches!(head.method, Method::CONNECT | Method::TRACE), "a route passes no {}", head.method);
        ensure!(
            !matches!(head.method, Method::GET | Method::HEAD) || body.is_end_stream(),
            "a download cannot have a body"
        );
        Ok(())
    }

    async fn refuse(&self, head: &Parts, mut body: Body, limit: &HostRoute) -> Response<Body> {
        let ruling =
            Ruling::on_refused_request(head.method.as_str(), &self.destination, head.uri.path(), limit);
        let (text, find_command) = (format!("autohand: {ruling}"), Arc::clone(&self.command));
        self.shared.reports.refuse(ruling, spawn_blocking(move || find_command()).await.unwrap_or_default());
        // Many clients read no answer until they have sent all.
        while let Some(Ok(_)) = body.frame().await {}
        let mut response = plain_text(StatusCode::FORBIDDEN, text);
        response.extensions_mut().insert(ReasonPhrase::from_static(b"Blocked by the sandbox"));
        response
    }

    async fn send_by(&self, route: &HostRoute, mut head: Parts, body: Body) -> Result<Response<Body>> {
        let Some(credential) = &route.credential else {
            return Ok(self.send(head, body).await?.map(BodyExt::boxed));
        };
        let is_users_choice = matches!(route.kind, RouteKind::Mirror { is_plain_http: true, .. });
        ensure!(
            self.is_tls || is_users_choice || self.destination.is_localhost(),
            "a credential is sent only over HTTPS"
        );
        let added = match credential.at_hand() {
            Some(header) => header,
            None => {
                let (shared, credential) = (Arc::clone(&self.shared), credential.clone());
                spawn_blocking(move || shared.credentials.read(&credential)).await??
            }
        };
        // A registry may store an archive compressed, and installers read parts of one.
        let is_archive =
            route.preset().is_some() && ARCHIVES.iter().any(|ending| head.uri.path().ends_with(ending));
        replace_credentials(&mut head.headers, &added);
        // A token would not be found in a reply that is compressed, or cut into ranges.
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if !is_archive {
            head.headers.remove(header::RANGE);
        }

        let (mut head, body) = self.send(head, body).await?.into_parts();
        if head.status == StatusCode::UNAUTHORIZED {
            credential.expire();
        }
        if !is_archive && head.headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
            bail!("the server has compressed its reply unasked, so it cannot be searched for the credential");
        }
        head.headers.remove(header::SET_COOKIE);
        head.extensions.remove::<ReasonPhrase>();
        for value in head.headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            echo::overwrite(&mut bytes, &added.echoes);
            *value = HeaderValue::from_bytes(&bytes)?;
        }
        Ok(Response::from_parts(head, Scrubbed::new(body, Arc::clone(&added.echoes)).boxed()))
    }

    async fn send(&self, head: Parts, body: Body) -> Result<Response<Incoming>> {
        let server = &mut *self.server.lock().await;
        if let Some(dialled) = server.dialled.take() {
            let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.secured(dialled))
                .await
                .context("the server does not answer")??;
            let mut builder = hyper::client::conn::http1::Builder::new();
            let (sender, connection) = builder
                .preserve_header_case(true)
                .title_case_headers(true)
                .handshake(TokioIo::new(stream))
                .await?;
            let has_closed = Arc::clone(&self.server_has_closed);
            server.sender = Some(sender);
            server.driver.spawn(async move {
                let _ = connection.await;
                has_closed.notify_one();
            });
        }
        let sender = server.sender.as_mut().context("the connection has failed")?;
        sender.ready().await?;
        let mut response = sender.send_request(Request::from_parts(head, body)).await?;
        ensure!(response.status() != StatusCode::SWITCHING_PROTOCOLS, "a route passes no upgrade");
        let closes = response
            .headers()
            .get(header::CONNECTION)
            .filter(|it| it.as_bytes().eq_ignore_ascii_case(b"close"))
            .cloned();
        strip_hop_by_hop(response.headers_mut(), false);
        response.headers_mut().extend(closes.map(|value| (header::CONNECTION, value)));
        Ok(response)
    }

    async fn secured(&self, server: Box<dyn Duplex>) -> Result<Box<dyn Duplex>> {
        if !self.is_tls {
            return Ok(server);
        }
        let connector = TlsConnector::from(self.shared.authority()?.as_client()?);
        Ok(Box::new(connector.connect(self.destination.host().try_into()?, server).await?))
    }
}

/// A whole URL is meant for the user's own proxy, whose password the gate has added.
fn strip_hop_by_hop_for(head: &mut Parts) {
    let password =
        head.headers.get(header::PROXY_AUTHORIZATION).filter(|_| head.uri.scheme().is_some()).cloned();
    strip_hop_by_hop(&mut head.headers, false);
    head.headers.extend(password.map(|value| (header::PROXY_AUTHORIZATION, value)));
}

/// With a credential of its own, the jail could act in a stranger's account.
fn replace_credentials(headers: &mut HeaderMap, added: &Header) {
    let is_own = |name: &&header::HeaderName| {
        matches!(**name, header::AUTHORIZATION | header::COOKIE)
            || **name != header::PROXY_AUTHORIZATION && secret::is_secret_name(name.as_ref())
    };
    for name in Vec::from_iter(headers.keys().filter(is_own).cloned()) {
        headers.remove(name);
    }
    headers.insert(&added.name, added.value.clone());
}

fn with_path(uri: &Uri, path: &str) -> Result<Uri> {
    let mut parts = uri.clone().into_parts();
    parts.path_and_query =
        Some(uri.query().map_or(path.into(), |query| format!("{path}?{query}")).try_into()?);
    Ok(Uri::from_parts(parts)?)
}

async fn whole(body: Body) -> Result<Bytes> {
    Ok(Limited::new(body, github::MAX_BODY_BYTES).collect().await.map_err(|error| anyhow!(error))?.to_bytes())
}

fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

fn plain_text(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(full(text + "\n"));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    *response.status_mut() = status;
    response
}
