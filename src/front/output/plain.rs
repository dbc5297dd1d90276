//! The answer on stdout, and progress on stderr.

use std::io::{self, IsTerminal};

use serde_json::Value;

use super::Output;
use super::stream::OutputStream;
use crate::base::stop::Stop;
use crate::base::text::inert;
use crate::protocol::{Detail, Event, Observer, Status, Tool, Usage, subject_of};

const PREVIEW_LINES: usize = 6;
const PREVIEW_WIDTH: usize = 300;

pub struct Plain {
    stdout: OutputStream,
    stderr: OutputStream,
    /// Text that is still arriving may turn out not to be the answer, so it is shown at once only if both
    /// streams are terminals.
    live: bool,
    /// The text that has arrived and is not shown yet.
    unshown: String,
    line_is_open: bool,
    /// The running command's output has been shown as it came.
    has_streamed: bool,
    has_banner: bool,
    answers_on_stderr: bool,
    /// An answer may yet be sent back, so stdout gets only the one that stands.
    answers_at_finish: bool,
}

impl Observer for Plain {
    fn observe(&mut self, event: Event) {
        if matches!(event, Event::Reply { .. } | Event::Retry { .. }) {
            self.unshown.clear();
        }
        match &event {
            // The warning that there is no jail is shown even without the banner.
            Event::Start { is_jailed: true, .. } if !self.has_banner => {}
            Event::Start { provider, address, model, mode, sandbox, session, .. } => {
                self.progress(&format!(
                    "autohand: {model} on {provider} ({address}), {mode} mode, session {session}; {sandbox}"
                ));
            }
            Event::Notice { message } => self.progress(&format!("autohand: {message}")),
            Event::Debug { message } => self.progress(&format!("debug: {message}")),
            Event::Compacted { tokens_before, tokens_after } => {
                self.progress(&format!("autohand: compacted from about {tokens_before} to {tokens_after} tokens"));
            }
            Event::Plan { path, is_approved: true } => self.progress(&format!("autohand: the plan is saved in {path}")),
            Event::Plan { path, .. } => self.progress(&format!(
                "autohand: the plan is saved in {path}; to approve it: autohand --continue --yes \"carry out the plan\""
            )),
            Event::Check(run) => {
                let verdict = if run.passed { "has passed".into() } else { format!("has failed\n{}", preview(&run.output)) };
                self.progress(&format!("autohand: the check {verdict}"));
            }
            Event::Finish { answer, error, usage, .. } => {
                self.finish(error.as_deref(), *usage);
                if let Some(answer) = answer.as_ref().filter(|_| self.answers_at_finish) {
                    self.print_answer(answer);
                }
            }
            Event::Retry { cause, delay_ms } => {
                self.progress(&format!(
                    "autohand: {cause}; trying again in {:.1} s",
                    *delay_ms as f64 / 1000.0
                ));
            }
            Event::Text { text } if self.live => {
                self.stdout.write(&inert(text));
                self.line_is_open = !text.ends_with('\n');
            }
            Event::Text { text } => self.unshown.push_str(text),
            Event::Reply { .. } if self.live => self.close_line(),
            Event::Reply { text, .. } if text.trim().is_empty() => {}
            Event::Reply { text, tool_calls: 0, .. } if !self.answers_on_stderr => self.print_answer(text),
            Event::Reply { text, .. } => self.progress(text.trim()),
            Event::ToolCall { name, arguments, .. } => self.progress(&heading(name, arguments)),
            Event::ToolOutput { text, .. } => {
                self.has_streamed = true;
                self.progress(&text.lines().map(|line| format!("  | {line}")).collect::<Vec<_>>().join("\n"));
            }
            Event::ToolResult { output, .. } if std::mem::take(&mut self.has_streamed) => {
                self.progress(&preview(output.lines().last().unwrap_or_default()));
            }
            Event::ToolResult { name, status, output, .. } => {
                if !(Tool::named(name).is_some_and(Tool::only_reads) && *status == Status::Ok) {
                    self.progress(&preview(output));
                }
            }
            Event::Subagent { agent, event, .. } => {
                let text = match &**event {
                    Event::ToolCall { name, arguments, .. } => heading(name, arguments),
                    Event::ToolResult { status: Status::Failed | Status::Denied, output, .. } => preview(output),
                    Event::Notice { message } | Event::Retry { cause: message, .. } => format!("autohand: {message}"),
                    _ => return,
                };
                self.progress(&Vec::from_iter(text.lines().map(|line| format!("  [{agent}] {line}"))).join("\n"));
            }
            Event::Detail(Detail::AnswersAreChecked) if !self.answers_on_stderr => {
                (self.live, self.answers_on_stderr, self.answers_at_finish) = (false, true, true);
            }
            Event::Reasoning { .. } | Event::Detail(_) => {}
        }
    }
}

impl Output for Plain {
    fn failure(&self) -> Option<&io::Error> {
        self.stdout.failure.as_ref()
    }
}

impl Plain {
    pub fn new(stop: &Stop, has_banner: bool) -> Self {
        Self {
            stdout: OutputStream::new(io::stdout(), stop),
            stderr: OutputStream::new(io::stderr(), stop),
            live: io::stdout().is_terminal() && io::stderr().is_terminal(),
            unshown: String::new(),
            line_is_open: false,
            has_streamed: false,
            has_banner,
            answers_on_stderr: false,
            answers_at_finish: false,
        }
    }

    /// For a run whose stdout holds something else than the answer.
    pub fn on_stderr(self) -> Self {
        Self { live: false, answers_on_stderr: true, ..self }
    }

    fn print_answer(&mut self, text: &str) {
        let text = if io::stdout().is_terminal() { inert(text) } else { text.into() };
        self.stdout.write(&format!("{}\n", text.trim_end_matches('\n')));
    }

    fn finish(&mut self, error: Option<&str>, usage: Usage) {
        // Half a reply is no answer, so it stays off stdout.
        let unfinished = std::mem::take(&mut self.unshown);
        if !unfinished.trim().is_empty() {
            self.progress(&format!("{}\nautohand: that reply is unfinished", unfinished.trim()));
        }
        if usage != Usage::default() {
            let Usage { input_tokens, output_tokens, cache_read_tokens, .. } = usage;
            self.progress(&format!(
                "autohand: {input_tokens} tokens in ({cache_read_tokens} cached), {output_tokens} out"
            ));
        }
        error.into_iter().for_each(|error| self.progress(&format!("autohand: {error}")));
    }

    fn close_line(&mut self) {
        if std::mem::take(&mut self.line_is_open) {
            self.stdout.write("\n");
        }
    }

    /// Stderr is made inert even when it is no terminal, since logs are later shown on one.
    fn progress(&mut self, text: &str) {
        self.close_line();
        self.stderr.write(&format!("{}\n", inert(text)));
    }
}

/// A command is shown in full: its end matters as much as its start.
fn heading(name: &str, arguments: &Value) -> String {
    format!("> {name} {}", subject_of(arguments)).trim_end().replace('\n', "\n>   ")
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
