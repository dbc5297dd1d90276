//! OpenAI's Responses format. Nothing is stored at the provider, so each reply's items go back with every request.

use serde_json::{Map, Value, json};

use super::conversation::{Ending, Message, RESPONSE_ITEMS, Reply};
use super::failure::{FailureKind, RequestFailure};
use super::history;
use super::lines::Lines;
use super::pieces::{check_size, is_json_object, with_distinct_ids};
use super::progress::{OnProgress, Progress};
use super::request::{Prompt, Tuning};
use crate::config::Thinking;
use crate::protocol::{ToolCall, ToolSpec, Usage};

pub const PATH: &str = "responses";

pub fn request(model: &str, tuning: Tuning, prompt: Prompt<'_>) -> Value {
    let mut body = json!({
        "model": model,
        "instructions": prompt.system,
        "stream": true,
        "store": false,
        "prompt_cache_key": history::opening_digest(prompt),
    });
    body["input"] = prompt.messages.iter().flat_map(items).collect();
    if !prompt.tools.is_empty() {
        body["tools"] = prompt.tools.iter().map(tool).collect();
    }
    if !tuning.refuses_encrypted_reasoning {
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    if let Some(temperature) = tuning.temperature {
        body["temperature"] = temperature.into();
    }
    if let Some(limit) = tuning.max_tokens {
        body["max_output_tokens"] = limit.into();
    }
    match tuning.thinking {
        Thinking::Normal => {}
        Thinking::None => body["reasoning"] = json!({ "effort": "none" }),
        Thinking::Extended => body["reasoning"] = json!({ "effort": "high", "summary": "auto" }),
    }
    body
}

/// A strict schema can have no optional argument.
fn tool(ToolSpec { name, description, parameters }: &ToolSpec) -> Value {
    json!({ "type": "function", "name": name, "description": description, "parameters": parameters, "strict": false })
}

fn items(message: &Message) -> Vec<Value> {
    match message {
        Message::User(text) => vec![json!({ "role": "user", "content": text })],
        Message::Image(image) => {
            let part = json!({ "type": "input_image", "image_url": image.data_url(), "detail": "auto" });
            vec![
                json!({ "role": "user", "content": [{ "type": "input_text", "text": image.caption() }, part] }),
            ]
        }
        Message::ToolResult(result) => {
            vec![
                json!({ "type": "function_call_output", "call_id": result.call_id, "output": result.output }),
            ]
        }
        Message::Assistant(reply) => match reply.echo.get(RESPONSE_ITEMS).and_then(Value::as_array) {
            Some(items) => items.clone(),
            None => {
                let text =
                    (!reply.text.is_empty()).then(|| json!({ "role": "assistant", "content": reply.text }));
                text.into_iter().chain(reply.calls.iter().map(|call| call_item(json!({}), call))).collect()
            }
        },
    }
}

/// A broken call would fail every later request.
fn call_item(mut item: Value, call: &ToolCall) -> Value {
    let arguments = if is_json_object(&call.arguments) { &call.arguments } else { "{}" };
    for (field, value) in [
        ("type", "function_call"),
        ("call_id", &call.id),
        ("name", call.valid_name()),
        ("arguments", arguments),
    ] {
        item[field] = value.into();
    }
    item
}

pub async fn receive(mut lines: Lines<'_>, progress: &mut OnProgress<'_>) -> Result<Reply, RequestFailure> {
    let parse = |text: &str| match serde_json::from_str::<Value>(text) {
        Ok(chat) if chat["choices"].is_array() => Err(RequestFailure {
            kind: FailureKind::Absent,
            ..RequestFailure::permanent("the server does not answer in the Responses format")
        }),
        parsed => {
            parsed.map_err(|_| RequestFailure::transient("part of the reply is not in the Responses format"))
        }
    };
    if let Some(whole) = lines.document().await? {
        let reply = finish(parse(&whole)?, Vec::new())?;
        progress(Progress::Text(&reply.text));
        return Ok(reply);
    }
    let (mut done, mut bytes) = (Vec::new(), 0);
    while let Some(text) = lines.event().await? {
        let mut event = parse(&text)?;
        let delta = event["delta"].as_str().unwrap_or_default();
        bytes += delta.len();
        match event["type"].as_str().unwrap_or_default().trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => progress(Progress::Text(delta)),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => progress(Progress::Reasoning(delta)),
            "reasoning_summary_text.done" => progress(Progress::Reasoning("\n\n")),
            "output_item.done" => {
                bytes += text.len();
                done.push(event["item"].take());
            }
            "completed" | "incomplete" | "failed" => return finish(event["response"].take(), done),
            "error" => return Err(RequestFailure::of_stream(event.get("error").unwrap_or(&event))),
            _ if event["error"].is_object() => return Err(RequestFailure::of_stream(&event["error"])),
            _ => {}
        }
        // Most of a reply comes twice: in pieces, and as an item.
        check_size(bytes / 2, 0)?;
    }
    Err(RequestFailure::cut_short())
}

