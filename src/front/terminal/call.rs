//! A tool call: while it runs, when it is asked about, and once it has ended.

use std::collections::VecDeque;

use ratatui_core::text::Span;
use serde_json::Value;

use super::appearance::{Appearance, BOLD, PLAIN};
use super::highlight;
use super::text::{GUTTER, Para, exact, exact_name, span, start_of};
use super::transcript::Transcript;
use crate::base::text::without_colours;
use crate::protocol::{ApprovalRequest, Status, Tool, subject_of};

const OUTPUT_LINES: usize = 5;
const FAILURE_LINES: usize = 12;
const USERS_OUTPUT_LINES: usize = 200;
const DIFF_LINES: usize = 24;
const LINE_LETTERS: usize = 240;

#[derive(Clone)]
pub struct CallView {
    pub name: String,
    pub arguments: Value,
    /// What `write_file` replaces, or why that cannot be shown.
    pub old: Result<String, String>,
    /// The last lines of a running command.
    pub tail: VecDeque<String>,
    /// An approval question has already shown the whole call.
    pub was_shown: bool,
    /// It was typed after `!`.
    pub is_users: bool,
    pub subagent: Option<String>,
}

impl CallView {
    pub fn new(name: &str, arguments: Value) -> Self {
        Self {
            name: name.into(),
            arguments,
            old: Ok(String::new()),
            tail: VecDeque::new(),
            was_shown: false,
            is_users: false,
            subagent: None,
        }
    }

    pub fn add_output(&mut self, lines: &str) {
        let last: Vec<&str> = lines.lines().rev().take(OUTPUT_LINES).collect();
        self.tail.extend(
            last.into_iter().rev().map(|line| start_of(&without_colours(line), LINE_LETTERS).to_owned()),
        );
        self.tail.drain(..self.tail.len().saturating_sub(OUTPUT_LINES));
    }

