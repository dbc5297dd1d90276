//! Anthropic's Messages format.

mod assembly;

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use self::assembly::MessageStream;
use super::conversation::{ANTHROPIC_BLOCKS, Message, Reply};
use super::facts::ModelFacts;
use super::failure::RequestFailure;
use super::lines::Lines;
use super::progress::OnProgress;
use super::request::{Prompt, Tuning};
use crate::config::Thinking;
use crate::protocol::ToolSpec;

pub const PATH: &str = "messages";
/// The format requires `max_tokens`. This is enough for thinking and a long file.
const USUAL_MAX_TOKENS: u64 = 32_000;
const MIN_THINKING_BUDGET: u64 = 1024;

pub fn request(model: &str, tuning: Tuning, facts: ModelFacts, prompt: Prompt<'_>) -> Value {
    let usual = facts.max_output.map_or(USUAL_MAX_TOKENS, |most| most.min(USUAL_MAX_TOKENS));
    let max_tokens = tuning.max_tokens.unwrap_or(usual);
    let mut body = json!({
        "model": model,
        "max_tokens": max_tokens,
        "stream": true,
    });
    body["messages"] = turns(prompt.messages).into();
    // The tools come before the system prompt, so this mark caches both.
    if !prompt.system.trim().is_empty() {
        body["system"] = json!([{ "type": "text", "text": prompt.system, "cache_control": cache_mark() }]);
    }
    if !prompt.tools.is_empty() {
        let tool = |spec: &ToolSpec| json!({ "name": spec.name, "description": spec.description, "input_schema": spec.parameters });
        body["tools"] = prompt.tools.iter().map(tool).collect();
    }
    if let Some(temperature) = tuning.temperature {
        body["temperature"] = temperature.into();
    }
    match tuning.thinking {
        Thinking::Normal => {}
        Thinking::None if facts.thinking.is_between_tools => {
            body["thinking"] = json!({ "type": "between_tools" })
        }
        Thinking::None => body["thinking"] = json!({ "type": "disabled" }),
        Thinking::Extended if !facts.thinking.is_adaptive => {
            body["thinking"] =
                json!({ "type": "enabled", "budget_tokens": MIN_THINKING_BUDGET.max(max_tokens / 2) });
        }
        Thinking::Extended => {
            body["thinking"] = json!({ "type": "adaptive", "display": "summarized" });
            body["output_config"] = json!({ "effort": "high" });
        }
    }
    body
}

fn cache_mark() -> Value {
    json!({ "type": "ephemeral" })
}

/// Results are blocks of the user's turn, and all of one reply's must be in the same turn.
fn turns(messages: &[Message]) -> Vec<Value> {
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    let mut ids = Ids::default();
    for message in messages {
        let (role, blocks) = match message {
            Message::User(text) => ("user", vec![json!({ "type": "text", "text": text })]),
            Message::Image(image) => {
                let source = json!({ "type": "base64", "media_type": image.format, "data": image.base64 });
                (
                    "user",
                    vec![
                        json!({ "type": "text", "text": image.caption() }),
                        json!({ "type": "image", "source": source }),
                    ],
                )
            }
            Message::Assistant(reply) => ("assistant", past_blocks(reply, &mut ids)),
            Message::ToolResult(result) => {
                let id = ids.latest.get(&result.call_id);
                let block = json!({
                    "type": "tool_result", "tool_use_id": id, "content": result.output, "is_error": result.failed,
                });
                ("user", vec![block])
            }
        };
        match turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(blocks),
            _ => turns.push((role, blocks)),
        }
    }
    // The last mark writes the cache. The mark before it finds the previous request's entry, since the
    // server searches only 20 blocks back from a mark.
    let users = turns.iter_mut().rev().filter(|(role, _)| *role == "user");
    for block in users.take(2).filter_map(|(_, blocks)| blocks.last_mut()) {
        block["cache_control"] = cache_mark();
    }
    turns
        .into_iter()
        .map(|(role, blocks)| Value::from_iter([("role", Value::from(role)), ("content", blocks.into())]))
        .collect()
}

fn past_blocks(reply: &Reply, ids: &mut Ids) -> Vec<Value> {
    let text = (!reply.text.trim().is_empty()).then(|| json!({ "type": "text", "text": reply.text }));
    let calls = reply.calls.iter().map(|call| {
        let (id, name) = (ids.assign(&call.id), call.valid_name());
        json!({ "type": "tool_use", "id": id, "name": name, "input": call.valid_arguments() })
    });
    let rebuilt = text.into_iter().chain(calls).collect();
    reply.echo.get(ANTHROPIC_BLOCKS).and_then(Value::as_array).cloned().unwrap_or(rebuilt)
}

/// Other providers' ids may repeat, or hold characters that Anthropic refuses.
#[derive(Default)]
struct Ids {
    used: HashSet<String>,
    latest: HashMap<String, String>,
}

impl Ids {
    fn assign(&mut self, id: &str) -> String {
        let mut valid = id.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
        if self.used.contains(&valid) {
            valid = format!("{valid}_{}", self.used.len());
        }
        self.used.insert(valid.clone());
        self.latest.insert(id.into(), valid.clone());
        valid
    }
}

pub async fn receive(mut lines: Lines<'_>, progress: &mut OnProgress<'_>) -> Result<Reply, RequestFailure> {
    let mut assembly = MessageStream::default();
    if let Some(message) = lines.document().await? {
        assembly.add(&message, progress)?;
        return assembly.finish();
    }
    while !assembly.is_closed()
        && let Some(event) = lines.event().await?
    {
        assembly.add(&event, progress)?;
    }
    assembly.finish()
}
