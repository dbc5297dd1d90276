//! Puts a reply together from its chunks.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::protocol::{ToolCall, Usage};
use crate::provider::conversation::{Ending, Reply};
use crate::provider::failure::RequestFailure;
use crate::provider::pieces::{append, check_size, is_json_object, with_distinct_ids};
use crate::provider::progress::{OnProgress, Progress};

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<ChunkChoice>>,
    usage: Option<Value>,
    system_fingerprint: Option<Value>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct ChunkChoice {
    delta: Option<Delta>,
    /// In place of `delta` when the reply is not streamed.
    message: Option<Delta>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Delta {
    /// Text by the specification, but Mistral and Gemini also send a list of parts.
    content: Option<Value>,
    refusal: Option<String>,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
    reasoning_details: Option<Vec<Map<String, Value>>>,
    tool_calls: Option<Vec<Fragment>>,
}

#[derive(Deserialize)]
struct Fragment {
    index: Option<u64>,
    id: Option<String>,
    function: Option<Function>,
    /// Where Gemini keeps the signature of the reasoning behind a call.
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    /// Text by the specification, but some servers send the object itself.
    arguments: Option<Value>,
}

#[derive(Default)]
pub struct ChatStream {
    text: String,
    /// Each with the index that its fragments carry.
    calls: Vec<(Option<u64>, ToolCall)>,
    /// Under the field names that the server used.
    reasoning: Map<String, Value>,
    reasoning_details: Vec<Map<String, Value>>,
    ending: Option<Ending>,
    usage: Option<Usage>,
    bytes: usize,
    pub is_ollama: bool,
}

impl ChatStream {
    pub fn add(&mut self, chunk: &str, progress: &mut OnProgress<'_>) -> Result<(), RequestFailure> {
        check_size(self.bytes + chunk.len(), self.calls.len())?;
        let chunk: Chunk = serde_json::from_str(chunk).map_err(|_| {
            match serde_json::from_str::<Value>(chunk).ok().as_ref().and_then(|it| it.pointer("/0/error")) {
                Some(error) => RequestFailure::of_stream(error),
                None => RequestFailure::transient("part of the reply is not in the Chat Completions format"),
            }
        })?;
        if let Some(error) = &chunk.error {
            return Err(RequestFailure::of_stream(error));
        }
        self.is_ollama |= chunk.system_fingerprint.is_some_and(|mark| mark == "fp_ollama");
        if let Some(usage) = chunk.usage {
            let count = |place: &str| usage.pointer(place).and_then(Value::as_u64);
            let cached = count("/prompt_tokens_details/cached_tokens").or(count("/prompt_cache_hit_tokens"));
            self.usage = Some(Usage {
                input_tokens: count("/prompt_tokens").unwrap_or_default(),
                output_tokens: count("/completion_tokens").unwrap_or_default(),
                cache_read_tokens: cached.unwrap_or_default(),
                cache_write_tokens: count("/prompt_tokens_details/cache_write_tokens").unwrap_or_default(),
            });
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
        if let Some(error) = &choice.error {
            return Err(RequestFailure::of_stream(error));
        }
        self.add_delta(choice.delta.or(choice.message).unwrap_or_default(), progress)?;
        self.ending = match choice.finish_reason.as_deref() {
            None | Some("") => self.ending,
            // vLLM says `abort` when its engine stops, and DeepSeek has a word for being overloaded.
            Some(reason @ ("error" | "abort" | "insufficient_system_resource")) => {
                return Err(RequestFailure::transient(format!("the server gave up on the reply ({reason})")));
            }
            Some("length") => Some(Ending::OutOfTokens),
            Some("content_filter") => Some(Ending::Filtered),
            // Not every server says `tool_calls` when there are some, so any other reason is a normal end.
            Some(_) => Some(Ending::Finished),
        };
        Ok(())
    }

    fn add_delta(&mut self, delta: Delta, progress: &mut OnProgress<'_>) -> Result<(), RequestFailure> {
        let mut shown = false;
        for (field, text) in [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)]
        {
            let Some(text) = text else { continue };
            if !text.is_empty() && !std::mem::replace(&mut shown, true) {
                progress(Progress::Reasoning(&text));
            }
            self.bytes += text.len();
            append(&mut self.reasoning, field, &text);
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            self.add_detail(detail);
        }
        let parts = delta.content.as_ref().and_then(Value::as_array).into_iter().flatten();
        for thought in parts.map(|part| text_of(&part["thinking"])).filter(|it| !it.is_empty()) {
            self.bytes += thought.len();
            progress(Progress::Reasoning(&thought));
        }
        for text in [delta.content.as_ref().map(text_of), delta.refusal]
            .into_iter()
            .flatten()
            .filter(|text| !text.is_empty())
        {
            progress(Progress::Text(&text));
            self.bytes += text.len();
            self.text.push_str(&text);
        }
        delta.tool_calls.into_iter().flatten().try_for_each(|fragment| self.add_fragment(fragment))
    }

    /// A signature covers a whole block of reasoning, so the block's pieces must be joined again.
    fn add_detail(&mut self, piece: Map<String, Value>) {
        const PROSE: [&str; 2] = ["text", "summary"];
        let continues = |block: &&mut Map<String, Value>| {
            let same = ["type", "index"].iter().all(|field| block.get(*field) == piece.get(*field));
            same && !piece.contains_key("data")
        };
        let Some(block) = self.reasoning_details.last_mut().filter(continues) else {
            self.bytes += Value::Object(piece.clone()).to_string().len();
            return self.reasoning_details.push(piece);
        };
        for (field, value) in piece {
            match value.as_str() {
                Some(text) if PROSE.contains(&field.as_str()) => {
                    self.bytes += text.len();
                    append(block, &field, text);
                }
                _ if value.is_null() || value == "" => {}
                _ => _ = block.insert(field, value),
            }
        }
    }

    fn add_fragment(&mut self, fragment: Fragment) -> Result<(), RequestFailure> {
        let Function { name, arguments } = fragment.function.unwrap_or_default();
        let (id, name) = (fragment.id.unwrap_or_default(), name.unwrap_or_default());
        let arguments = match arguments {
            None => String::new(),
            Some(Value::String(text)) => text,
            Some(object) => object.to_string(),
        };
        self.bytes += arguments.len();

        // Some servers give every call the index 0, so a name can also open a new call.
        let starts_another = |call: &ToolCall| {
            let has_other_id = !id.is_empty() && id != call.id;
            let starts_over = || (id.is_empty() || !arguments.is_empty()) && is_json_object(&call.arguments);
            !name.is_empty() && !call.name.is_empty() && (has_other_id || starts_over())
        };
        let latest =
            self.calls.iter().rposition(|(index, _)| fragment.index.is_none() || *index == fragment.index);
        let position = match latest.filter(|position| !starts_another(&self.calls[*position].1)) {
            Some(position) => position,
            None => {
                check_size(self.bytes, self.calls.len() + 1)?;
                self.calls.push((fragment.index, ToolCall::default()));
                self.calls.len() - 1
            }
        };

        let call = &mut self.calls[position].1;
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                *field = value;
            }
        }
        call.arguments.push_str(&arguments);
        call.echo.extend(fragment.extra_content.map(|content| ("extra_content".to_owned(), content)));
        Ok(())
    }

    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// `closed` says that the server marked the end of its answer, as opposed to just stopping.
    pub fn finish(self, closed: bool) -> Result<Reply, RequestFailure> {
        let has_content = !self.text.is_empty() || !self.calls.is_empty();
        let looks_whole = has_content && self.calls.iter().all(|(_, call)| is_json_object(&call.arguments));
        let Some(ending) = self.ending.or((closed && looks_whole).then_some(Ending::Finished)) else {
            return Err(RequestFailure::cut_short());
        };

        let calls = with_distinct_ids(self.calls.into_iter().map(|(_, call)| call));
        let mut echo = self.reasoning;
        if !self.reasoning_details.is_empty() {
            echo.insert("reasoning_details".into(), self.reasoning_details.into());
        }
        Ok(Reply { text: self.text, calls, ending, usage: self.usage, echo, ..Reply::default() })
    }
}

fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => {
            parts.iter().filter_map(|part| part["text"].as_str().or(part.as_str())).collect()
        }
        other => other.as_str().unwrap_or_default().into(),
    }
}
