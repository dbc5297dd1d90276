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
    /// `restricted` and `unrestricted` are in the cycle only if the session began in them.
    pub fn of(session: &Session) -> Self {
        let (config, mode) = (&session.settings().config, session.mode());
        let has_auto = config.disable_auto_mode.is_none() && !config.project_disables_auto_mode;
        let mut cycle = vec![Mode::Interactive, Mode::AcceptEdits];
        cycle.extend(has_auto.then_some(Mode::Auto));
        cycle.extend(session.broker().backend().map(|_| Mode::Plan));
        cycle.extend(Some(mode).filter(|mode| !cycle.contains(mode)));
        Self { cycle, wanted: None, coming: None }
    }
}
