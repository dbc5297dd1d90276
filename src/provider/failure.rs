//! Why a request failed, and whether another try could help.

use std::time::Duration;

use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;

const MAX_DETAIL_CHARS: usize = 600;
/// How OpenAI, DeepSeek, vLLM, OpenRouter, Anthropic, Ollama, LM Studio, xAI and Gemini say that a prompt does not fit.
const OVERFLOW_WORDS: [&str; 10] = [
    "context length",
    "context size",
    "maximum prompt length",
    "input is too long",
    "exceeds the context",
    "exceeds the available context",
    "prompt is too long",
    "prompt too long",
    "exceed context limit",
    "input token count",
];

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestFailure {
    pub message: String,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Permanent,
    /// With the wait that the server asked for, if it did.
    Transient(Option<Duration>),
    /// A local server is still loading its model.
    Loading,
    /// Nothing answers at the address.
    Unreachable,
    /// The prompt does not fit, with the window if the server names it.
    Overflow(Option<u64>),
    /// The server refuses something in the request.
    Invalid,
    /// It has no such path, or no such model.
    Absent,
    /// The model wrote something that the server did not pass on.
    Discarded,
}

impl RequestFailure {
    pub fn permanent(message: impl Into<String>) -> Self {
        Self { message: message.into(), kind: FailureKind::Permanent }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self { message: message.into(), kind: FailureKind::Transient(None) }
    }

    pub fn cut_short() -> Self {
        Self::transient("the reply was cut short")
    }

    pub fn too_large(limit: usize) -> Self {
        Self::permanent(format!("the reply is larger than {} MiB", limit >> 20))
    }

    pub fn filled_the_window(window: Option<u64>) -> Self {
        Self { message: "the model's context filled up".into(), kind: FailureKind::Overflow(window) }
    }

    pub fn of_connection(error: reqwest::Error) -> Self {
        let kind = if error.is_connect() { FailureKind::Unreachable } else { FailureKind::Transient(None) };
        let error = anyhow::Error::from(error.without_url());
        Self { message: format!("the connection failed: {}", error.root_cause()), kind }
    }

    pub fn of_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let mut failure = Self::classify(status, &error_in(body));
        failure.message = format!("HTTP {status}: {}", failure.message);
        if let FailureKind::Transient(wait) = &mut failure.kind {
            *wait = requested_wait(headers);
        }
        failure
    }

    /// An error that arrives inside a stream, after the status said 200.
    pub fn of_stream(error: &Value) -> Self {
        let code = error["code"].as_u64().and_then(|code| code.try_into().ok());
        let unless_stated = if error["type"] == "invalid_request_error" { 400 } else { 500 };
        let mut failure = Self::classify(code.unwrap_or(unless_stated), error);
        failure.message = format!("the reply ended in an error: {}", failure.message);
        failure
    }

    pub fn of_error_event(data: &str) -> Self {
        Self::of_stream(&error_in(data))
    }

    fn classify(status: u16, error: &Value) -> Self {
        let detail = detail_of(error);
        let is = |name: &str| error["type"] == name || error["code"] == name;

        let says_overflow = || OVERFLOW_WORDS.iter().any(|words| detail.to_lowercase().contains(words));
        let (kind, advice) = match status {
            _ if is("exceed_context_size_error") || is("context_length_exceeded") => {
                (FailureKind::Overflow(error["n_ctx"].as_u64()), "")
            }
            413 => (FailureKind::Overflow(None), ""),
            400 | 422 | 500 if says_overflow() => (FailureKind::Overflow(None), ""),
            400 if detail.ends_with("does not support tools") => {
                (FailureKind::Permanent, "; choose a model that does")
            }
            _ if is("model_not_found") || is("model_decommissioned") || is("invalid_model") => {
                (FailureKind::Absent, "")
            }
            400 | 422 => (FailureKind::Invalid, ""),
            402 => (FailureKind::Permanent, "; check the account's balance"),
            _ if is("insufficient_quota") => (FailureKind::Permanent, ""),
            300..=399 => {
                (FailureKind::Permanent, "; redirects are not followed, so put the final address in baseUrl")
            }
            401 => (FailureKind::Permanent, "; check the API key"),
            404 | 405 | 501 => (FailureKind::Absent, "; check the model's name and baseUrl"),
            // This is how llama-server says that the request itself is at fault.
            500 if detail.contains("[json.exception.") => (FailureKind::Permanent, ""),
            503 if detail == "Loading model" => (FailureKind::Loading, ""),
            408 | 409 | 429 | 500 | 502..=599 => (FailureKind::Transient(None), ""),
            _ => (FailureKind::Permanent, ""),
        };
        // Half of an echoed key would no longer be recognised and hidden.
        let detail = match detail.char_indices().nth(MAX_DETAIL_CHARS) {
            Some((end, _)) => {
                format!("{}...", detail[..end].trim_end_matches(|letter: char| letter.is_ascii_graphic()))
            }
            None if detail.is_empty() => "no reason given".into(),
            None => detail,
        };
        Self { message: format!("{detail}{advice}"), kind }
    }
}

