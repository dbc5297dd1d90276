//! The Chat Completions wire format.

mod assembly;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

use self::assembly::ChatStream;
use super::conversation::{Message, RESPONSE_ITEMS, Reply};
use super::endpoint::Endpoint;
use super::failure::RequestFailure;
use super::history;
use super::lines::Lines;
use super::pieces::{append, is_json_object};
use super::progress::OnProgress;
use super::request::{Prompt, Tuning};
use crate::config::{ProviderKind, Thinking};
use crate::protocol::{ToolCall, ToolSpec};

pub const PATH: &str = "chat/completions";
/// Left to itself, mlx_lm.server stops after 512 tokens.
const MLX_MAX_TOKENS: u64 = 16_384;

pub fn request(endpoint: &Endpoint, tuning: Tuning, prompt: Prompt<'_>) -> Value {
    let kind = endpoint.kind;
    let mut messages = vec![json!({ "role": "system", "content": prompt.system })];
    prompt.messages.iter().for_each(|next| push(&mut messages, message(next), kind));
    if kind == ProviderKind::DeepSeek {
        // DeepSeek refuses a past reply without this field, even one that another model wrote.
        let replies = messages.iter_mut().filter(|message| message["role"] == "assistant");
        replies.filter_map(Value::as_object_mut).for_each(|reply| append(reply, "reasoning_content", ""));
    }
    let mut body = json!({ "model": endpoint.model, "stream": true });
    // Mistral reports token usage without `stream_options`, and rejects unknown fields.
    if kind != ProviderKind::Mistral {
        body["stream_options"] = json!({ "include_usage": true });
    }
    // Inside `json!`, the whole conversation would be copied.
    body["messages"] = messages.into();
    // OpenAI refuses an empty list.
    if !prompt.tools.is_empty() {
        body["tools"] = prompt.tools.iter().map(ToolSpec::as_function).collect();
    }
    if let Some(temperature) = tuning.temperature {
        body["temperature"] = temperature.into();
    }
    if let Some(limit) = tuning.max_tokens.or((kind == ProviderKind::Mlx).then_some(MLX_MAX_TOKENS)) {
        // OpenAI's reasoning models refuse the older name, which is the only one that others know.
        body[if kind == ProviderKind::OpenAi { "max_completion_tokens" } else { "max_tokens" }] =
            limit.into();
    }
    if kind == ProviderKind::OpenRouter {
        // This keeps a conversation with one provider, which has its cache.
        body["session_id"] = history::opening_digest(prompt).into();
        // Only Anthropic's models must be asked to cache, and a router may choose one.
        if ["anthropic/", "openrouter/"]
            .iter()
            .any(|it| endpoint.model.trim_start_matches('~').starts_with(it))
        {
            body["cache_control"] = json!({ "type": "ephemeral" });
        }
    }
    if tuning.thinking != Thinking::Normal {
        let (field, value) = thinking(kind, tuning.thinking == Thinking::Extended);
        body[field] = value;
    }
    body
}

fn thinking(kind: ProviderKind, is_wanted: bool) -> (&'static str, Value) {
    let effort = if is_wanted { "high" } else { "none" };
    match kind {
        ProviderKind::OpenRouter => ("reasoning", json!({ "effort": effort })),
        // DeepSeek's default is `high` already.
        ProviderKind::DeepSeek if is_wanted => ("reasoning_effort", "max".into()),
        ProviderKind::DeepSeek | ProviderKind::Kimi | ProviderKind::Glm => {
            ("thinking", json!({ "type": if is_wanted { "enabled" } else { "disabled" } }))
        }
        ProviderKind::LlamaCpp | ProviderKind::Mlx => {
            ("chat_template_kwargs", json!({ "enable_thinking": is_wanted }))
        }
        _ => ("reasoning_effort", effort.into()),
    }
}

/// Some chat templates insist that the roles alternate, and Mistral refuses a user straight after a tool.
fn push(messages: &mut Vec<Value>, mut next: Value, kind: ProviderKind) {
    let parts = |message: &mut Value| match message["content"].take() {
        Value::Array(parts) => parts,
        text => vec![json!({ "type": "text", "text": text })],
    };
    match messages.last_mut().filter(|_| next["role"] == "user") {
        Some(last) if last["role"] == "user" => {
            last["content"] = [parts(last), parts(&mut next)].concat().into()
        }
        Some(last) if last["role"] == "tool" && kind == ProviderKind::Mistral => {
            messages.extend([json!({ "role": "assistant", "content": "I have the results." }), next]);
        }
        _ => messages.push(next),
    }
}

fn message(message: &Message) -> Value {
    match message {
        Message::Image(image) => {
            let part = json!({ "type": "image_url", "image_url": { "url": image.data_url() } });
            json!({ "role": "user", "content": [{ "type": "text", "text": image.caption() }, part] })
        }
        Message::User(text) => json!({ "role": "user", "content": text }),
        Message::ToolResult(result) => {
            json!({ "role": "tool", "tool_call_id": result.call_id, "content": result.output })
        }
        Message::Assistant(reply) => {
            let mut message = Value::Object(reply.echo.clone());
            // The same model may have been spoken to in the other format before.
            message.as_object_mut().map(|fields| fields.remove(RESPONSE_ITEMS));
            message["role"] = "assistant".into();
            message["content"] = reply.text.as_str().into();
            if !reply.calls.is_empty() {
                message["tool_calls"] = reply.calls.iter().map(past_call).collect();
            }
            message
        }
    }
}

fn past_call(call: &ToolCall) -> Value {
    // The model's own spelling keeps the server's cache valid, but a broken call would fail the request.
    let arguments = if is_json_object(&call.arguments) { &call.arguments } else { "{}" };
    let mut entry = Value::Object(call.echo.clone());
    entry["id"] = call.id.as_str().into();
    entry["type"] = "function".into();
    entry["function"] = json!({ "name": call.valid_name(), "arguments": arguments });
    entry
}

/// `is_ollama` is set if the reply has Ollama's `system_fingerprint`.
pub async fn receive(
    mut lines: Lines<'_>,
    progress: &mut OnProgress<'_>,
    is_ollama: &mut bool,
) -> Result<Reply, RequestFailure> {
    let mut assembly = ChatStream::default();
    let closed = match lines.document().await? {
        Some(body) => assembly.add(&body, progress).map(|()| true)?,
        None => loop {
            let added = match lines.event().await {
                Ok(Some(data)) if data == "[DONE]" => break true,
                Ok(Some(chunk)) => assembly.add(&chunk, progress),
                Ok(None) => break false,
                Err(failure) => Err(failure),
            };
            match added {
                // Only the token counts were still to come.
                Err(_) if assembly.has_ended() => break false,
                added => added?,
            }
        },
    };
    *is_ollama = assembly.is_ollama;
    assembly.finish(closed)
}
