//! What the supervisor has refused lately, for the host to explain.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use crate::protocol::Denial;

/// The latest are kept, as they are closest to whatever failed.
const MAX_KEPT: usize = 64;

#[derive(Default)]
pub struct Denials(Mutex<VecDeque<Denial>>);

impl Denials {
    pub fn add(&self, denial: Denial) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.retain(|earlier| *earlier != denial);
        if kept.len() == MAX_KEPT {
            kept.pop_front();
        }
        kept.push_back(denial);
    }

    pub fn take(&self) -> Vec<Denial> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).drain(..).collect()
    }
}
