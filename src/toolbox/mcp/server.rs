//! One server: its jail and its connection.

use std::io::pipe;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::Url;
use reqwest::header::HeaderValue;

use super::jail::{expanded, jail_of};
use super::wire::{Endpoints, Handshake, McpConnection};
use crate::base::http::http_client;
use crate::broker::{
    Broker, JailReport, JailSpec, Place, Program, Purpose, Reads, Request, RequestId, Spawned, Streams,
    managed_source,
};
use crate::config::mcp::ServerSettings;
use crate::protocol::ToolSpec;
use crate::toolbox::permissions::Confinement;
use crate::tools::Capture;

const TIME_TO_START: Duration = Duration::from_secs(60);
const MAX_STDERR_BYTES: usize = 1500;

pub struct Server {
    pub name: String,
    pub settings: ServerSettings,
    pub connection: Option<McpConnection>,
    pub restarts: u32,
    /// Kept after a failure, since the call that restarts the server is approved before the restart.
    pub confinement: Confinement,
    jail: Option<ServerJail>,
}

struct ServerJail {
    broker: Broker,
    request: RequestId,
    stderr: Capture,
}

impl Server {
    pub fn new(name: String, settings: ServerSettings) -> Self {
        let confinement = Confinement { is_jailed: false, is_connected_outward: true };
        Self { name, settings, connection: None, restarts: 0, confinement, jail: None }
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.settings.timeout.map(|seconds| Duration::from_secs(seconds.get().into()))
    }

    /// Returns the server's tools. After an error, [`Self::stop`] returns its stderr.
    pub async fn start(&mut self, session: &Broker) -> Result<Vec<ToolSpec>> {
        self.refuse_if_forbidden(session.spec())?;
        let timeout = self.timeout().unwrap_or(TIME_TO_START);
        let starting = async {
            let connection = match self.connect(session, Handshake::Either, timeout).await {
                // Some older servers exit or fail if anything comes before `initialize`.
                Err(_) if self.jail.is_some() || self.settings.url.is_some() => {
                    self.stop();
                    self.connect(session, Handshake::Initialize, timeout).await
                }
                connected => connected,
            };
            self.connection.insert(connection?).tools().await
        };
        let started = tokio::time::timeout(timeout, starting).await;
        started.map_err(|_| anyhow!("it did not answer within {} s", timeout.as_secs()))?
    }

    fn refuse_if_forbidden(&self, session: &JailSpec) -> Result<()> {
        let Some(policy) = session.managed() else { return Ok(()) };
        let ServerSettings { command, args, url, .. } = &self.settings;
        let words =
            command.iter().chain(args).map(|word| expanded(word, session)).collect::<Result<Vec<_>>>()?;
        let url = url.as_ref().map(|url| expanded(url, session)?.parse().context("its `url` is not valid"));
        let is_allowed = url.transpose()?.is_none_or(|url| policy.allows_server_url(&url))
            && (command.is_none() || policy.allows_server_command(&words));
        ensure!(is_allowed, "{} does not allow it", managed_source());
        Ok(())
    }

    async fn connect(
        &mut self,
        session: &Broker,
        handshake: Handshake,
        timeout: Duration,
    ) -> Result<McpConnection> {
        let endpoints = match (self.settings.command.clone(), &self.settings.url) {
            (Some(program), None) => self.launch(&program, session)?,
            (None, Some(url)) => self.http_endpoints(url, session.spec(), timeout)?,
            _ => bail!("it needs either a `command` or a `url`"),
        };
        McpConnection::open(endpoints, handshake).await
    }

    pub fn settle(&self, output: &str) -> JailReport {
        self.jail.as_ref().map(|jail| jail.broker.settle(jail.request, output)).unwrap_or_default()
    }

    /// Returns what the server printed on stderr, and its jail's notices.
    pub fn stop(&mut self) -> (String, Vec<String>) {
        self.connection = None;
        let Some(ServerJail { broker, request, stderr }) = self.jail.take() else {
            return Default::default();
        };
        let printed = stderr.take();
        let mut notices = broker.settle(request, &printed).lines();
        notices.extend(broker.close());
        (printed + &stderr.take(), notices)
    }

    fn launch(&mut self, program: &str, sessions_broker: &Broker) -> Result<Endpoints> {
        let session = sessions_broker.spec();
        let words = [program].into_iter().chain(self.settings.args.iter().map(String::as_str));
        let command = words.clone().map(|word| Ok(expanded(word, session)?.into())).collect::<Result<_>>()?;
        let broker = sessions_broker.start_beside(jail_of(&self.settings, &self.name, session)?)?;
        let ((stdin, to), (from, stdout), (stderr, stderr_writer)) =
            (pipe()?, pipe()?, Capture::start(MAX_STDERR_BYTES)?);
        let Spawned { id: request, .. } = broker.spawn(Request {
            reads: Reads::Supervised,
            program: Program::Exec(command),
            directory: session.workspace().root.join(self.settings.cwd.as_deref().unwrap_or(".")),
            place: Place::Jail,
            streams: Streams { stdin: stdin.into(), stdout: stdout.into(), stderr: stderr_writer.into() },
            about: Purpose::Command(shlex::try_join(words)?),
        })?;
        self.confinement = Confinement {
            is_jailed: broker.backend().is_some(),
            is_connected_outward: broker.is_connected_outward(),
        };
        self.jail = Some(ServerJail { broker, request, stderr });
        Ok(Endpoints::Pipes(from, to))
    }

    fn http_endpoints(&self, url: &str, session: &JailSpec, timeout: Duration) -> Result<Endpoints> {
        let address =
            Url::parse(&expanded(url, session)?).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let address = address.context("its `url` is not an http:// or https:// address")?;
        let header = |(name, value): (&String, &String)| {
            let mut value = HeaderValue::try_from(expanded(value, session)?)
                .context("a header holds a control character")?;
            value.set_sensitive(true);
            Ok((name.parse().with_context(|| format!("{name:?} is not a header's name"))?, value))
        };
        let headers = self.settings.headers.iter().map(header).collect::<Result<_>>()?;
        Ok(Endpoints::Http { client: http_client(&address, timeout)?, url: address.into(), headers })
    }
}
