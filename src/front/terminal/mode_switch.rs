//! Shift+Tab.

use std::time::{Duration, Instant};

use super::app::App;
use super::modes::Modes;
use crate::config::Mode;

/// A chosen mode is applied after this delay, so that cycling past a mode starts no jail and no classifier.
const SETTLING_TIME: Duration = Duration::from_millis(600);

impl App {
    pub fn cycle_mode(&mut self) {
        let Modes { cycle, wanted, coming } = &self.modes;
        let now = coming.unwrap_or(self.status.mode);
        let shown = wanted.map_or(now, |(mode, _)| mode);
        let next = cycle[cycle.iter().position(|mode| *mode == shown).map_or(0, |at| (at + 1) % cycle.len())];
        self.modes.wanted = (next != now).then(|| (next, Instant::now()));
    }

    /// A request that is waiting runs in the mode that was chosen before it.
    pub fn apply_wanted_mode(&mut self) {
        let is_due =
            |(_, since): &mut (Mode, Instant)| since.elapsed() > SETTLING_TIME || !self.queue.is_empty();
        if let Some((mode, _)) = self.modes.wanted.take_if(is_due) {
            self.modes.coming = Some(mode);
            self.do_next(move |worker| worker.session.set_mode(mode, &mut worker.relay));
        }
    }
}