fn error_in(body: &str) -> Value {
    let parsed = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body));
    // Gemini wraps it in a list.
    let parsed = parsed.get(0).unwrap_or(&parsed);
    parsed.get("error").filter(|error| !error.is_boolean()).unwrap_or(parsed).clone()
}

/// On one line, though a proxy may have sent a whole web page.
fn detail_of(error: &Value) -> String {
    let message = |error: &Value| {
        error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), String::from)
    };
    // OpenRouter's own message is only "Provider returned error".
    let detail = match error["metadata"]["raw"].as_str() {
        Some(upstream) => format!("{}: {}", message(error), message(&error_in(upstream))),
        None => message(error),
    };
    detail.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn requested_wait(headers: &HeaderMap) -> Option<Duration> {
    if let Some(milliseconds) = headers.get("retry-after-ms").and_then(|it| it.to_str().ok()?.parse().ok()) {
        return Some(Duration::from_millis(milliseconds));
    }
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            let time = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
            Some(jiff::Timestamp::now().duration_until(time).try_into().unwrap_or_default())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_that_can_pass_are_retried() {
        let cases = [
            (429, r#"{"error":{"message":"slow down"}}"#, FailureKind::Transient(None)),
            (502, "<html>Bad gateway</html>", FailureKind::Transient(None)),
            (503, r#"{"error":{"message":"Loading model","code":503}}"#, FailureKind::Loading),
            (429, r#"{"error":{"message":"no credit","code":"insufficient_quota"}}"#, FailureKind::Permanent),
            (
                500,
                r#"{"error":{"message":"Bad call: [json.exception.parse_error.101] x"}}"#,
                FailureKind::Permanent,
            ),
            (
                400,
                r#"{"error":{"message":"too long","type":"exceed_context_size_error","n_ctx":9}}"#,
                FailureKind::Overflow(Some(9)),
            ),
            (
                400,
                r#"{"error":{"message":"prompt is too long: 9 tokens > 8 maximum"}}"#,
                FailureKind::Overflow(None),
            ),
            (
                400,
                r#"{"error":{"message":"This model's maximum context length is 8"}}"#,
                FailureKind::Overflow(None),
            ),
            (529, r#"{"type":"error","error":{"type":"overloaded_error"}}"#, FailureKind::Transient(None)),
            (402, r#"{"error":{"message":"Insufficient Balance"}}"#, FailureKind::Permanent),
            (401, r#"{"error":true,"message":"who?"}"#, FailureKind::Permanent),
        ];
        for (status, body, kind) in cases {
            assert_eq!(RequestFailure::of_response(status, &HeaderMap::new(), body).kind, kind, "{body}");
        }
    }

    #[test]
    fn the_reason_is_given_on_one_line_and_cut_between_words() {
        let shown = |body: &str| RequestFailure::of_response(400, &HeaderMap::new(), body).message;
        let relayed =
            r#"{"error":{"message":"Failed","metadata":{"raw":"{\"error\":{\"message\":\"why\"}}"}}}"#;
        assert_eq!(shown(relayed), "HTTP 400: Failed: why");
        assert_eq!(shown(r#"[{"error":{"code":400,"message":"why"}}]"#), "HTTP 400: why");
        assert_eq!(shown("<p>\r\n  Bad\n</p>\n"), "HTTP 400: <p> Bad </p>");
        let unspaced = "错".repeat(MAX_DETAIL_CHARS - 5);
        assert_eq!(shown(&format!("{unspaced}sk-decoy-key")), format!("HTTP 400: {unspaced}..."));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait =
            |value: &str| requested_wait(&HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]));
        assert_eq!(wait("7"), Some(Duration::from_secs(7)));
        let date = (jiff::Timestamp::now() + Duration::from_secs(60)).strftime("%a, %d %b %Y %H:%M:%S GMT");
        let in_a_minute = wait(&date.to_string()).unwrap();
        assert!((50..=60).contains(&in_a_minute.as_secs()));
        assert_eq!([wait("-1"), wait("NaN"), wait("soon")], [None; 3]);
    }
}
