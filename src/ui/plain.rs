//! The answer on stdout, and progress on stderr.

use std::io::{self, IsTerminal, Write};

use serde_json::Value;

use super::{Output, Stdout, inert};
use crate::agent::{Event, Observer};
use crate::tools::{Status, Tool};

const PREVIEW_LINES: usize = 6;
const PREVIEW_WIDTH: usize = 300;

pub struct Plain {
    stdout: Stdout,
    /// Text that is still arriving may turn out not to be the answer, so it is shown at once only
    /// where both streams end up before the same eyes.
    live: bool,
    line_is_open: bool,
}

impl Default for Plain {
    fn default() -> Self {
        let live = io::stdout().is_terminal() && io::stderr().is_terminal();
        Self { stdout: Stdout::default(), live, line_is_open: false }
    }
}

impl Observer for Plain {
    fn observe(&mut self, event: &Event<'_>) {
        match *event {
            Event::Start { provider, address, model, mode, sandbox, .. } => {
                self.progress(&format!(
                    "autohand: {model} on {provider} ({address}), {mode} mode; {sandbox}"
                ));
            }
            Event::Notice { message } | Event::Finish { error: Some(message), .. } => {
                self.progress(&format!("autohand: {message}"));
            }
            Event::Retry { cause, delay_ms } => {
                self.progress(&format!(
                    "autohand: {cause}; trying again in {:.1} s",
                    delay_ms as f64 / 1000.0
                ));
            }
            Event::Text { text } if self.live => {
                self.stdout.write(&inert(text));
                self.line_is_open = !text.ends_with('\n');
            }
            Event::Reply { .. } if self.live => self.close_line(),
            Event::Reply { text, .. } if text.trim().is_empty() => {}
            Event::Reply { text, tool_calls: 0, .. } => {
                let text = if io::stdout().is_terminal() { inert(text) } else { text.into() };
                self.stdout.write(&format!("{}\n", text.trim_end_matches('\n')));
            }
            Event::Reply { text, .. } => self.progress(text.trim()),
            Event::ToolCall { name, arguments, .. } => self.progress(&heading(name, arguments)),
            Event::ToolResult { name, status, output, .. } => {
                let only_read =
                    [Tool::ReadFile, Tool::Search, Tool::ListTree].iter().any(|it| it.name() == name);
                if !(only_read && status == Status::Ok) {
                    self.progress(&preview(output));
                }
            }
            Event::Text { .. } | Event::Reasoning { .. } | Event::Finish { .. } => {}
        }
    }
}

impl Output for Plain {
    fn failure(&self) -> Option<&io::Error> {
        self.stdout.failure.as_ref()
    }
}

impl Plain {
    fn close_line(&mut self) {
        if std::mem::take(&mut self.line_is_open) {
            self.stdout.write("\n");
        }
    }

    /// Stderr is made inert even when it is no terminal, since logs are later shown on one.
    fn progress(&mut self, text: &str) {
        self.close_line();
        _ = io::stderr().write_all(format!("{}\n", inert(text)).as_bytes());
    }
}

/// A command is shown in full: its end matters as much as its start.
fn heading(name: &str, arguments: &Value) -> String {
    let subject = |field: &str| match &arguments[field] {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    let words = [name.to_owned()]
        .into_iter()
        .chain(["command", "query", "path", "glob", "id"].into_iter().filter_map(subject));
    format!("> {}", words.collect::<Vec<_>>().join(" ").replace('\n', "\n>   "))
}

/// The last few lines.
fn preview(output: &str) -> String {
    let lines: Vec<&str> = output.lines().collect();
    let hidden = lines.len().saturating_sub(PREVIEW_LINES);
    let shorten = |line: &&str| match line.char_indices().nth(PREVIEW_WIDTH) {
        Some((end, _)) => format!("  | {}...", &line[..end]),
        None => format!("  | {line}"),
    };
    let count = (hidden > 0).then(|| format!("  | ... {hidden} earlier lines"));
    count.into_iter().chain(lines[hidden..].iter().map(shorten)).collect::<Vec<_>>().join("\n")
}
