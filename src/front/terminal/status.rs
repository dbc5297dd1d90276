//! What the app knows of the session, which it cannot ask while the agent works.

use std::path::PathBuf;

use crate::broker::JailStatus;
use crate::config::Mode;
use crate::protocol::JobView;
use crate::session::Session;

pub struct SessionStatus {
    pub provider: String,
    pub model: String,
    pub mode: Mode,
    pub jail: JailStatus,
    /// Tokens used, and the room for them.
    pub context: (u64, u64),
    pub jobs: Vec<JobView>,
    pub cwd: PathBuf,
    /// The untrusted skill that has narrowed the session.
    pub untrusted_skill: Option<String>,
}

impl SessionStatus {
    pub fn of(session: &Session) -> Self {
        Self {
            provider: session.endpoint().name.clone(),
            model: session.endpoint().model.clone(),
            mode: session.mode(),
            jail: session.broker().status(),
            context: session.context_use(),
            jobs: session.jobs(),
            cwd: session.workspace().cwd.clone(),
            untrusted_skill: session.untrusted_skill().map(String::from),
        }
    }

    pub fn running_jobs(&self) -> usize {
        self.jobs.iter().filter(|job| job.is_running()).count()
    }
}
