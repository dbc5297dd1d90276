//! What the user writes while a task runs. The session takes it before the model's next call.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::protocol::Draft;

#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<Vec<Draft>>>);

impl Inbox {
    pub fn add(&self, draft: Draft) {
        self.lock().push(draft);
    }

    pub fn take(&self) -> Vec<Draft> {
        std::mem::take(&mut self.lock())
    }

    pub fn texts(&self) -> Vec<String> {
        self.lock().iter().map(|draft| draft.text.clone()).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Draft>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
