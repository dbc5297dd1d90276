//! What the supervisor has refused lately, for the host to explain.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use crate::protocol::{Attributed, Denial};

/// The latest are kept, as they are closest to whatever failed.
const MAX_FOR_A_COMMAND: usize = 64;
const MAX_KEPT: usize = 1024;

#[derive(Default)]
pub struct Denials(Mutex<VecDeque<Attributed<Denial>>>);

impl Denials {
    pub fn add(&self, what: Denial, command: Option<u32>) {
        let denial = Attributed { command, what };
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.retain(|earlier| *earlier != denial);
        // A busy background job must not push out another command's denials.
        if kept.iter().filter(|earlier| earlier.command == command).count() == MAX_FOR_A_COMMAND {
            let oldest = kept.iter().position(|earlier| earlier.command == command);
            oldest.and_then(|oldest| kept.remove(oldest));
        } else if kept.len() == MAX_KEPT {
            kept.pop_front();
        }
        kept.push_back(denial);
    }

    pub fn take(&self) -> Vec<Attributed<Denial>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).drain(..).collect()
    }
}
