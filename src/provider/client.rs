//! Asks for one reply, and tries again where that can help.

use std::borrow::Cow;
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
use super::refusals::{RefusedImages, give_up_option, without_reasoning};
use super::request::{Prompt, Tuning};
use super::transport::Transport;
use super::{anthropic, chat, history, ollama, responses};
use crate::base::host::Host;
use crate::base::runtime::NetworkRuntime;
use crate::base::stop::Stop;
use crate::config::{Api, Config, LOCAL_SERVER, ProviderKind};
use crate::protocol::Usage;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// The longest wait for a model to load, or a rate limit to lift.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// Every model takes this many tokens, so a shorter prompt needs no request for the list of models.
const SMALLEST_WINDOW: u64 = 3000;
const MAX_MODELS_NAMED: usize = 30;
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
    api: Api,
    refused_images: RefusedImages,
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
            api: endpoint.first_api(),
            refused_images: RefusedImages::default(),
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

    /// For another conversation with the same model.
    pub fn another(&self) -> Result<Self> {
        let (transport, refused_images, used) =
            (self.server.transport.another()?, RefusedImages::default(), Usage::default());
        Ok(Self {
            runtime: NetworkRuntime::new()?,
            server: ModelServer { transport, refused_images, used, ..self.server },
        })
    }

    /// Counts what [`Self::another`] has used as this one's.
    pub fn add_usage(&mut self, usage: Usage) {
        self.server.used += usage;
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

    /// The models that the provider offers. Empty if it does not say.
    pub fn models(&self, stop: &Stop) -> Result<Vec<String>> {
        Ok(self.runtime.run(stop, facts::listed_models(&self.server.transport))?)
    }

    /// The tokens used since the last call.
    pub fn take_usage(&mut self) -> Usage {
        std::mem::take(&mut self.server.used)
    }

    pub fn reply(&mut self, prompt: Prompt<'_>, stop: &Stop, progress: &mut OnProgress<'_>) -> Result<Reply> {
        self.runtime.run(stop, self.server.reply(prompt, stop, progress))?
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

    async fn reply(
        &mut self,
        prompt: Prompt<'_>,
        stop: &Stop,
        progress: &mut OnProgress<'_>,
    ) -> Result<Reply> {
        let endpoint = self.transport.endpoint();
        let (author, opening) =
            (format!("{}/{}", endpoint.name, endpoint.model), history::opening_digest(prompt));
        let (endpoint, start) = (endpoint.to_string(), Instant::now());
        let (mut attempts, mut retries, mut whole) = (0, 0, Cow::from(prompt.messages));
        loop {
            whole = self.refused_images.left_out_of(&whole).map_or(whole, Cow::from);
            let messages = history::fitted(&whole, &author, &opening);
            let prompt = Prompt { messages: &messages, ..prompt };
            let mut failure = match self.counted_attempt(prompt, stop, progress).await? {
                Ok(reply) => return Ok(Reply { author, opening, ..reply }),
                Err(failure) => failure,
            };
            let plain = without_reasoning(&failure, &whole);
            let change = plain
                .as_ref()
                .map(|_| "without the earlier reasoning")
                .or_else(|| self.adapt(&failure, &messages));
            failure.message.extend(change.map(|change| format!("; going on {change}")));
            let delay = match failure.kind {
                _ if change.is_some() => Duration::ZERO,
                FailureKind::Overflow(stated) => {
                    // Ollama reloads the model for each new window, so its window is left as it is.
                    if self.transport.endpoint().kind != ProviderKind::Ollama {
                        let refused = history::estimate_tokens(prompt).max(SMALLEST_WINDOW);
                        self.known_window = Some(stated.unwrap_or(refused.min(self.window())));
                    }
                    bail!(Overflow(format!("{endpoint}: {failure}")))
                }
                // The same prompt would often get the same reply.
                FailureKind::Discarded if retries < self.max_retries => {
                    retries += 1;
                    let hint = Message::User(ollama::hint_after_discard(prompt.tools));
                    whole.to_mut().push(hint);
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
                _ => {
                    let tries = if attempts == 0 {
                        String::new()
                    } else {
                        format!(" (tried {} times)", attempts + 1)
                    };
                    bail!("{endpoint}: {failure}{tries}{}", self.about_a_missing_model(&failure).await)
                }
            };
            whole = plain.map_or(whole, Cow::from);
            attempts += 1;
            progress(Progress::Retry { cause: &failure.message, delay });
            tokio::time::sleep(delay).await;
        }
    }

    /// Changes what the server has refused, if another try can do without it. Returns how that try differs.
    fn adapt(&mut self, failure: &RequestFailure, messages: &[Message]) -> Option<&'static str> {
        let endpoint = self.transport.endpoint();
        let lacks_model = failure.message.contains(&format!("`{}`", endpoint.model));
        let lacks_path = failure.kind == FailureKind::Absent && !lacks_model && endpoint.may_lack_responses();
        if lacks_path && self.api == Api::Responses {
            self.api = Api::Chat;
            return Some("with Chat Completions, as `\"api\": \"openai\"` would from the start");
        }
        let forms = self.facts.as_mut().map(|facts| &mut facts.thinking);
        let option = (failure.kind == FailureKind::Invalid)
            .then(|| give_up_option(&failure.message, &mut self.tuning, forms));
        option
            .flatten()
            .or_else(|| self.refused_images.blame(failure, messages).then_some("without the images"))
    }

    /// What to add to an error that may mean that the model has gone.
    async fn about_a_missing_model(&self, failure: &RequestFailure) -> String {
        let model = &self.transport.endpoint().model;
        let may_be_gone = failure.kind == FailureKind::Absent
            || failure.kind == FailureKind::Invalid && failure.message.contains(model);
        let listed = if may_be_gone { facts::listed_models(&self.transport).await } else { Vec::new() };
        if listed.is_empty() || listed.contains(model) {
            return String::new();
        }
        let (first, more) = listed.split_at(listed.len().min(MAX_MODELS_NAMED));
        let more = if more.is_empty() { String::new() } else { format!(", and {} more", more.len()) };
        format!(
            ". It does not offer the model {model}. Choose one with --model or /model: {}{more}",
            first.join(", ")
        )
    }

    /// A reply that breaks off, or comes with no count, is paid for too.
    async fn counted_attempt(
        &mut self,
        prompt: Prompt<'_>,
        stop: &Stop,
        progress: &mut OnProgress<'_>,
    ) -> Result<Result<Reply, RequestFailure>> {
        stop.check_budget()?;
        let before = self.used.total();
        let reply = self.attempt(prompt, progress).await;
        let streamed = std::mem::take(self.transport.streamed_tokens.get_mut());
        stop.count_tokens(match self.used.total() - before {
            0 if reply.is_ok() || streamed > 0 => history::estimate_tokens(prompt) + streamed,
            counted => counted,
        });
        Ok(reply)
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
        let reply = match self.api {
            Api::Responses => {
                let body = responses::request(&endpoint.model, self.tuning, prompt);
                responses::receive(send(responses::PATH, body).await?, progress).await?
            }
            Api::Anthropic => {
                let body = anthropic::request(&endpoint.model, self.tuning, facts, prompt);
                anthropic::receive(send(anthropic::PATH, body).await?, progress).await?
            }
            Api::Ollama => {
                let body = ollama::request(&endpoint.model, self.tuning, self.window(), prompt);
                ollama::receive(send(ollama::PATH, body).await?, progress).await?
            }
            Api::Chat => {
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
