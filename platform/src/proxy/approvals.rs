//! Asks the user about destinations that are not listed.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

use super::destination::Destination;

pub type Ask = Arc<dyn Asker>;

pub trait Asker: Send + Sync {
    /// Puts the question. It may block, and is never called twice at a time. Once `is_awaited` says
    /// that every client has left, it may take the question back and return `None`.
    fn ask(&self, destination: &Destination, is_awaited: &dyn Fn() -> bool) -> Option<HostAnswer>;
}

/// A plain function cannot return `None`, so its `No` counts as none if every client has left.
impl<F: Fn(&Destination) -> HostAnswer + Send + Sync> Asker for F {
    fn ask(&self, destination: &Destination, is_awaited: &dyn Fn() -> bool) -> Option<HostAnswer> {
        Some(self(destination)).filter(|answer| *answer != HostAnswer::No || is_awaited())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostAnswer {
    /// Allows the requests that are waiting for this answer.
    Once,
    /// Allows this host and port for as long as the proxy runs.
    Always,
    /// Refuses the requests that are waiting for this answer.
    No,
}

type PendingAnswer = watch::Sender<Option<HostAnswer>>;

pub(super) struct HostApprovals {
    ask: Ask,
    /// The open questions, and those that were answered with `Always`.
    questions: Mutex<HashMap<Destination, PendingAnswer>>,
    turn: Mutex<()>,
}

impl HostApprovals {
    pub fn new(ask: Ask) -> Arc<Self> {
        Arc::new(Self { ask, questions: Mutex::default(), turn: Mutex::default() })
    }

    pub async fn is_approved(self: &Arc<Self>, destination: &Destination) -> bool {
        let mut questions = self.questions.lock().await;
        let question = questions.entry(destination.clone()).or_insert_with(|| {
            let question = PendingAnswer::new(None);
            // A task of its own, so that the answer counts even if this client stops waiting.
            tokio::spawn(self.clone().settle(destination.clone(), question.clone()));
            question
        });
        let mut answers = question.subscribe();
        drop(questions);
        matches!(
            answers.wait_for(Option::is_some).await.as_deref(),
            Ok(Some(HostAnswer::Once | HostAnswer::Always))
        )
    }

    async fn settle(self: Arc<Self>, destination: Destination, question: PendingAnswer) {
        loop {
            let answer = self.ask_in_turn(&destination, &question).await;
            let mut questions = self.questions.lock().await;
            // A client has tried again while the question was being taken back.
            if answer.is_none() && !question.is_closed() {
                continue;
            }
            if answer != Some(HostAnswer::Always) {
                questions.remove(&destination);
            }
            question.send_replace(answer);
            return;
        }
    }

    async fn ask_in_turn(&self, destination: &Destination, question: &PendingAnswer) -> Option<HostAnswer> {
        tokio::select! {
            biased;
            // Nobody is left to hear the answer, so the user is spared the question.
            () = question.closed() => None,
            _turn = self.turn.lock() => {
                let (asker, destination, question) = (self.ask.clone(), destination.clone(), question.clone());
                let asking = spawn_blocking(move || asker.ask(&destination, &|| !question.is_closed()));
                asking.await.unwrap_or(Some(HostAnswer::No))
            }
        }
    }
}
