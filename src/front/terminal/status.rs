//! What the app knows of the session, which it cannot ask while the agent works.

use std::path::PathBuf;

use autohand_sandbox::Network;

use crate::broker::Broker;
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
    /// Someone else's skill that has narrowed the session.
    pub wary_of: Option<String>,
}

pub struct JailStatus {
    /// `None` if there is no sandbox.
    pub backend: Option<String>,
    pub network: Network,
    pub summary: String,
}

impl SessionStatus {
    pub fn of(session: &Session) -> Self {
        Self {
            provider: session.endpoint().name.clone(),
            model: session.endpoint().model.clone(),
            mode: session.mode(),
            jail: JailStatus::of(session.broker()),
            context: session.context_use(),
            jobs: session.jobs(),
            cwd: session.workspace().cwd.clone(),
            wary_of: session.wary_of().map(String::from),
        }
    }

    pub fn running_jobs(&self) -> usize {
        self.jobs.iter().filter(|job| job.is_running()).count()
    }
}

impl JailStatus {
    pub fn of(broker: &Broker) -> Self {
        Self {
            backend: broker.backend().map(|backend| backend.to_string()),
            network: broker.setup().network_mode().map_or(Network::On, Network::from),
            summary: broker.summary(),
        }
    }
}
