//! The guard, for the threads that use it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Guard;

/// The supervisor waits while the guard decides, so nothing may wait for the supervisor with this held.
#[derive(Clone)]
pub struct SharedGuard(Arc<Mutex<Guard>>);

impl SharedGuard {
    pub fn new(guard: Guard) -> Self {
        Self(Arc::new(Mutex::new(guard)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Guard> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
