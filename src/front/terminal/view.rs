//! The rows below the scrollback: what is under way, the editor or a question, and the status line.

use std::time::Instant;

use autohand_sandbox::Network;
use ratatui_core::text::Span;

use super::app::App;
use super::appearance::PLAIN;
use super::keys::SECOND_PRESS;
use super::screen::Live;
use super::text::{GUTTER, Para, Row, Spans, exact_name, span, start_of};
use crate::config::Mode;

const SPINNER: [&str; 10] = ["⠋ ", "⠙ ", "⠹ ", "⠸ ", "⠼ ", "⠴ ", "⠦ ", "⠧ ", "⠇ ", "⠏ "];
const THOUGHT_ROWS: usize = 3;
const QUEUE_ROWS: usize = 3;
const OFFER_ROWS: usize = 8;
const EDITOR_ROWS: usize = 10;

pub fn live(app: &App, width: usize, height: usize) -> Live {
    let appearance = &app.appearance;
    let rule = if app.status.jail.backend.is_some() { appearance.faint } else { appearance.bad };
    let mut below = vec![Para::styled("", "─".repeat(width), rule).clip(width)];
    below.extend(offers(app, width, height / 3));
    below.extend(status(app, width));
    let max_rows = height.saturating_sub(below.len() + 1).max(1);

    let (mut rows, input) = match app.dialogs.front().filter(|dialog| dialog.is_open()) {
        Some(dialog) => (Vec::new(), dialog.view(appearance, width, max_rows)),
        None => (activity(app, width), editor(app, width, max_rows.min(EDITOR_ROWS))),
    };
    rows.push(Row::default());
    let cursor = input.cursor.map(|(row, column)| (row + rows.len(), column));
    rows.extend(input.rows.into_iter().chain(below));
    // A row that scrolled off could never be redrawn.
    let excess = rows.len().saturating_sub(height);
    rows.drain(..excess);
    Live { rows, cursor: cursor.and_then(|(row, column)| Some((row.checked_sub(excess)?, column))) }
}

fn editor(app: &App, width: usize, height: usize) -> Live {
    let appearance = &app.appearance;
    let prompt = match app.status.mode {
        _ if app.editor.text().starts_with('!') => span("› ", appearance.warning.bold()),
        Mode::Plan => span(appearance.say("▌Plan › ", "▌计划 › "), appearance.keyword.bold()),
        _ => span("› ", appearance.accent.bold()),
    };
    let mut live = app.editor.view(prompt.clone(), width, height);
    if app.editor.text().is_empty() && app.busy_since.is_none() {
        let hint =
            appearance.say("? keys  / commands  @ files  ! shell", "? 快捷键  / 命令  @ 文件  ! shell");
        live.rows = vec![Para::new(prompt, vec![span(hint, appearance.faint)]).clip(width)];
    }
    live
}

fn activity(app: &App, width: usize) -> Vec<Row> {
    let appearance = &app.appearance;
    let mut rows: Vec<Row> =
        app.transcript.unfinished(appearance).iter().flat_map(|para| para.wrap(width)).collect();
    if let Some(since) = app.busy_since {
        rows.push(Row::default());
        let thought = app.transcript.thought.trim();
        let end =
            &thought[thought.floor_char_boundary(thought.len().saturating_sub(width * THOUGHT_ROWS * 4))..];
        if !end.is_empty() {
            let all = Para::styled("  ", end, appearance.faint.italic()).wrap(width);
            rows.extend_from_slice(&all[all.len().saturating_sub(THOUGHT_ROWS)..]);
        }
        rows.extend(app.subagents.iter().flat_map(|view| view.rows(appearance, width)));
        if let Some(call) = &app.call {
            rows.extend((!call.is_users).then(|| call.heading(span("• ", appearance.faint)).clip(width)));
            rows.extend(
                call.tail.iter().map(|line| Para::styled(GUTTER, line, appearance.faint).clip(width)),
            );
        }
        rows.push(progress(app, since).clip(width));
    }
    if !app.dialogs.is_empty() && !app.editor.text().is_empty() {
        let hint =
            appearance.say("To see the question, send or clear your line.", "发送或清空输入后即可看到问题。");
        rows.push(Para::styled("? ", hint, appearance.warning).clip(width));
    }
    let messages = app.relay.inbox.texts();
    let queued =
        Vec::from_iter(messages.iter().chain(app.queue.iter().filter_map(|work| work.typed.as_ref())));
    for (index, text) in queued.iter().enumerate().skip(queued.len().saturating_sub(QUEUE_ROWS)) {
        let lead = format!("  {} {}: ", appearance.say("queued", "排队"), index + 1);
        rows.push(Para::styled(&lead, start_of(text, width), appearance.faint).clip(width));
    }
    rows
}

