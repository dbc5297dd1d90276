//! Asks for one reply, and tries again where that can help.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::bail;
use serde_json::Value;

use super::failure::{Failure, Outlook};
use super::transport::Transport;
use super::{Endpoint, Kind, Message, Progress, Reply, ToolSpec, chat};
use crate::config::NetworkSettings;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// For a model to load, or a rate limit to lift.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const MAX_PROPERTIES_BYTES: usize = 1 << 20;

pub struct Client {
    transport: Transport,
    temperature: Option<f64>,
    max_retries: u32,
    retry_delay: Duration,
    tool_support_checked: bool,
}

impl Client {
    pub fn new(
        endpoint: Endpoint,
        network: &NetworkSettings,
        temperature: Option<f64>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            tool_support_checked: endpoint.kind != Kind::LlamaCpp,
            transport: Transport::new(endpoint, network.timeout())?,
            temperature,
            max_retries: network.max_retries(),
            retry_delay: network.retry_delay(),
        })
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.transport.endpoint()
    }

    /// Dropping the future abandons the request.
    pub async fn reply(
        &mut self,
        conversation: &[Message],
        tools: &[ToolSpec],
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> anyhow::Result<Reply> {
        let body = chat::request(self.transport.endpoint(), self.temperature, conversation, tools);
        let start = Instant::now();
        let (mut attempts, mut retries) = (0, 0);
        loop {
            let failure = match self.attempt(&body, !tools.is_empty(), progress).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let endpoint = self.transport.endpoint();
            let delay = match failure.outlook {
                Outlook::Loading if start.elapsed() < LONGEST_WAIT => {
                    self.backoff(attempts).min(LONGEST_BACKOFF / 10)
                }
                Outlook::Transient(Some(wait)) if wait > LONGEST_WAIT => {
                    bail!("{endpoint}: {failure}; it asks for a wait of {} s", wait.as_secs())
                }
                Outlook::Transient(wait) if retries < self.max_retries => {
                    retries += 1;
                    self.backoff(retries - 1).max(wait.unwrap_or_default())
                }
                _ if attempts == 0 => bail!("{endpoint}: {failure}"),
                _ => bail!("{endpoint}: {failure} (tried {} times)", attempts + 1),
            };
            attempts += 1;
            progress(Progress::Retry { cause: &failure.message, delay });
            tokio::time::sleep(delay).await;
        }
    }

    async fn attempt(
        &mut self,
        body: &Value,
        offers_tools: bool,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Reply, Failure> {
        if offers_tools && !self.tool_support_checked {
            self.check_tool_support().await?;
            self.tool_support_checked = true;
        }
        let response = self.transport.post("chat/completions", body).await?;
        chat::receive(&self.transport, response, progress).await
    }

    /// llama-server silently drops the tools if its template has no place for them, and the model
    /// then makes up their results.
    async fn check_tool_support(&self) -> Result<(), Failure> {
        let response = match self.transport.get("../props").await {
            Ok(response) => response,
            Err(failure) if failure.outlook == Outlook::Loading => return Err(failure),
            // A proxy in front may not pass this path. A real fault shows in the request that follows.
            Err(_) => return Ok(()),
        };
        let body = self.transport.read_all(response, MAX_PROPERTIES_BYTES).await?;
        let properties: Value = serde_json::from_slice(&body).unwrap_or_default();
        if properties["chat_template_caps"]["supports_tools"] == false {
            return Err(Failure::permanent(
                "this model's chat template cannot call tools; start llama-server with --jinja and a model or \
                 --chat-template-file that can",
            ));
        }
        Ok(())
    }

    /// Doubles each time, plus up to a quarter so that runs which failed together do not retry together.
    fn backoff(&self, earlier_tries: u32) -> Duration {
        let delay =
            self.retry_delay.max(Duration::from_millis(10)).saturating_mul(1 << earlier_tries.min(16));
        let delay = delay.min(LONGEST_BACKOFF.max(self.retry_delay));
        delay + delay / 1024 * u32::from(RandomState::new().hash_one(()) as u8)
    }
}
