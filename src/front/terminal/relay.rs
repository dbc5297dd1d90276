//! Carries the session's events and questions to the app.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};

use autohand_sandbox::proxy::{self, Ask, Destination};

use super::app::App;
use super::call::ApprovalView;
use crate::base::stop::{Stop, TICK};
use crate::protocol::{Answer, ApprovalRequest, Approver, Event, Observer, SkillAnswer, SkillQuestion};

pub enum Update {
    Input(crossterm::event::Event),
    Event(Event),
    Change(Box<dyn FnOnce(&mut App) + Send>),
}

#[derive(Clone)]
pub struct Relay(pub SyncSender<Update>);

impl Relay {
    /// If the app has quit, the update is dropped, which answers a question with no.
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
}

impl Observer for Relay {
    fn observe(&mut self, event: Event) {
        self.send(Update::Event(event));
    }
}

impl Approver for Relay {
    fn ask(&mut self, question: &ApprovalRequest<'_>, stop: &Stop) -> Answer {
        let (approval, (reply, answer)) = (ApprovalView::of(question), mpsc::channel());
        self.tell(move |app| app.ask_approval(&approval, &reply));
        awaited(&answer, stop).unwrap_or_else(|| Answer::Unanswered("the user did not answer".into()))
    }

    fn ask_about_skill(&mut self, question: SkillQuestion, stop: &Stop) -> SkillAnswer {
        let (reply, answer) = mpsc::channel();
        self.tell(move |app| app.ask_about_skill(&question, &reply));
        awaited(&answer, stop).unwrap_or(SkillAnswer::No)
    }

    fn is_person(&self) -> bool {
        true
    }
}

fn awaited<T>(answer: &Receiver<T>, stop: &Stop) -> Option<T> {
    loop {
        match answer.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) if stop.check().is_ok() => {}
            answer => return answer.ok(),
        }
    }
}
