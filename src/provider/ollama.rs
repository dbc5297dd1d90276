//! Ollama's own format. Unlike its `/v1`, it can be given a window and told not to drop messages.

use serde_json::{Value, json};

use super::conversation::{Ending, Message, Reply};
use super::failure::RequestFailure;
use super::lines::Lines;
use super::pieces::{check_size, with_distinct_ids};
use super::progress::{OnProgress, Progress};
use super::request::{Prompt, Tuning};
use crate::config::Thinking;
use crate::protocol::{ToolCall, ToolSpec, Usage};

pub const PATH: &str = "chat";
/// The fewest tokens that a tool call takes. A model that has nothing to say uses fewer.
const SHORTEST_CALL: u64 = 8;

pub fn request(model: &str, tuning: Tuning, window: u64, prompt: Prompt<'_>) -> Value {
    let mut messages = vec![json!({ "role": "system", "content": prompt.system })];
    let mut calls: &[ToolCall] = &[];
    for message in prompt.messages {
        messages.push(match message {
            Message::User(text) => json!({ "role": "user", "content": text }),
            Message::Image(image) => json!({ "role": "user", "content": image.caption(), "images": [image.base64] }),
            Message::Assistant(reply) => {
                calls = &reply.calls;
                past_reply(reply)
            }
            Message::ToolResult(result) => {
                let name = calls.iter().find(|call| call.id == result.call_id).map(ToolCall::valid_name);
                json!({ "role": "tool", "tool_call_id": result.call_id, "tool_name": name, "content": result.output })
            }
        });
    }
    let mut body = json!({
        "model": model,
        "tools": prompt.tools.iter().map(ToolSpec::as_function).collect::<Value>(),
        "stream": true,
        // `truncate` drops old messages from a long prompt, and `shift` does so during a long reply.
        "truncate": false,
        "shift": false,
        "options": { "num_ctx": window },
    });
    body["messages"] = messages.into();
    if let Some(temperature) = tuning.temperature {
        body["options"]["temperature"] = temperature.into();
    }
    if let Some(limit) = tuning.max_tokens {
        body["options"]["num_predict"] = limit.into();
    }
    if tuning.thinking != Thinking::Normal {
        // gpt-oss ignores a switch, and cannot stop thinking altogether.
        body["think"] = match (model.contains("gpt-oss"), tuning.thinking == Thinking::Extended) {
            (true, true) => "high".into(),
            (true, false) => "low".into(),
            (false, is_wanted) => is_wanted.into(),
        };
    }
    body
}

fn past_reply(reply: &Reply) -> Value {
    let past_call = |call: &ToolCall| json!({ "id": call.id, "function": { "name": call.valid_name(), "arguments": call.valid_arguments() } });
    let mut message = Value::Object(reply.echo.clone());
    message["role"] = "assistant".into();
    message["content"] = reply.text.as_str().into();
    message["tool_calls"] = reply.calls.iter().map(past_call).collect();
    message
}

pub async fn receive(mut lines: Lines<'_>, progress: &mut OnProgress<'_>) -> Result<Reply, RequestFailure> {
    let (mut reply, mut thinking, mut bytes) = (Reply::default(), String::new(), 0);
    while let Some(line) = lines.line().await? {
        if line.trim().is_empty() {
            continue;
        }
        let chunk: Value = serde_json::from_str(&line)
            .map_err(|_| RequestFailure::transient("part of the reply is not in Ollama's format"))?;
        if !chunk["error"].is_null() {
            return Err(RequestFailure::of_stream(&chunk["error"]));
        }
        let piece = |field: &str| chunk["message"][field].as_str().filter(|text| !text.is_empty());
        if let Some(text) = piece("thinking") {
            progress(Progress::Reasoning(text));
            thinking.push_str(text);
        }
        if let Some(text) = piece("content") {
            progress(Progress::Text(text));
            reply.text.push_str(text);
        }
        for call in chunk["message"]["tool_calls"].as_array().into_iter().flatten().map(whole_call) {
            bytes += call.arguments.len();
            reply.calls.push(call);
        }
        check_size(bytes + thinking.len() + reply.text.len(), reply.calls.len())?;

        if chunk["done"] == true {
            let count = |name: &str| chunk[name].as_u64().unwrap_or_default();
            let (input_tokens, output_tokens) = (count("prompt_eval_count"), count("eval_count"));
            reply.usage = Some(Usage { input_tokens, output_tokens, ..Usage::default() });
            // Ollama says `stop` also when the reply has tool calls.
            reply.ending =
                if chunk["done_reason"] == "length" { Ending::OutOfTokens } else { Ending::Finished };
            reply.calls = with_distinct_ids(reply.calls);
            reply.echo.extend((!thinking.is_empty()).then(|| ("thinking".into(), thinking.into())));
            return Ok(reply);
        }
    }
    Err(RequestFailure::cut_short())
}

/// A call that is malformed, or names no tool, is dropped by Ollama, and shows only in the token count.
pub fn was_discarded(reply: &Reply) -> bool {
    reply.is_blank()
        && reply.echo.is_empty()
        && reply.ending == Ending::Finished
        && reply.usage.is_some_and(|it| it.output_tokens >= SHORTEST_CALL)
}

pub fn hint_after_discard(tools: &[ToolSpec]) -> String {
    let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
    format!(
        "Your tool call could not be read. The only tools are: {}. Call one by that exact name.",
        names.join(", ")
    )
}

fn whole_call(call: &Value) -> ToolCall {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let arguments = match &call["function"]["arguments"] {
        object @ Value::Object(_) => object.to_string(),
        other => text(other),
    };
    ToolCall {
        id: text(&call["id"]),
        name: text(&call["function"]["name"]),
        arguments,
        ..ToolCall::default()
    }
}
