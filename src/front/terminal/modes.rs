//! The permission modes that Shift+Tab cycles through, and the change that is under way.

use std::time::Instant;

use crate::config::Mode;
use crate::session::Session;

pub struct Modes {
    pub cycle: Vec<Mode>,
    /// The mode that was chosen and is not applied yet, and when it was chosen.
    pub wanted: Option<(Mode, Instant)>,
    /// The mode that the worker is applying now.
    pub coming: Option<Mode>,
}

impl Modes {
    pub fn of(session: &Session) -> Self {
        Self { cycle: session.offered_modes(), wanted: None, coming: None }
    }
}
