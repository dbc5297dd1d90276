//! `--json`: one event a line on stdout.

use std::io;

use super::Output;
use super::stream::OutputStream;
use crate::base::stop::Stop;
use crate::base::text::{drives_terminal, inert};
use crate::protocol::{Event, Observer};

pub struct JsonLines {
    stdout: OutputStream,
    stderr: OutputStream,
}

impl JsonLines {
    pub fn new(stop: &Stop) -> Self {
        Self { stdout: OutputStream::new(io::stdout(), stop), stderr: OutputStream::new(io::stderr(), stop) }
    }
}

impl Observer for JsonLines {
    fn observe(&mut self, event: Event) {
        match &event {
            Event::Debug { message } => return self.stderr.write(&format!("debug: {}\n", inert(message))),
            Event::Detail(_) => return,
            Event::Subagent { event, .. } if matches!(**event, Event::Detail(_)) => return,
            _ => {}
        }
        match json_line(&event) {
            Ok(line) => self.stdout.write(&line),
            Err(error) => self.stdout.failure = Some(error.into()),
        }
    }
}

/// JSON lets some control characters stand as they are. Escaped, they mean the same.
pub fn json_line(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string(value)?;
    let mut line = String::with_capacity(json.len() + 1);
    for letter in json.chars() {
        if drives_terminal(letter) {
            line.push_str(&format!("\\u{:04x}", u32::from(letter)));
        } else {
            line.push(letter);
        }
    }
    Ok(line + "\n")
}

impl Output for JsonLines {
    fn failure(&self) -> Option<&io::Error> {
        self.stdout.failure.as_ref()
    }
}
