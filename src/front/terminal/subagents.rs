//! The subagents that are at work, and what they change.

use super::app::App;
use super::appearance::Appearance;
use super::call::CallView;
use super::text::{GUTTER, Para, Row, exact_name, span, start_of};
use crate::protocol::{Detail, Event, Status, Tool};

pub struct SubagentView {
    pub id: String,
    pub delegation: CallView,
    /// The call that it runs now.
    pub call: Option<CallView>,
    calls: usize,
}

impl SubagentView {
    pub fn new(id: String, delegation: CallView) -> Self {
        Self { id, delegation, call: None, calls: 0 }
    }

    pub fn rows(&self, appearance: &Appearance, width: usize) -> [Row; 2] {
        let (count, now) = (self.calls, self.call.as_ref().map(CallView::title).unwrap_or_default());
        let count = appearance.say(format!("{count} calls"), format!("{count} 次调用"));
        let state = Para::styled(GUTTER, format!("{count}  {}", start_of(&now, width)), appearance.faint);
        [self.delegation.heading(span("• ", appearance.faint)).clip(width), state.clip(width)]
    }
}

impl App {
    pub fn show_subagents_event(&mut self, id: &str, agent: &str, event: Event) {
        let Some(view) = self.subagents.iter_mut().find(|view| view.id == id) else { return };
        match event {
            Event::ToolCall { name, arguments, .. } => {
                let call = CallView { subagent: Some(exact_name(agent)), ..CallView::new(&name, arguments) };
                (view.call, view.calls) = (Some(call), view.calls + 1);
            }
            Event::Detail(Detail::Replacing(old)) => {
                view.call.iter_mut().for_each(|call| call.old = old.clone())
            }
            Event::ToolResult { name, status, output, .. } => {
                // What it only reads stays out of the scrollback, as it stays out of the conversation.
                let is_read = status != Status::Denied && Tool::named(&name).is_some_and(Tool::only_reads);
                self.call = view.call.take().filter(|_| !is_read);
                self.end_call(status, &output);
            }
            Event::Detail(Detail::DenialsAndJobs { denials, .. }) => {
                denials.into_iter().for_each(|ruling| self.denials.add_ruling(ruling));
            }
            Event::Notice { message } | Event::Retry { cause: message, .. } => {
                self.warn(&format!("{agent}: {message}"))
            }
            _ => {}
        }
    }
}
