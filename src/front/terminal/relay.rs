//! Carries the session's events and questions to the app.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};

use autohand_sandbox::proxy::{self, Ask, Destination};

use super::app::App;
use super::call::CallView;
use super::questions::ApprovalView;
use super::status::JailStatus;
use crate::base::stop::{Stop, TICK};
use crate::broker::Broker;
use crate::broker::explain::Ruling;
use crate::protocol::{Answer, ApprovalRequest, Approver, Event, JobView, Observer};

pub enum Update {
    Input(crossterm::event::Event),
    /// Apart from the rest, since it is still shown when the app has ended.
    Notice(String),
    Change(Box<dyn FnOnce(&mut App) + Send>),
}

#[derive(Clone)]
pub struct Relay(pub SyncSender<Update>);

impl Relay {
    /// What nobody is left to hear is dropped, which answers a question with no.
    pub fn send(&self, update: Update) {
        let _ = self.0.send(update);
    }

    pub fn tell(&self, change: impl FnOnce(&mut App) + Send + 'static) {
        self.send(Update::Change(Box::new(change)));
    }

    pub fn host_asker(&self) -> Ask {
        let relay = self.clone();
        Arc::new(move |destination: &Destination| {
            let (host, (reply, answer)) = (destination.to_string(), mpsc::channel());
            relay.tell(move |app| app.ask_about_host(host, reply));
            answer.recv().unwrap_or(proxy::HostAnswer::No)
        })
    }

    fn tell_text(&self, text: &str, change: fn(&mut App, &str)) {
        let text = text.to_owned();
        self.tell(move |app| change(app, &text));
    }
}

impl Observer for Relay {
    fn observe(&mut self, event: &Event<'_>) {
        match *event {
            Event::Notice { message } => self.send(Update::Notice(message.into())),
            Event::Debug { message } => self.tell_text(message, App::note),
            Event::Reasoning { text } => self.tell_text(text, |app, text| {
                app.transcript.thought.push_str(if app.ui.show_thinking { text } else { "" });
            }),
            Event::Text { text } => self.tell_text(text, |app, text| app.transcript.stream(text, &app.look)),
            Event::Retry { cause, .. } => self.tell_text(cause, |app, cause| {
                app.warn(&format!("{cause}; {}", app.look.say("the reply starts over", "正在重新生成回复")));
            }),
            Event::Reply { usage, .. } => self.tell(move |app| {
                app.transcript.end_reply(&app.look);
                app.status.context.0 = usage.map_or(app.status.context.0, |usage| usage.total());
            }),
            Event::ToolCall { name, arguments, .. } => {
                let call = CallView::new(name, arguments.clone());
                self.tell(|app| app.call = Some(call));
            }
            Event::ToolOutput { text, .. } => self.tell_text(text, |app, text| {
                app.call.iter_mut().for_each(|call| call.hear(text));
            }),
            Event::ToolResult { status, output, .. } => {
                let output = output.to_owned();
                self.tell(move |app| app.end_call(status, &output));
            }
            Event::Compacted { tokens_before: before, tokens_after: after } => self.tell(move |app| {
                app.note(&app.look.say(
                    format!("Compacted from about {before} to {after} tokens."),
                    format!("已从约 {before} 个 token 压缩到 {after} 个。"),
                ));
            }),
            Event::Plan { path } => self.tell_text(path, |app, path| {
                app.note(&format!("{} {path}", app.look.say("The plan is saved in", "计划已保存到")));
            }),
            Event::Start { .. } | Event::Finish { .. } => {}
        }
    }

    fn replacing(&mut self, old: Result<String, String>) {
        self.tell(|app| app.call.iter_mut().for_each(move |call| call.old = old.clone()));
    }

    fn settled(&mut self, denials: &[Ruling], jobs: Vec<JobView>) {
        let denials = denials.to_vec();
        self.tell(|app| {
            app.status.jobs = jobs;
            denials.into_iter().for_each(|ruling| app.denials.add_ruling(ruling));
        });
    }

    fn narrowed(&mut self, skill: &str, broker: &Broker) {
        let (skill, jail) = (skill.to_owned(), JailStatus::of(broker));
        self.tell(|app| {
            app.allowed_hosts.clear();
            app.status.wary_of.get_or_insert(skill);
            app.status.jail = jail;
        });
    }
}

impl Approver for Relay {
    fn ask(&mut self, question: &ApprovalRequest<'_>, stop: &Stop) -> Answer {
        let (approval, (reply, answer)) = (ApprovalView::of(question), mpsc::channel());
        self.tell(move |app| app.ask_approval(&approval, &reply));
        loop {
            match answer.recv_timeout(TICK) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Timeout) if stop.check().is_ok() => {}
                Err(_) => return Answer::Unanswered("the user did not answer".into()),
            }
        }
    }

    fn is_person(&self) -> bool {
        true
    }
}
