//! Shows the session's events.

use clap::ValueEnum;

use super::app::App;
use super::call::CallView;
use super::subagents::SubagentView;
use crate::config::Mode;
use crate::protocol::{Detail, Event, Tool};

impl App {
    pub fn show_event(&mut self, event: Event) {
        let appearance = self.appearance;
        match event {
            Event::Notice { message } => self.warn(&message),
            Event::Debug { message } => self.note(&message),
            Event::Reasoning { text } if self.ui.show_thinking => self.transcript.thought.push_str(&text),
            Event::Text { text } => self.transcript.stream(&text, &appearance),
            Event::Retry { cause, .. } => {
                self.warn(&format!(
                    "{cause}; {}",
                    appearance.say("the reply starts over", "正在重新生成回复")
                ));
            }
            Event::Reply { usage, .. } => {
                self.transcript.end_reply(&appearance);
                self.status.context.0 = usage.map_or(self.status.context.0, |usage| usage.total());
            }
            Event::ToolCall { id, name, arguments } if name == Tool::Delegate.name() => {
                self.subagents.push(SubagentView::new(id, CallView::new(&name, arguments)));
            }
            Event::Subagent { id, agent, event } => self.show_subagents_event(&id, &agent, *event),
            Event::ToolCall { name, arguments, .. } => self.call = Some(CallView::new(&name, arguments)),
            Event::ToolOutput { text, .. } => self.call.iter_mut().for_each(|call| call.add_output(&text)),
            Event::ToolResult { id, status, output, .. } => {
                let ended = self.subagents.extract_if(.., |view| view.id == id).next();
                self.call = ended.map(|view| view.delegation).or(self.call.take());
                self.end_call(status, &output);
            }
            Event::Compacted { tokens_before: before, tokens_after: after } => self.note(&appearance.say(
                format!("Compacted from about {before} to {after} tokens."),
                format!("已从约 {before} 个 token 压缩到 {after} 个。"),
            )),
            Event::Check(run) if run.passed => {
                self.note(appearance.say("The check has passed.", "检查已通过。"))
            }
            Event::Check(run) => {
                let last = Vec::from_iter(run.output.lines().rev().take(6)).into_iter().rev();
                self.warn(&last.fold(
                    appearance.say("The check has failed:", "检查未通过：").into(),
                    |all: String, line| all + "\n" + line,
                ));
            }
            Event::Plan { path, .. } => {
                self.note(&format!("{} {path}", appearance.say("The plan is saved in", "计划已保存到")))
            }
            Event::Detail(Detail::Replacing(old)) => {
                self.call.iter_mut().for_each(|call| call.old = old.clone())
            }
            Event::Detail(Detail::DenialsAndJobs { denials, jobs }) => {
                self.status.jobs = jobs;
                denials.into_iter().for_each(|ruling| self.denials.add_ruling(ruling));
            }
            Event::Detail(Detail::Narrowed { skill, jail }) => {
                self.allowed_hosts.clear();
                self.status.untrusted_skill.get_or_insert(skill);
                self.status.jail = jail;
            }
            Event::Detail(Detail::Changed { mode, jail }) => {
                self.status.mode = Mode::from_str(&mode, true).unwrap_or(self.status.mode);
                self.status.jail = jail;
            }
            Event::Detail(Detail::Attached(name)) => {
                self.note(&format!("{} {name}", appearance.say("attached", "已附加")))
            }
            Event::Detail(Detail::Granted(grant)) => self.note_grant(&grant),
            Event::Detail(Detail::AnswersAreChecked)
            | Event::Start { .. }
            | Event::Reasoning { .. }
            | Event::Finish { .. } => {}
        }
    }
}
