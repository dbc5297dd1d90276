//! Carries the session's events and questions to the app.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};

use autohand_sandbox::proxy::{self, Destination};

use super::app::App;
use super::call::ApprovalView;
use super::inbox::Inbox;
use crate::base::stop::{Stop, TICK};
use crate::broker::Askers;
use crate::broker::host_git::{GitAnswer, GitQuestion};
use crate::protocol::{
    Answer, ApprovalRequest, Approver, Draft, Event, GrantAnswer, GrantQuestion, Observer, PlanAnswer,
    SkillAnswer, SkillQuestion, UserQuestion,
};

pub enum Update {
    Input(crossterm::event::Event),
    Event(Event),
    Change(Box<dyn FnOnce(&mut App) + Send>),
}

#[derive(Clone)]
pub struct Relay {
    updates: SyncSender<Update>,
    pub inbox: Inbox,
}

impl Relay {
    pub fn new(updates: SyncSender<Update>) -> Self {
        Self { updates, inbox: Inbox::default() }
    }

    /// If the app has quit, the update is dropped, which answers a question with no.
    pub fn send(&self, update: Update) {
        let _ = self.updates.send(update);
    }

    pub fn tell(&self, change: impl FnOnce(&mut App) + Send + 'static) {
        self.send(Update::Change(Box::new(change)));
    }

    /// Has the app put a question. `None` if it is dropped, or the task is stopped.
    fn question<T: Send + 'static>(
        &self,
        stop: &Stop,
        put: impl FnOnce(&mut App, Sender<T>) + Send + 'static,
    ) -> Option<T> {
        self.question_while(&|| stop.check().is_ok(), put)
    }

    fn question_while<T: Send + 'static>(
        &self,
        is_awaited: &dyn Fn() -> bool,
        put: impl FnOnce(&mut App, Sender<T>) + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = mpsc::channel();
        self.tell(|app| put(app, reply));
        loop {
            match answer.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) if is_awaited() => {}
                answer => return answer.ok(),
            }
        }
    }

    pub fn askers(&self) -> Askers {
        let (relay, for_git) = (self.clone(), self.clone());
        let hosts = move |destination: &Destination| {
            let (host, (reply, answer)) = (destination.to_string(), mpsc::channel());
            relay.tell(move |app| app.ask_about_host(host, reply));
            answer.recv().unwrap_or(proxy::HostAnswer::No)
        };
        let git = move |question: GitQuestion, is_awaited: &dyn Fn() -> bool| {
            for_git
                .question_while(is_awaited, move |app, reply| app.ask_about_git(&question, &reply))
                .unwrap_or(GitAnswer::No)
        };
        Askers { hosts: Some(Arc::new(hosts)), git: Some(Arc::new(git)) }
    }
}

impl Observer for Relay {
    fn observe(&mut self, event: Event) {
        self.send(Update::Event(event));
    }
}

impl Approver for Relay {
    fn ask(&mut self, question: &ApprovalRequest<'_>, stop: &Stop) -> Answer {
        let approval = ApprovalView::of(question);
        self.question(stop, move |app, reply| app.ask_approval(&approval, &reply))
            .unwrap_or_else(|| Answer::Unanswered("the user did not answer".into()))
    }

    fn ask_about_skill(&mut self, question: SkillQuestion, stop: &Stop) -> SkillAnswer {
        self.question(stop, move |app, reply| app.ask_about_skill(&question, &reply))
            .unwrap_or(SkillAnswer::No)
    }

    fn ask_user(&mut self, question: UserQuestion, stop: &Stop) -> Option<String> {
        self.question(stop, |app, reply| app.ask_for_model(question, reply))
    }

    fn ask_about_plan(&mut self, plan: &str, stop: &Stop) -> PlanAnswer {
        let plan = plan.to_owned();
        self.question(stop, move |app, reply| app.ask_about_plan(&plan, reply))
            .unwrap_or(PlanAnswer::No(String::new()))
    }

    fn ask_about_grant(&mut self, question: GrantQuestion, stop: &Stop) -> GrantAnswer {
        self.question(stop, move |app, reply| app.ask_about_grant(&question, &reply))
            .unwrap_or(GrantAnswer::No)
    }

    fn has_messages(&self) -> bool {
        !self.inbox.texts().is_empty()
    }

    fn take_messages(&mut self) -> Vec<Draft> {
        let drafts = self.inbox.take();
        for text in drafts.iter().map(|draft| draft.text.clone()) {
            self.tell(move |app| app.echo(&text));
        }
        drafts
    }

    fn is_person(&self) -> bool {
        true
    }
}
