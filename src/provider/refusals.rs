//! What a request can do without, when the server refuses it.

use std::collections::HashSet;

use super::conversation::{Message, RESPONSE_ITEMS};
use super::facts::ThinkingForms;
use super::failure::{FailureKind, RequestFailure};
use super::request::Tuning;
use crate::config::Thinking;
use crate::protocol::Image;

/// Which models take a temperature or a thinking level changes with each release, so an option is changed when the
/// server's error names it. Returns what the next try does differently.
pub fn give_up_option(
    refusal: &str,
    tuning: &mut Tuning,
    forms: Option<&mut ThinkingForms>,
) -> Option<&'static str> {
    let names = |words: &[&str]| words.iter().any(|word| refusal.to_lowercase().contains(word));
    if names(&["temperature"]) && tuning.temperature.take().is_some() {
        return Some("without the temperature");
    }
    if names(&["encrypted content is not supported", "'include'", "reasoning.encrypted_content"])
        && !std::mem::replace(&mut tuning.refuses_encrypted_reasoning, true)
    {
        return Some("without encrypted reasoning");
    }
    if !names(&["think", "reasoning", "effort"]) || tuning.thinking == Thinking::Normal {
        return None;
    }
    if let Some(forms) = forms.filter(|forms| forms.is_guessed) {
        *forms = ThinkingForms::default();
        return Some("with the thinking level in its older form");
    }
    tuning.thinking = Thinking::Normal;
    Some("without the thinking level")
}

/// Encrypted reasoning can be read only where it was written, and a key or an address may have changed since.
pub fn without_reasoning(failure: &RequestFailure, messages: &[Message]) -> Option<Vec<Message>> {
    if failure.kind != FailureKind::Invalid || !failure.message.to_lowercase().contains("encrypted") {
        return None;
    }
    let (mut plain, mut had_some) = (messages.to_vec(), false);
    for message in &mut plain {
        if let Message::Assistant(reply) = message {
            had_some |= reply.echo.remove(RESPONSE_ITEMS).is_some();
        }
    }
    had_some.then_some(plain)
}

/// An image stays in the conversation, so one that the server refuses would fail every later request.
#[derive(Default)]
pub struct RefusedImages(HashSet<Image>);

impl RefusedImages {
    /// Takes all that are in `messages` for refused, if `failure` can be due to one. Says whether it did.
    pub fn blame(&mut self, failure: &RequestFailure, messages: &[Message]) -> bool {
        let message = failure.message.to_lowercase();
        let mut words = message.split(|letter: char| !letter.is_alphabetic());
        let names_them = words.any(|word| ["image", "images", "vision", "multimodal"].contains(&word));
        let known = self.0.len();
        if failure.kind == FailureKind::Invalid || names_them {
            self.0.extend(
                messages
                    .iter()
                    .filter_map(|it| if let Message::Image(image) = it { Some(image.clone()) } else { None }),
            );
        }
        self.0.len() > known
    }

    /// `None` if there is none to leave out.
    pub fn left_out_of(&self, messages: &[Message]) -> Option<Vec<Message>> {
        let note = |message: &Message| match message {
            Message::Image(image) if self.0.contains(image) => Some(Message::User(format!(
                "{} You cannot see it: the provider has refused it.",
                image.caption()
            ))),
            _ => None,
        };
        let has_some = !self.0.is_empty() && messages.iter().any(|message| note(message).is_some());
        has_some.then(|| {
            messages.iter().map(|message| note(message).unwrap_or_else(|| message.clone())).collect()
        })
    }
}
