//! `--json`: one event a line on stdout.

use std::io;

use super::{Output, Stdout, is_command};
use crate::agent::{Event, Observer};

#[derive(Default)]
pub struct JsonLines(Stdout);

impl Observer for JsonLines {
    fn observe(&mut self, event: &Event<'_>) {
        let json = match serde_json::to_string(event) {
            Ok(json) => json,
            Err(error) => return self.0.failure = Some(error.into()),
        };
        // JSON lets some control characters stand as they are. Escaped, they mean the same.
        let mut line = String::with_capacity(json.len() + 1);
        for letter in json.chars() {
            if is_command(letter) {
                line.push_str(&format!("\\u{:04x}", u32::from(letter)));
            } else {
                line.push(letter);
            }
        }
        line.push('\n');
        self.0.write(&line);
    }
}

impl Output for JsonLines {
    fn failure(&self) -> Option<&io::Error> {
        self.0.failure.as_ref()
    }
}