    fn field(&self, name: &str) -> &str {
        self.arguments[name].as_str().unwrap_or_default()
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.verb(), shortened(&subject_of(&self.arguments)))
    }

    fn verb(&self) -> &str {
        if Tool::named(&self.name) == Some(Tool::RunCommand) {
            "$"
        } else {
            start_of(&self.name, LINE_LETTERS)
        }
    }

    pub fn heading(&self, mark: Span<'static>) -> Para {
        Para::new(
            mark,
            vec![
                span(self.subagent.as_ref().map(|name| format!("{name}: ")).unwrap_or_default(), PLAIN),
                span(exact_name(self.verb()), BOLD),
                span(format!(" {}", shortened(&subject_of(&self.arguments))), PLAIN),
            ],
        )
    }

    fn diff(&self) -> Option<String> {
        Some(match Tool::named(&self.name)? {
            Tool::EditFile => highlight::unified(self.field("old_string"), self.field("new_string"), false),
            Tool::WriteFile => {
                highlight::unified(self.old.as_deref().unwrap_or_default(), self.field("contents"), true)
            }
            Tool::ApplyPatch => [self.field("patch"), self.field("input")].concat(),
            _ => return None,
        })
    }

    /// All of what it would do, with nothing cut or invisible.
    pub fn in_full(&self, appearance: &Appearance) -> Vec<Para> {
        if let Some(diff) = self.diff() {
            let mut paras = diff_paras(&diff, appearance);
            if let Err(reason) = &self.old {
                let warning = appearance
                    .say("It replaces all of a file that cannot be shown", "它将整个替换一个无法显示的文件");
                paras.push(Para::styled("  ", format!("{warning}: {reason}"), appearance.warning));
            }
            if self.arguments["replace_all"] == true {
                paras.push(Para::styled(
                    "  ",
                    appearance.say("At every place where it occurs.", "替换所有出现之处。"),
                    appearance.warning,
                ));
            }
            return paras;
        }
        // No highlighter: one that took a line for a comment would dim what runs.
        exact(&self.command_or_arguments())
            .split('\n')
            .map(|line| Para::new(span(GUTTER, appearance.faint), vec![span(line, BOLD)]))
            .collect()
    }

    fn command_or_arguments(&self) -> String {
        match Tool::named(&self.name) {
            Some(Tool::RunCommand) => self.field("command").into(),
            _ => format!("{:#}", self.arguments),
        }
    }

    pub fn record(
        &self,
        status: Status,
        output: &str,
        read_limit: usize,
        appearance: &Appearance,
        transcript: &mut Transcript,
    ) {
        let is_ok = status == Status::Ok;
        if !self.is_users {
            transcript.gap();
            transcript.add(self.heading(if is_ok {
                span("• ", appearance.good)
            } else {
                span("✗ ", appearance.bad)
            }));
        }
        let quoted =
            |line: &str| Para::styled(GUTTER, line, if self.is_users { PLAIN } else { appearance.faint });
        let more = |count: usize| {
            let text =
                appearance.say(format!("… {count} more lines (Tab)"), format!("… 另有 {count} 行（Tab）"));
            (count > 0).then(|| Para::styled(GUTTER, text, appearance.faint.italic()))
        };
        if let Some(diff) = self.diff().filter(|_| is_ok) {
            let whole = diff_paras(&diff, appearance);
            if !self.was_shown {
                transcript.add_all(diff_paras(
                    &Vec::from_iter(diff.lines().take(DIFF_LINES).map(cut)).join("\n"),
                    appearance,
                ));
                transcript.add_all(more(whole.len().saturating_sub(DIFF_LINES)));
            }
            return transcript.fold(self.title(), whole);
        }
        let output = without_colours(output.strip_suffix("[exit status 0]").unwrap_or(output));
        let lines: Vec<&str> = output.lines().collect();
        let tool = Tool::named(&self.name);
        if is_ok && tool.is_some_and(Tool::only_reads) {
            let start: Vec<&str> =
                start_of(&output, read_limit).lines().take(read_limit.div_ceil(100)).collect();
            transcript.add_all(start.iter().map(|line| quoted(line)).chain(more(lines.len() - start.len())));
        } else {
            let max_lines = match (self.is_users, is_ok) {
                (true, _) => USERS_OUTPUT_LINES,
                _ if tool == Some(Tool::UpdatePlan) => USERS_OUTPUT_LINES,
                (false, true) => OUTPUT_LINES,
                (false, false) => FAILURE_LINES,
            };
            // Saying that one line is hidden takes a line too.
            let hidden =
                Some(lines.len().saturating_sub(max_lines)).filter(|hidden| *hidden > 1).unwrap_or(0);
            transcript.add_all(
                more(hidden).into_iter().chain(lines[hidden..].iter().map(|line| quoted(&cut(line)))),
            );
        }
        let asked = if self.diff().is_some() || !self.field("command").is_empty() {
            self.in_full(appearance)
        } else {
            Vec::new()
        };
        transcript.fold(self.title(), asked.into_iter().chain(lines.into_iter().map(quoted)).collect());
    }
}

pub fn diff_paras(diff: &str, appearance: &Appearance) -> Vec<Para> {
    let para = |line: &str| {
        Para::new(span(GUTTER, appearance.faint), highlight::diff_line(&exact(line), appearance))
    };
    diff.split_terminator('\n').map(para).collect()
}

fn cut(line: &str) -> String {
    let start = start_of(line, LINE_LETTERS);
    if start.len() < line.len() { format!("{start} …") } else { line.into() }
}

fn shortened(subject: &str) -> String {
    exact_name(&cut(subject))
}

/// An owned copy of an [`ApprovalRequest`], which can go to the thread that draws.
pub struct ApprovalView {
    pub(super) call: CallView,
    pub(super) is_command: bool,
    pub(super) path: Option<String>,
    pub(super) sandboxed: bool,
    pub(super) can_remember: bool,
    pub(super) rule: Option<String>,
}

impl ApprovalView {
    pub fn of(question: &ApprovalRequest<'_>) -> Self {
        Self {
            call: CallView::new(question.tool, question.arguments.clone()),
            is_command: question.command.is_some(),
            path: question.path.map(String::from),
            sandboxed: question.sandboxed,
            can_remember: question.can_remember,
            rule: question.rule.map(String::from),
        }
    }
}

/// All of what a call would do, with nothing invisible, for a plain terminal.
pub fn call_as_text(name: &str, arguments: &Value) -> String {
    let call = CallView::new(name, arguments.clone());
    let scope = match Tool::named(name) {
        Some(Tool::WriteFile) => "It replaces all that the file holds, with:\n",
        Some(Tool::EditFile) if arguments["replace_all"] == true => "At every place where it occurs:\n",
        _ => "",
    };
    format!("{scope}{}", exact(&call.diff().unwrap_or_else(|| call.command_or_arguments())))
}
