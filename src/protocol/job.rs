//! A background job, as a front end sees it.

use std::sync::Arc;
use std::time::Duration;

use crate::broker::Process;

/// A job, for watching from another thread.
#[derive(Clone)]
pub struct JobView {
    pub id: u32,
    pub line: String,
    pub process: Arc<Process>,
}

impl JobView {
    pub fn is_running(&self) -> bool {
        matches!(self.process.wait(Duration::ZERO), Ok(None))
    }
}
