//! Fits a conversation to the model that is to read it, and judges its size.

use std::borrow::Cow;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::conversation::{ANTHROPIC_BLOCKS, Message, Reply};
use super::request::Prompt;

/// About what the providers count for the largest image that is sent.
const TOKENS_OF_AN_IMAGE: u64 = 2500;

/// Whether a field of an echo holds a signature of Anthropic's, which covers all that came before it. Gemini's
/// does not, and Gemini refuses a call that comes back without it.
fn is_bound_to_the_start(field: &str, value: &Value) -> bool {
    let is_anthropics =
        |detail: &Value| detail["format"].as_str().is_none_or(|it| it.starts_with("anthropic"));
    field == ANTHROPIC_BLOCKS
        || field == "reasoning_details" && value.as_array().is_some_and(|it| it.iter().any(is_anthropics))
}

/// A digest of how the conversation begins. It changes when the system prompt or the tools do,
/// and at each compaction.
pub fn opening_digest(prompt: Prompt<'_>) -> String {
    let first = match prompt.messages.first() {
        Some(Message::User(text)) => text.as_str(),
        _ => "",
    };
    let digest = Sha256::digest(serde_json::json!([prompt.system, prompt.tools, first]).to_string());
    hex::encode(&digest[..8])
}

/// Reasoning goes back only to the model that wrote it. Signed reasoning is refused once anything
/// before it has changed, so only its last unbroken run goes back.
pub fn fitted<'a>(messages: &'a [Message], author: &str, opening: &str) -> Cow<'a, [Message]> {
    // The conversation is copied only if something in it may have to change.
    let is_fit = |message: &Message| match message {
        Message::Assistant(reply) => !reply.is_blank() && reply.author == author && reply.opening == opening,
        _ => true,
    };
    let repeats_a_role = |pair: &[Message]| matches!(pair, [Message::User(_), Message::User(_)]);
    if messages.iter().all(is_fit) && !messages.windows(2).any(repeats_a_role) {
        return messages.into();
    }
    let mut fitted: Vec<Message> = Vec::new();
    for message in messages {
        match (fitted.last_mut(), message) {
            // Some chat templates insist that the roles alternate.
            (Some(Message::User(earlier)), Message::User(text)) => earlier.push_str(&format!("\n\n{text}")),
            (_, Message::Assistant(reply)) if reply.is_blank() => {}
            _ => fitted.push(message.clone()),
        }
    }
    let mut is_unbroken = true;
    for message in fitted.iter_mut().rev() {
        let Message::Assistant(reply) = message else { continue };
        is_unbroken &= reply.author == author && reply.opening == opening;
        reply.echo.retain(|field, value| is_unbroken || !is_bound_to_the_start(field, value));
        if reply.author != author {
            reply.echo.clear();
            reply.calls.iter_mut().for_each(|call| call.echo.clear());
        }
    }
    fitted.into()
}

/// On the high side for prose and code, and about right for Chinese.
pub const BYTES_PER_TOKEN: u64 = 3;

pub fn tokens_in(message: &Message) -> u64 {
    let bytes = match message {
        Message::User(text) => text.len(),
        Message::ToolResult(result) => result.output.len(),
        Message::Image(_) => return TOKENS_OF_AN_IMAGE,
        Message::Assistant(reply) => {
            reply.text.len() + reply.calls.iter().map(|call| call.arguments.len() + 40).sum::<usize>()
        }
    };
    bytes as u64 / BYTES_PER_TOKEN + 4
}

/// The provider's last count, and a guess for what has been added since.
pub fn estimate_tokens(prompt: Prompt<'_>) -> u64 {
    let fixed = prompt.system.len() + serde_json::to_vec(prompt.tools).map_or(0, |tools| tools.len());
    let guess = fixed as u64 / BYTES_PER_TOKEN + prompt.messages.iter().map(tokens_in).sum::<u64>();
    let mut since = 0;
    for message in prompt.messages.iter().rev() {
        if let Message::Assistant(Reply { usage: Some(usage), .. }) = message {
            // Some servers count only what they did not have cached.
            return usage.total().saturating_add(since).max(guess / 2);
        }
        since += tokens_in(message);
    }
    guess
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reasoning_goes_back_only_where_it_is_still_valid() {
        let reply = |(author, opening): (&str, &str)| {
            let echo =
                json!({"reasoning_content": "why", "reasoning_details": [{"format": "anthropic-claude-v1"}]})
                    .as_object()
                    .unwrap()
                    .clone();
            let (author, opening) = (author.into(), opening.into());
            Message::Assistant(Reply { text: "so".into(), echo, author, opening, ..Reply::default() })
        };
        let messages = [("other", "now"), ("me", "now"), ("me", "before"), ("me", "now")].map(reply);
        let fields = |message: &Message| match message {
            Message::Assistant(reply) => reply.echo.len(),
            _ => unreachable!(),
        };
        assert_eq!(fitted(&messages, "me", "now").iter().map(fields).collect::<Vec<_>>(), [0, 1, 1, 2]);
        assert!(!is_bound_to_the_start("reasoning_details", &json!([{"format": "google-gemini-v1"}])));
    }
}
