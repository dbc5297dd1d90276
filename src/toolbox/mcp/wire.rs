//! The protocol. All of rmcp is behind this file.

use std::collections::HashMap;
use std::io::{PipeReader, PipeWriter};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::RoleClient;
use rmcp::model::{CallToolRequestParams, ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{
    ClientLifecycleMode, ClientServiceExt, RunningService, RxJsonRpcMessage, ServiceError, TxJsonRpcMessage,
};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use serde_json::{Map, Value};
use tokio::net::unix::pipe;

use crate::protocol::ToolSpec;

const MAX_PAGES: usize = 100;
/// During one request. Each takes memory until it is handled, and rmcp bounds only their size.
const MAX_MESSAGES: usize = 10_000;

pub enum Endpoints {
    Pipes(PipeReader, PipeWriter),
    Http { client: reqwest::Client, url: String, headers: HashMap<HeaderName, HeaderValue> },
}

#[derive(Clone, Copy)]
pub enum Handshake {
    /// Asks what the server speaks, as the latest revision does, and falls back on `initialize`.
    Either,
    Initialize,
}

pub struct McpConnection {
    service: RunningService<RoleClient, ClientConfig>,
    received: Arc<AtomicUsize>,
}

pub enum CallError {
    /// The server said no, and is still there.
    Refused(String),
    Broken(anyhow::Error),
}

impl McpConnection {
    pub async fn open(endpoints: Endpoints, handshake: Handshake) -> Result<Self> {
        let received = Arc::new(AtomicUsize::new(0));
        let mut client_config = ClientConfig::new(
            ClientCapabilities::default(),
            Implementation::new("autohand", env!("CARGO_PKG_VERSION")),
        );
        let lifecycle = match handshake {
            Handshake::Either => ClientLifecycleMode::Auto {
                preferred_versions: vec![ProtocolVersion::LATEST],
                legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
            },
            Handshake::Initialize => {
                client_config = client_config.with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
                ClientLifecycleMode::Initialize
            }
        };
        let service = match endpoints {
            Endpoints::Pipes(from, to) => {
                let (from, to) =
                    (pipe::Receiver::from_owned_fd(from.into())?, pipe::Sender::from_owned_fd(to.into())?);
                client_config
                    .serve_with_lifecycle(
                        Metered(AsyncRwTransport::new(from, to), Arc::clone(&received)),
                        lifecycle,
                    )
                    .await
                    .map_err(readable_error)?
            }
            Endpoints::Http { client, url, headers } => {
                let config = StreamableHttpClientTransportConfig::with_uri(url).custom_headers(headers);
                let transport = StreamableHttpClientTransport::with_client(client, config);
                client_config
                    .serve_with_lifecycle(Metered(transport, Arc::clone(&received)), lifecycle)
                    .await
                    .map_err(readable_error)?
            }
        };
        Ok(Self { service, received })
    }

    /// Under the server's own names for them.
    pub async fn tools(&self) -> Result<Vec<ToolSpec>> {
        let service = &self.service;
        if service.peer_info().is_some_and(|server| server.capabilities.tools.is_none()) {
            bail!("it offers no tools");
        }
        let tools =
            service.list_all_tools_with_max_pages(MAX_PAGES).await?.items.into_iter().map(|tool| ToolSpec {
                name: tool.name.into(),
                description: tool.description.unwrap_or_default().into(),
                parameters: Map::clone(&tool.input_schema).into(),
            });
        Ok(tools.collect())
    }

    /// The result as text, and whether the tool succeeded. Dropping the future cancels the call.
    pub async fn call(&self, tool: &str, arguments: Map<String, Value>) -> Result<(String, bool), CallError> {
        self.received.store(0, Ordering::Relaxed);
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let result = self.service.call_tool(request).await.map_err(|error| match error {
            ServiceError::McpError(refusal) => CallError::Refused(refusal.message.into()),
            _ if self.received.load(Ordering::Relaxed) > MAX_MESSAGES => CallError::Broken(anyhow::anyhow!(
                "it sent more than {MAX_MESSAGES} messages during one call"
            )),
            ServiceError::InputRequiredRoundsExceeded { .. } | ServiceError::UnexpectedResponse => {
                CallError::Refused("the tool wants input that autohand cannot give".into())
            }
            other => CallError::Broken(readable_error(other)),
        })?;
        let result = serde_json::to_value(result).map_err(|error| CallError::Broken(error.into()))?;
        Ok((as_text(&result), result["isError"] != true))
    }
}

/// rmcp's messages name its own types and functions.
fn readable_error(error: impl std::fmt::Display) -> anyhow::Error {
    let text = error.to_string();
    let cause = text.rsplit_once("] error: ").map_or(&*text, |(_, cause)| cause);
    let has = |words: &[&str]| words.iter().any(|word| cause.to_lowercase().contains(word));
    anyhow::Error::msg(match () {
        () if has(&["broken pipe", "closed"]) => "it ended before it answered".into(),
        () if has(&["max_line_length"]) => "a message was larger than 16 MiB".into(),
        () => cause.to_owned(),
    })
}

fn as_text(result: &Value) -> String {
    let part = |block: &Value| match (
        block["text"].as_str().or(block["resource"]["text"].as_str()),
        block["uri"].as_str(),
    ) {
        (Some(text), _) => text.to_owned(),
        (None, Some(uri)) => format!("[a link to {uri}]"),
        (None, None) => {
            format!("[{} content, which cannot be shown]", block["type"].as_str().unwrap_or("other"))
        }
    };
    match result["content"].as_array().map(Vec::as_slice) {
        Some(blocks @ [_, ..]) => blocks.iter().map(part).collect::<Vec<_>>().join("\n"),
        _ => result.get("structuredContent").map(Value::to_string).unwrap_or_default(),
    }
}

/// Closes the connection to a server that sends more than [`MAX_MESSAGES`].
struct Metered<T>(T, Arc<AtomicUsize>);

impl<T: Transport<RoleClient>> Transport<RoleClient> for Metered<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        item: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.0.send(item)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        self.0.receive().await.filter(|_| self.1.fetch_add(1, Ordering::Relaxed) < MAX_MESSAGES)
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.0.close().await
    }
}
