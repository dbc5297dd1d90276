//! A streamed body as lines, or as server-sent events.

use std::sync::atomic::Ordering;

use reqwest::Response;
use reqwest::header::CONTENT_TYPE;

use super::failure::RequestFailure;
use super::history::BYTES_PER_TOKEN;
use super::transport::Transport;

/// About how much of a line is not the model's.
const WRAPPING_BYTES: usize = 300;
/// With one token a line, this allows 200,000 tokens.
const MAX_WIRE_BYTES: usize = 64 << 20;

pub struct Lines<'a> {
    transport: &'a Transport,
    response: Response,
    buffer: Vec<u8>,
    /// Where the next line starts in `buffer`.
    start: usize,
    received: usize,
    /// Some gateways ignore `stream`, and some report errors as JSON with a status of 200.
    is_one_document: bool,
}

impl<'a> Lines<'a> {
    pub fn new(transport: &'a Transport, response: Response) -> Result<Self, RequestFailure> {
        let kind = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
        if kind.starts_with("text/html") {
            return Err(RequestFailure::permanent(
                "the answer is a web page, not a model's reply; check baseUrl",
            ));
        }
        let is_one_document = kind.starts_with("application/json");
        Ok(Self { transport, response, buffer: Vec::new(), start: 0, received: 0, is_one_document })
    }

    /// The whole body, if it is JSON and no stream.
    pub async fn document(&mut self) -> Result<Option<String>, RequestFailure> {
        while self.is_one_document && self.fill().await? {}
        Ok(self.is_one_document.then(|| String::from_utf8_lossy(&self.buffer).into_owned()))
    }

    /// The next line, without its ending. The last line need not have one.
    pub async fn line(&mut self) -> Result<Option<String>, RequestFailure> {
        // A server that never pauses must not keep Ctrl-C from being noticed.
        tokio::task::consume_budget().await;
        let mut searched = 0;
        let length = loop {
            let pending = &self.buffer[self.start..];
            if let Some(end) = memchr::memchr(b'\n', &pending[searched..]) {
                break searched + end + 1;
            }
            searched = pending.len();
            if !self.fill().await? {
                break searched;
            }
        };
        let line = String::from_utf8_lossy(&self.buffer[self.start..][..length]);
        self.start += length;
        let tokens =
            u64::from(line.contains('{')) + length.saturating_sub(WRAPPING_BYTES) as u64 / BYTES_PER_TOKEN;
        self.transport.streamed_tokens.fetch_add(tokens, Ordering::Relaxed);
        Ok((length > 0)
            .then(|| line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
    }

    /// The data of the next event. An error event is a failure.
    pub async fn event(&mut self) -> Result<Option<String>, RequestFailure> {
        let (mut data, mut is_error) = (String::new(), false);
        while let Some(line) = self.line().await? {
            match line.split_once(':') {
                Some(("data", more)) => data.extend([more.trim_start(), "\n"]),
                Some(("event", name)) => is_error = name.trim() == "error",
                // Not a standard field, but how some builds of llama-server report a failure.
                Some(("error", error)) => return Err(RequestFailure::of_error_event(error)),
                None if line.is_empty() && (is_error || !data.trim().is_empty()) => break,
                _ => {}
            }
        }
        if is_error {
            return Err(RequestFailure::of_error_event(data.trim()));
        }
        Ok(Some(data.trim().to_owned()).filter(|data| !data.is_empty()))
    }

    async fn fill(&mut self) -> Result<bool, RequestFailure> {
        let Some(bytes) = self.transport.while_responsive(self.response.chunk()).await? else {
            return Ok(false);
        };
        self.received += bytes.len();
        if self.received > MAX_WIRE_BYTES {
            return Err(RequestFailure::too_large(MAX_WIRE_BYTES));
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(&bytes);
        Ok(true)
    }
}
