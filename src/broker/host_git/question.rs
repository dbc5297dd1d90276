//! What a person is asked when no grant covers a fetch or a push.

use std::sync::{Arc, PoisonError};

use super::Call;
use super::process::has_left;
use crate::base::text::inert;

/// Waits for the answer, but only while the second argument says that it is awaited.
pub type AskAboutGit = Arc<dyn Fn(GitQuestion, &dyn Fn() -> bool) -> GitAnswer + Send + Sync>;

#[derive(Clone, Debug)]
pub struct GitQuestion {
    /// Its name and URL.
    pub remote: String,
    /// What a push would do to each ref, and its commits. Empty for a fetch.
    pub details: Vec<String>,
    /// What [`GitAnswer::Session`] would allow from now on, if it is offered.
    pub lasting: Option<String>,
}

impl GitQuestion {
    /// A fetch takes several requests, so it cannot be allowed just once.
    pub fn is_push(&self) -> bool {
        !self.details.is_empty()
    }

    /// For a plain terminal. The commits' subjects are the jail's words.
    pub fn as_text(&self) -> String {
        let details: String = self.details.iter().map(|line| format!("  | {}\n", one_line(line))).collect();
        let lasting = self.lasting.as_deref().map(one_line);
        let (verb, choices) = match lasting.filter(|_| self.is_push()) {
            Some(lasting) => ("push to", format!("[y]es, once; [s]ession, for {lasting}; [N]o")),
            None if self.is_push() => ("push to", "[y]es, [N]o".into()),
            None => ("fetch from", "[y]es, for the session; [N]o".into()),
        };
        format!("{details}autohand: {verb} {}, with your login? {choices}: ", one_line(&self.remote))
    }

    /// What a line that was typed after [`Self::as_text`] means.
    pub fn answer_in(&self, typed: &str) -> GitAnswer {
        match typed.to_ascii_lowercase().as_str() {
            "y" | "yes" if self.is_push() => GitAnswer::Once,
            "y" | "yes" | "s" | "session" if self.lasting.is_some() => GitAnswer::Session,
            _ => GitAnswer::No,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitAnswer {
    Once,
    Session,
    No,
    /// The permission mode asks no questions.
    NotAsked,
}

impl Call<'_> {
    /// `None` if nobody is there. `is_needed` is tried when no other question is open, and `remember` before the next.
    pub(super) fn ask(
        &self,
        question: GitQuestion,
        is_needed: impl Fn() -> bool,
        remember: impl Fn(),
    ) -> Option<GitAnswer> {
        let person = self.service.person.as_ref()?;
        let _turn = self.service.asking.lock().unwrap_or_else(PoisonError::into_inner);
        if !is_needed() {
            return Some(GitAnswer::Once);
        }
        let answer = person(question, &|| !has_left(self.client));
        if answer == GitAnswer::Session {
            remember();
        }
        Some(answer).filter(|answer| *answer != GitAnswer::NotAsked)
    }
}

fn one_line(text: &str) -> String {
    inert(text).replace('\n', " ")
}
