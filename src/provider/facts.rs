//! What a server says of its model. Many say nothing, so a question without an answer is no error.

use std::time::Duration;

use serde_json::{Value, json};

use super::failure::{FailureKind, RequestFailure};
use super::transport::Transport;
use crate::base::http::read_body;
use crate::config::ProviderKind;

/// OpenRouter's list of models takes a few MiB.
const MAX_BYTES: usize = 16 << 20;
const NOT_FOR_CHAT: [&str; 8] =
    ["embed", "whisper", "tts", "dall-e", "moderation", "realtime", "transcribe", "gpt-image"];
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct ModelFacts {
    pub window: Option<u64>,
    pub max_output: Option<u64>,
    /// llama-server silently drops the tools if its template has no place for them, and the model
    /// then makes up their results.
    pub drops_tools: bool,
    pub thinking: ThinkingForms,
}

/// Anthropic's later models refuse the forms that its earlier ones take.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThinkingForms {
    /// As opposed to a budget.
    pub is_adaptive: bool,
    /// How it is switched off, as opposed to `disabled`.
    pub is_between_tools: bool,
    /// The server has not said, so the earlier forms are tried if these are refused.
    pub is_guessed: bool,
}

/// What has to be known before the first request.
pub async fn before_first_request(transport: &Transport) -> Result<ModelFacts, RequestFailure> {
    let endpoint = transport.endpoint();
    Ok(match endpoint.kind {
        ProviderKind::LlamaCpp => {
            let properties = ask(transport, "../props", None).await?;
            ModelFacts {
                window: count(&properties["default_generation_settings"]["n_ctx"]),
                drops_tools: properties["chat_template_caps"]["supports_tools"] == false,
                ..ModelFacts::default()
            }
        }
        ProviderKind::Anthropic => {
            let model = ask(transport, &format!("models/{}", endpoint.model), None).await?;
            let forms = &model["capabilities"]["thinking"]["types"];
            let is_guessed = forms.is_null();
            ModelFacts {
                window: count(&model["max_input_tokens"]),
                max_output: count(&model["max_tokens"]),
                thinking: ThinkingForms {
                    is_adaptive: is_guessed || forms["adaptive"]["supported"] == true,
                    is_between_tools: is_guessed || forms["between_tools"]["supported"] == true,
                    is_guessed,
                },
                ..ModelFacts::default()
            }
        }
        ProviderKind::Ollama => {
            let model = ask(transport, "show", Some(&json!({ "model": endpoint.model }))).await?;
            ModelFacts { window: ollama_window(&model), ..ModelFacts::default() }
        }
        _ => ModelFacts::default(),
    })
}

/// The Modelfile's `num_ctx`, or a default that fits a laptop's memory. At most the trained length.
fn ollama_window(model: &Value) -> Option<u64> {
    let mut parameters = model["parameters"].as_str().unwrap_or_default().lines();
    let chosen = parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok());
    let about = &model["model_info"];
    let family = about["general.architecture"].as_str().unwrap_or_default();
    let trained = count(&about[format!("{family}.context_length")]);
    let wanted = chosen.filter(|tokens| *tokens > 0).unwrap_or(ProviderKind::Ollama.assumed_window());
    Some(wanted.min(trained.unwrap_or(u64::MAX)))
}

/// From the list of models, under the names that OpenRouter, vLLM, Groq and llama-server use.
pub async fn listed_window(transport: &Transport) -> Option<u64> {
    let list = ask(transport, "models", None).await.ok()?;
    let model =
        list["data"].as_array()?.iter().find(|model| model["id"] == transport.endpoint().model.as_str())?;
    let places = ["/context_length", "/max_model_len", "/context_window", "/meta/n_ctx"];
    places.iter().find_map(|place| count(model.pointer(place)?))
}

/// The models that the server offers, the latest first if it dates them. Empty if it does not say.
pub async fn listed_models(transport: &Transport) -> Vec<String> {
    let (path, list, field) = match transport.endpoint().kind {
        ProviderKind::Ollama => ("tags", "models", "name"),
        _ => ("models", "data", "id"),
    };
    let answer = ask(transport, path, None).await.unwrap_or_default();
    let mut models = Vec::from_iter(answer[list].as_array().into_iter().flatten());
    models.sort_by_key(|model| std::cmp::Reverse(model["created"].as_u64()));
    // Gemini lists a model under a longer name than it is asked by.
    let names = models.iter().filter_map(|model| Some(model[field].as_str()?.trim_start_matches("models/")));
    names.filter(|name| !NOT_FOR_CHAT.iter().any(|word| name.contains(word))).map(String::from).collect()
}

/// For an Ollama that is spoken to in OpenAI's format, which has no way to choose the window.
pub async fn loaded_window(transport: &Transport) -> Option<u64> {
    let loaded = ask(transport, "../api/ps", None).await.ok()?;
    let wanted = transport.endpoint().model.trim_end_matches(":latest");
    let is_wanted =
        |model: &&Value| model["name"].as_str().is_some_and(|it| it.trim_end_matches(":latest") == wanted);
    count(&loaded["models"].as_array()?.iter().find(is_wanted)?["context_length"])
}

fn count(value: &Value) -> Option<u64> {
    value.as_u64().filter(|count| *count > 0)
}

/// Most errors give `Null`, since a proxy may not forward `path`. A real fault shows in the chat request.
async fn ask(transport: &Transport, path: &str, body: Option<&Value>) -> Result<Value, RequestFailure> {
    let exchange = async {
        let response = match body {
            Some(body) => transport.post(path, body).await?,
            None => transport.get(path).await?,
        };
        transport.while_responsive(read_body(response, MAX_BYTES)).await
    };
    match tokio::time::timeout(TIMEOUT, exchange).await {
        Ok(Ok(Some(bytes))) => Ok(serde_json::from_slice(&bytes).unwrap_or_default()),
        Ok(Err(failure)) if matches!(failure.kind, FailureKind::Loading | FailureKind::Unreachable) => {
            Err(failure)
        }
        _ => Ok(Value::Null),
    }
}