fn progress(app: &App, since: Instant) -> Para {
    let (appearance, elapsed) = (&app.appearance, since.elapsed());
    let state = match &app.call {
        _ if app.is_stopping() => appearance.say("Stopping", "正在停止"),
        _ if !app.dialogs.is_empty() => appearance.say("A question waits", "有问题等待回答"),
        Some(_) => appearance.say("Running", "运行中"),
        None if !app.transcript.thought.is_empty() => appearance.say("Thinking", "思考中"),
        None => appearance.say("Working", "工作中"),
    };
    let rest = format!(" {} s · {}", elapsed.as_secs(), appearance.say("Esc interrupts", "Esc 中断"));
    let spinner = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
    Para::new(
        span(spinner, appearance.accent),
        vec![span(state, appearance.accent), span(rest, appearance.faint)],
    )
}

fn offers(app: &App, width: usize, max_rows: usize) -> Vec<Row> {
    let (Some(completion), max_rows) = (&app.completion, max_rows.clamp(1, OFFER_ROWS)) else {
        return Vec::new();
    };
    let row = |(index, (name, about)): (usize, &(String, String))| {
        let (mark, style) =
            if index == completion.selected { ("❯ ", app.appearance.accent.bold()) } else { ("  ", PLAIN) };
        let name = span(format!("{}{:<12} ", completion.sigil, exact_name(name)), style);
        Para::new(span(mark, style), vec![name, span(about, app.appearance.faint)]).clip(width)
    };
    completion
        .offers
        .iter()
        .enumerate()
        .skip((completion.selected + 1).saturating_sub(max_rows))
        .take(max_rows)
        .map(row)
        .collect()
}

/// Takes as many rows as it needs, so that a narrow screen hides nothing about the sandbox.
fn status(app: &App, width: usize) -> Vec<Row> {
    let (appearance, status) = (&app.appearance, &app.status);
    let mode = match app.modes.wanted {
        Some((wanted, _)) if app.busy_since.is_some() => format!("{} → {wanted}", status.mode),
        Some((wanted, _)) => wanted.to_string(),
        None => app.modes.coming.unwrap_or(status.mode).to_string(),
    };
    let mut parts =
        vec![span(mode, if status.mode == Mode::Unrestricted { appearance.bad } else { appearance.accent })];
    match &status.jail.backend {
        Some(backend) => {
            let network = status.jail.network;
            parts.push(span(format!("{backend} {}", appearance.say("jail", "沙箱")), appearance.good));
            parts.push(span(
                format!("{} {network}", appearance.say("network", "网络")),
                if network == Network::On { appearance.warning } else { appearance.good },
            ));
        }
        None => {
            parts.insert(0, span(appearance.say(" NO SANDBOX ", " 无沙箱 NO SANDBOX "), appearance.alarm()))
        }
    }
    let used = status.context.0.saturating_mul(100) / status.context.1.max(1);
    parts.push(span(exact_name(&status.model), appearance.faint));
    parts.push(span(
        format!("{} {used}%", appearance.say("context", "上下文")),
        if used >= 70 { appearance.warning } else { appearance.faint },
    ));
    match status.running_jobs() {
        0 => {}
        1 => parts.push(span(appearance.say("1 job", "1 个后台任务"), appearance.warning)),
        jobs => {
            parts.push(span(format!("{jobs} {}", appearance.say("jobs", "个后台任务")), appearance.warning))
        }
    }
    parts.extend(
        app.hint
            .filter(|(_, at)| at.elapsed() < SECOND_PRESS)
            .map(|(hint, _)| span(hint, appearance.warning.bold())),
    );

    let mut lines: Vec<Spans> = Vec::new();
    for part in parts {
        match lines
            .last_mut()
            .filter(|line| line.iter().map(Span::width).sum::<usize>() + 3 + part.width() <= width)
        {
            Some(line) => line.extend([span(" · ", appearance.faint), part]),
            None => lines.push(vec![part]),
        }
    }
    lines.into_iter().map(|body| Para { lead: Vec::new(), body }.clip(width)).collect()
}
