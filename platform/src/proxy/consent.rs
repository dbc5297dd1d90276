//! Asks the user about destinations that are not listed.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;

use super::destination::Destination;

/// Puts the question. It may block, and is never called twice at a time.
pub type Ask = Arc<dyn Fn(&Destination) -> Answer + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Allows the requests that are waiting for this answer.
    Once,
    /// Allows this host and port for as long as the proxy runs.
    Always,
    /// Refuses the requests that are waiting for this answer.
    No,
}

type Question = watch::Sender<Option<Answer>>;

pub(super) struct Consent {
    ask: Ask,
    /// Those that are open, and those that were answered with `Always`.
    questions: Mutex<HashMap<Destination, Question>>,
    turn: Mutex<()>,
}

impl Consent {
    pub fn new(ask: Ask) -> Arc<Self> {
        Arc::new(Self { ask, questions: Mutex::default(), turn: Mutex::default() })
    }

    pub async fn is_given(self: &Arc<Self>, destination: &Destination) -> bool {
        let mut questions = self.questions.lock().await;
        let question = questions.entry(destination.clone()).or_insert_with(|| {
            let question = Question::new(None);
            // A task of its own, so that the answer counts even if this client stops waiting.
            tokio::spawn(self.clone().settle(destination.clone(), question.clone()));
            question
        });
        let mut answers = question.subscribe();
        drop(questions);
        matches!(answers.wait_for(Option::is_some).await.as_deref(), Ok(Some(Answer::Once | Answer::Always)))
    }

    async fn settle(self: Arc<Self>, destination: Destination, question: Question) {
        let answer = tokio::select! {
            biased;
            // Nobody is left to hear the answer, so the user is spared the question.
            () = question.closed() => Answer::No,
            _turn = self.turn.lock() => {
                let (ask, destination) = (self.ask.clone(), destination.clone());
                spawn_blocking(move || ask(&destination)).await.unwrap_or(Answer::No)
            }
        };
        if answer != Answer::Always {
            self.questions.lock().await.remove(&destination);
        }
        question.send_replace(Some(answer));
    }
}
