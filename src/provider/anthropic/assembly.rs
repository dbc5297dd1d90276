//! Puts a message together from its events.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::protocol::{ToolCall, Usage};
use crate::provider::conversation::{ANTHROPIC_BLOCKS, Ending, Reply};
use crate::provider::failure::RequestFailure;
use crate::provider::pieces::{append, check_size, with_distinct_ids};
use crate::provider::progress::{OnProgress, Progress};

/// The field that collects a call's arguments as text, since they parse only when complete.
const ARGUMENTS: &str = "partial_json";

#[derive(Default)]
pub struct MessageStream {
    /// Keyed by index, since llama-server opens a block before it has closed the last.
    blocks: BTreeMap<u64, Map<String, Value>>,
    stop_reason: Option<String>,
    /// Later counts replace earlier ones.
    usage: Map<String, Value>,
    is_closed: bool,
    bytes: usize,
    calls: usize,
}

impl MessageStream {
    pub fn add(&mut self, text: &str, progress: &mut OnProgress<'_>) -> Result<(), RequestFailure> {
        let event: Value = serde_json::from_str(text)
            .map_err(|_| RequestFailure::transient("part of the reply is not in the Messages format"))?;
        if !event["error"].is_null() {
            return Err(RequestFailure::of_stream(&event["error"]));
        }
        let index = event["index"].as_u64().unwrap_or_default();
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.record_stop_and_usage(&event["message"], &event["message"]["usage"]),
            "content_block_start" => self.open(index, &event["content_block"], progress),
            "content_block_delta" => self.extend(index, &event["delta"], progress),
            "message_delta" => self.record_stop_and_usage(&event["delta"], &event["usage"]),
            "message_stop" => self.is_closed = true,
            // The reply was not streamed.
            "message" => {
                for (index, block) in (0..).zip(event["content"].as_array().into_iter().flatten()) {
                    self.open(index, block, progress);
                }
                self.record_stop_and_usage(&event, &event["usage"]);
            }
            // Pings, and kinds that the format says may be added.
            _ => {}
        }
        check_size(self.bytes, self.calls)
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    fn record_stop_and_usage(&mut self, message: &Value, usage: &Value) {
        self.stop_reason = message["stop_reason"].as_str().map(String::from).or(self.stop_reason.take());
        let counts = usage.as_object().into_iter().flatten().filter(|(_, count)| count.is_u64());
        self.usage.extend(counts.map(|(name, count)| (name.clone(), count.clone())));
    }

    fn open(&mut self, index: u64, block: &Value, progress: &mut OnProgress<'_>) {
        self.bytes += block.to_string().len();
        self.calls += usize::from(block["type"] == "tool_use");
        show(block, progress);
        self.blocks.insert(index, block.as_object().cloned().unwrap_or_default());
    }

    fn extend(&mut self, index: u64, delta: &Value, progress: &mut OnProgress<'_>) {
        let Some(block) = self.blocks.get_mut(&index) else { return };
        show(delta, progress);
        for field in ["text", "thinking", "signature", ARGUMENTS] {
            if let Some(piece) = delta[field].as_str() {
                self.bytes += piece.len();
                append(block, field, piece);
            }
        }
    }

    pub fn finish(self) -> Result<Reply, RequestFailure> {
        let ending = match self.stop_reason.as_deref().ok_or_else(RequestFailure::cut_short)? {
            "model_context_window_exceeded" => return Err(RequestFailure::filled_the_window(None)),
            "max_tokens" => Ending::OutOfTokens,
            "refusal" => Ending::Filtered,
            _ => Ending::Finished,
        };
        let count = |name: &str| self.usage.get(name).and_then(Value::as_u64).unwrap_or_default();
        let (read, written) = (count("cache_read_input_tokens"), count("cache_creation_input_tokens"));
        let usage = Usage {
            input_tokens: count("input_tokens").saturating_add(read).saturating_add(written),
            output_tokens: count("output_tokens"),
            cache_read_tokens: read,
            cache_write_tokens: written,
        };

        let mut reply = Reply { ending, usage: Some(usage), ..Reply::default() };
        let (mut kept, mut is_signed) = (Vec::new(), false);
        for mut block in self.blocks.into_values() {
            let text = |field: &str| block.get(field).and_then(Value::as_str).unwrap_or_default().to_owned();
            match text("type").as_str() {
                "text" if !text("text").trim().is_empty() => reply.text.push_str(&text("text")),
                "tool_use" => {
                    let whole = block.get("input").map(Value::to_string);
                    let streamed = Some(text(ARGUMENTS)).filter(|arguments| !arguments.is_empty());
                    let arguments = streamed.or(whole).unwrap_or_default();
                    let call = ToolCall { id: text("id"), name: text("name"), arguments, echo: Map::new() };
                    block.remove(ARGUMENTS);
                    block.insert("input".into(), call.valid_arguments().into());
                    reply.calls.push(call);
                }
                "redacted_thinking" => is_signed = true,
                "thinking" if !text("signature").is_empty() => is_signed = true,
                // Empty text and unsigned thinking would be refused.
                _ => continue,
            }
            kept.push(block);
        }
        reply.calls = with_distinct_ids(reply.calls);
        reply.echo.extend(is_signed.then(|| (ANTHROPIC_BLOCKS.into(), kept.into())));
        Ok(reply)
    }
}

fn show(piece: &Value, progress: &mut OnProgress<'_>) {
    let text = |field: &str| piece[field].as_str().filter(|text| !text.is_empty());
    text("thinking")
        .map(Progress::Reasoning)
        .into_iter()
        .chain(text("text").map(Progress::Text))
        .for_each(progress);
}