/// `done` are the items that the stream gave one by one. Some servers list them only there, and some only at the end.
fn finish(mut response: Value, done: Vec<Value>) -> Result<Reply, RequestFailure> {
    let ending = match (response["status"].as_str(), response["incomplete_details"]["reason"].as_str()) {
        _ if !response["error"].is_null() => return Err(RequestFailure::of_stream(&response["error"])),
        (Some("incomplete"), Some("content_filter")) => Ending::Filtered,
        (Some("incomplete"), _) => Ending::OutOfTokens,
        (Some("completed") | None, _) => Ending::Finished,
        (Some(status), _) => {
            return Err(RequestFailure::transient(format!("the server gave up on the reply ({status:.20})")));
        }
    };
    let mut items = match response["output"].take() {
        Value::Array(listed) if listed.len() >= done.len() => listed,
        _ => done,
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let is_call = |item: &Value| item["type"] == "function_call";
    check_size(0, items.iter().filter(|item| is_call(item)).count())?;
    let calls = with_distinct_ids(items.iter().filter(|item| is_call(item)).map(|item| ToolCall {
        id: text(&item["call_id"]),
        name: text(&item["name"]),
        arguments: text(&item["arguments"]),
        echo: Map::new(),
    }));
    for (item, call) in items.iter_mut().filter(|item| is_call(item)).zip(&calls) {
        *item = call_item(item.take(), call);
    }
    let text_of = |message: &Value| -> String {
        let parts = message["content"].as_array().into_iter().flatten();
        parts.map(|part| text(&part["text"]) + &text(&part["refusal"])).collect()
    };
    let said = items.iter().filter(|item| item["type"] == "message").map(text_of).collect();
    // Reasoning with no payload is only a reference to what the provider was told not to keep. The ids of the items
    // beside it would be refused without it.
    let is_reference = |item: &mut Value| {
        item["type"] == "reasoning" && item["encrypted_content"].is_null() && item["content"].get(0).is_none()
    };
    if items.extract_if(.., is_reference).count() > 0 {
        for item in &mut items {
            if item["type"] == "message" {
                let phase = item["phase"].take();
                *item = json!({ "role": "assistant", "content": text_of(item), "phase": phase });
            }
            item.as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|key, value| key != "id" && !value.is_null()));
        }
    }
    let count = |place: &str| response["usage"].pointer(place).and_then(Value::as_u64).unwrap_or_default();
    let usage = response["usage"].is_object().then(|| Usage {
        input_tokens: count("/input_tokens"),
        output_tokens: count("/output_tokens"),
        cache_read_tokens: count("/input_tokens_details/cached_tokens"),
        cache_write_tokens: count("/input_tokens_details/cache_write_tokens"),
    });
    let echo = Map::from_iter([(RESPONSE_ITEMS.into(), items.into())]);
    Ok(Reply { text: said, calls, ending, usage, echo, ..Reply::default() })
}
