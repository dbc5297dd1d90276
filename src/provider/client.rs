//! Asks for one reply, and tries again where that can help.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::choose::{ChosenModel, ModelChoice, choose};
use super::conversation::{Ending, Message, Reply};
use super::endpoint::Endpoint;
use super::facts::{self, ModelFacts};
use super::failure::{FailureKind, RequestFailure};
use super::lines::Lines;
use super::progress::{OnProgress, Progress};
use super::request::{Prompt, Tuning};
use super::transport::Transport;
use super::{anthropic, chat, history, ollama};
use crate::base::host::Host;
use crate::base::runtime::NetworkRuntime;
use crate::base::stop::Stop;
use crate::config::{Config, LOCAL_SERVER, ProviderKind, Thinking};
use crate::protocol::Usage;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// The longest wait for a model to load, or a rate limit to lift.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// Every model takes this many tokens, so a shorter prompt needs no request for the list of models.
const SMALLEST_WINDOW: u64 = 3000;
const MIN_OLLAMA_WINDOW: u64 = 4096;

/// The prompt does not fit the model's context.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Overflow(String);

pub struct Client {
    runtime: NetworkRuntime,
    server: ModelServer,
}

struct ModelServer {
    transport: Transport,
    tuning: Tuning,
    max_retries: u32,
    retry_delay: Duration,
    /// `None` until the server has been asked.
    facts: Option<ModelFacts>,
    has_read_the_list: bool,
    /// The configured window, or one learnt from the server's behaviour.
    known_window: Option<u64>,
    /// The server drops old messages silently.
    truncates: bool,
    used: Usage,
}

impl Client {
    /// Also returns the notices about the choice of model.
    pub fn connect(
        host: &Host,
        config: &Config,
        choice: &ModelChoice,
        stop: &Stop,
    ) -> Result<(Self, Vec<String>)> {
        let runtime = NetworkRuntime::new()?;
        let choosing = choose(host, config, choice, [LOCAL_SERVER, ProviderKind::Ollama.default_address()]);
        let ChosenModel { endpoint, tuning, window, notices } = runtime.run(stop, choosing)??;
        let server = ModelServer {
            transport: Transport::new(endpoint, config.network.timeout())?,
            tuning,
            max_retries: config.network.max_retries(),
            retry_delay: config.network.retry_delay(),
            facts: None,
            has_read_the_list: false,
            known_window: window,
            truncates: false,
            used: Usage::default(),
        };
        Ok((Self { runtime, server }, notices))
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.server.transport.endpoint()
    }

    /// The model's context in tokens, as far as it is known.
    pub fn window(&self) -> u64 {
        self.server.window()
    }

    /// Like [`Self::window`], but first asks the server if a prompt of this many tokens might not fit.
    pub fn window_for(&mut self, tokens: u64, stop: &Stop) -> Result<u64> {
        self.runtime.run(stop, self.server.look_up_window(tokens))?;
        Ok(self.window())
    }

    /// The tokens used since the last call.
    pub fn take_usage(&mut self) -> Usage {
        std::mem::take(&mut self.server.used)
    }

    pub fn reply(&mut self, prompt: Prompt<'_>, stop: &Stop, progress: &mut OnProgress<'_>) -> Result<Reply> {
        self.runtime.run(stop, self.server.reply(prompt, progress))?
    }

    /// One question, with no tools and nothing shown on the way.
    pub fn ask(&mut self, system: &str, question: String, stop: &Stop) -> Result<Reply> {
        self.reply(Prompt { system, tools: &[], messages: &[Message::User(question)] }, stop, &mut |_| {})
    }
}

impl ModelServer {
    fn window(&self) -> u64 {
        let kind = self.transport.endpoint().kind;
        match (self.known_window, self.facts.and_then(|facts| facts.window)) {
            // Each request sets Ollama's window. With any other server, the stated window is the maximum.
            (Some(known), Some(stated)) if kind != ProviderKind::Ollama => known.min(stated),
            (known, stated) => known.or(stated).unwrap_or(kind.assumed_window()),
        }
    }

    async fn look_up_window(&mut self, tokens: u64) {
        if self.facts.is_none() {
            self.facts = facts::before_first_request(&self.transport).await.ok();
        }
        let is_listed =
            !matches!(self.transport.endpoint().kind, ProviderKind::Anthropic | ProviderKind::Mlx);
        if let Some(facts @ ModelFacts { window: None, .. }) = &mut self.facts
            && is_listed
            && self.known_window.is_none()
            && tokens > SMALLEST_WINDOW
            && !std::mem::replace(&mut self.has_read_the_list, true)
        {
            facts.window = facts::listed_window(&self.transport).await;
        }
    }

