//! The Chat Completions wire format.

mod assembly;
#[cfg(test)]
mod tests;

use std::pin::pin;

use futures_util::{StreamExt, stream};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Map, Value, json};
use sse_stream::SseByteStream;

use self::assembly::Assembly;
use super::failure::Failure;
use super::transport::Transport;
use super::{Endpoint, Kind, Message, Progress, Reply, ToolCall, ToolSpec};

/// Each token comes wrapped in some 300 bytes, so this is room for 200,000 of them.
const MAX_WIRE_BYTES: usize = 64 << 20;
/// Left to itself, mlx_lm.server stops after 512 tokens.
const MLX_MAX_TOKENS: u32 = 16_384;

pub fn request(
    endpoint: &Endpoint,
    temperature: Option<f64>,
    conversation: &[Message],
    tools: &[ToolSpec],
) -> Value {
    let mut body = json!({
        "model": endpoint.model,
        "messages": conversation.iter().map(message).collect::<Value>(),
        "stream": true,
        "stream_options": { "include_usage": true },
    });
    // OpenAI refuses an empty list.
    if !tools.is_empty() {
        body["tools"] = tools.iter().map(tool).collect();
    }
    if let Some(temperature) = temperature {
        body["temperature"] = temperature.into();
    }
    if endpoint.kind == Kind::Mlx {
        body["max_tokens"] = MLX_MAX_TOKENS.into();
    }
    body
}

fn tool(spec: &ToolSpec) -> Value {
    let function =
        json!({ "name": spec.name, "description": spec.description, "parameters": spec.parameters });
    json!({ "type": "function", "function": function })
}

fn message(message: &Message) -> Value {
    match message {
        Message::System(text) => json!({ "role": "system", "content": text }),
        Message::User(text) => json!({ "role": "user", "content": text }),
        Message::ToolResult { call_id, output } => {
            json!({ "role": "tool", "tool_call_id": call_id, "content": output })
        }
        Message::Assistant(reply) => {
            let mut message = Value::Object(reply.echo.clone());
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
    // Servers parse the history too, and one broken call in it would fail every later request.
    let arguments = if is_json_object(&call.arguments) { &call.arguments } else { "{}" };
    let name = if call.name.is_empty() { "unnamed" } else { &call.name };
    let mut entry = Value::Object(call.echo.clone());
    entry["id"] = call.id.as_str().into();
    entry["type"] = "function".into();
    entry["function"] = json!({ "name": name, "arguments": arguments });
    entry
}

fn is_json_object(text: &str) -> bool {
    text.trim_end().ends_with('}') && serde_json::from_str::<Map<String, Value>>(text).is_ok()
}

pub async fn receive(
    transport: &Transport,
    response: Response,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Reply, Failure> {
    let mut assembly = Assembly::default();
    let content_type =
        response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if content_type.starts_with("text/html") {
        return Err(Failure::permanent("the answer is a web page, not a model's reply; check baseUrl"));
    }
    // Some gateways ignore `stream`, and some report errors as JSON with a status of 200.
    if content_type.starts_with("application/json") {
        let body = transport.read_all(response, MAX_WIRE_BYTES).await?;
        assembly.add(&String::from_utf8_lossy(&body), progress)?;
        return assembly.finish(true);
    }

    let bytes = stream::try_unfold((response, 0), |(mut response, received)| async move {
        let Some(bytes) = transport.patiently(response.chunk()).await? else { return Ok(None) };
        match received + bytes.len() {
            received @ ..=MAX_WIRE_BYTES => Ok(Some((bytes, (response, received)))),
            _ => Err(Failure::permanent(format!("the reply is larger than {} MiB", MAX_WIRE_BYTES >> 20))),
        }
    });
    let mut events = pin!(SseByteStream::new(bytes));
    while let Some(event) = events.next().await {
        let event = match event {
            Ok(event) => event,
            // Only the token counts are still to come.
            Err(_) if assembly.has_ended() => break,
            Err(error) => return Err(stream_failure(&error)),
        };
        match event.data.as_deref().unwrap_or_default().trim() {
            data if event.event.as_deref() == Some("error") => return Err(Failure::of_error_event(data)),
            "" => {}
            "[DONE]" => return assembly.finish(true),
            chunk => assembly.add(chunk, progress)?,
        }
        // A server that never pauses must not keep Ctrl-C from being noticed.
        tokio::task::consume_budget().await;
    }
    assembly.finish(false)
}

fn stream_failure(error: &sse_stream::Error) -> Failure {
    let own = std::error::Error::source(error).and_then(|source| source.downcast_ref::<Failure>());
    own.cloned().unwrap_or_else(|| Failure::transient(format!("the reply is garbled: {error}")))
}