    async fn reply(&mut self, prompt: Prompt<'_>, progress: &mut OnProgress<'_>) -> Result<Reply> {
        let endpoint = self.transport.endpoint();
        let (author, opening) =
            (format!("{}/{}", endpoint.name, endpoint.model), history::opening_digest(prompt));
        let (endpoint, mut messages) =
            (endpoint.to_string(), history::fitted(prompt.messages, &author, &opening));
        let start = Instant::now();
        let (mut attempts, mut retries) = (0, 0);
        loop {
            let prompt = Prompt { messages: &messages, ..prompt };
            let mut failure = match self.attempt(prompt, progress).await {
                Ok(reply) => return Ok(Reply { author, opening, ..reply }),
                Err(failure) => failure,
            };
            let is_invalid = matches!(failure.kind, FailureKind::Invalid);
            let dropped = is_invalid.then(|| self.drop_refused_option(&failure.message)).flatten();
            failure.message.extend(dropped.map(|option| format!("; going on without the {option}")));
            let delay = match failure.kind {
                FailureKind::Overflow(stated) => {
                    // Ollama reloads the model for each new window, so its window is left as it is.
                    if self.transport.endpoint().kind != ProviderKind::Ollama {
                        let refused = history::estimate_tokens(prompt).max(SMALLEST_WINDOW);
                        self.known_window = Some(stated.unwrap_or(refused.min(self.window())));
                    }
                    bail!(Overflow(format!("{endpoint}: {failure}")))
                }
                FailureKind::Invalid if dropped.is_some() => Duration::ZERO,
                // The same prompt would often get the same reply.
                FailureKind::Discarded if retries < self.max_retries => {
                    retries += 1;
                    let hint = Message::User(ollama::hint_after_discard(prompt.tools));
                    let hinted = [&messages[..], &[hint]].concat();
                    messages = history::fitted(&hinted, &author, &opening).into_owned().into();
                    Duration::ZERO
                }
                FailureKind::Loading if start.elapsed() < LONGEST_WAIT => {
                    self.backoff(attempts).min(LONGEST_BACKOFF / 10)
                }
                FailureKind::Transient(Some(wait)) if wait > LONGEST_WAIT => {
                    bail!("{endpoint}: {failure}; it asks for a wait of {} s", wait.as_secs())
                }
                FailureKind::Transient(_) | FailureKind::Unreachable if retries < self.max_retries => {
                    let asked = if let FailureKind::Transient(Some(wait)) = failure.kind {
                        wait
                    } else {
                        Duration::ZERO
                    };
                    retries += 1;
                    self.backoff(retries - 1).max(asked)
                }
                _ if attempts == 0 => bail!("{endpoint}: {failure}"),
                _ => bail!("{endpoint}: {failure} (tried {} times)", attempts + 1),
            };
            attempts += 1;
            progress(Progress::Retry { cause: &failure.message, delay });
            tokio::time::sleep(delay).await;
        }
    }

    /// Which models take a temperature or a thinking level changes with each release, so an option
    /// is dropped when the server's error names it.
    fn drop_refused_option(&mut self, refusal: &str) -> Option<&'static str> {
        let refusal = refusal.to_lowercase();
        if refusal.contains("temperature") && self.tuning.temperature.take().is_some() {
            return Some("temperature");
        }
        let is_about_thinking = ["think", "reasoning", "effort"].iter().any(|word| refusal.contains(word));
        (is_about_thinking && std::mem::take(&mut self.tuning.thinking) != Thinking::Normal)
            .then_some("thinking level")
    }

    async fn attempt(
        &mut self,
        prompt: Prompt<'_>,
        progress: &mut OnProgress<'_>,
    ) -> Result<Reply, RequestFailure> {
        let facts = match self.facts {
            Some(facts) => facts,
            None => *self.facts.insert(facts::before_first_request(&self.transport).await?),
        };
        if facts.drops_tools && !prompt.tools.is_empty() {
            return Err(RequestFailure::permanent(
                "this model's chat template cannot call tools; start llama-server with --jinja and a model or \
                 --chat-template-file that can",
            ));
        }
        let (transport, endpoint, mut is_ollama) = (&self.transport, self.transport.endpoint(), false);
        let send = async |path, body| Lines::new(transport, transport.post(path, &body).await?);
        let reply = match endpoint.kind {
            ProviderKind::Anthropic => {
                let body = anthropic::request(&endpoint.model, self.tuning, facts, prompt);
                anthropic::receive(send(anthropic::PATH, body).await?, progress).await?
            }
            ProviderKind::Ollama => {
                let body = ollama::request(&endpoint.model, self.tuning, self.window(), prompt);
                ollama::receive(send(ollama::PATH, body).await?, progress).await?
            }
            _ => {
                let body = chat::request(endpoint, self.tuning, prompt);
                chat::receive(send(chat::PATH, body).await?, progress, &mut is_ollama).await?
            }
        };
        self.used += reply.usage.unwrap_or_default();

        if is_ollama && !std::mem::replace(&mut self.truncates, true) {
            let loaded = facts::loaded_window(&self.transport).await;
            self.known_window = loaded.or(self.known_window).or(Some(MIN_OLLAMA_WINDOW));
        }
        // The estimate errs on the high side, so only a prompt that is clearly too long counts.
        let was_truncated = self.truncates && history::estimate_tokens(prompt) / 4 * 3 > self.window();
        let filled_the_window = reply.ending == Ending::OutOfTokens
            && reply.usage.is_some_and(|usage| usage.total() >= self.window() / 100 * 99);
        if was_truncated || filled_the_window {
            return Err(RequestFailure::filled_the_window(Some(self.window())));
        }
        if (is_ollama || self.transport.endpoint().kind == ProviderKind::Ollama)
            && ollama::was_discarded(&reply)
        {
            let message =
                "Ollama discarded the reply, as it does with a tool call that it cannot read".into();
            return Err(RequestFailure { message, kind: FailureKind::Discarded });
        }
        Ok(reply)
    }

    /// Doubles each time, plus up to a quarter so that runs which failed together do not retry together.
    fn backoff(&self, earlier_tries: u32) -> Duration {
        let delay =
            self.retry_delay.max(Duration::from_millis(10)).saturating_mul(1 << earlier_tries.min(16));
        let delay = delay.min(LONGEST_BACKOFF.max(self.retry_delay));
        delay + delay / 1024 * u32::from(RandomState::new().hash_one(()) as u8)
    }
}
