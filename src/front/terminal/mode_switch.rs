//! Shift+Tab, and the way out of plan mode.

use std::time::{Duration, Instant};

use super::app::{App, Dialog};
use super::modes::Modes;
use super::text::Para;
use crate::config::Mode;

/// A chosen mode is applied after this delay, so that cycling past a mode starts no jail and no classifier.
const SETTLING_TIME: Duration = Duration::from_millis(600);

const CARRY_OUT: &str = "The plan is approved. Carry it out.";

impl App {
    pub fn cycle_mode(&mut self) {
        let Modes { cycle, wanted, coming, .. } = &self.modes;
        let now = coming.unwrap_or(self.status.mode);
        let shown = wanted.map_or(now, |(mode, _)| mode);
        let next = cycle[cycle.iter().position(|mode| *mode == shown).map_or(0, |at| (at + 1) % cycle.len())];
        match now {
            Mode::Plan if self.busy_since.is_some() => {}
            Mode::Plan => self.ask_about_plan(Some(next)),
            now => self.modes.wanted = (next != now).then(|| (next, Instant::now())),
        }
    }

    /// A request that is waiting runs in the mode that was chosen before it.
    pub fn apply_wanted_mode(&mut self) {
        let is_due =
            |(_, since): &mut (Mode, Instant)| since.elapsed() > SETTLING_TIME || !self.queue.is_empty();
        if let Some((mode, _)) = self.modes.wanted.take_if(is_due) {
            self.modes.coming = Some(mode);
            self.switch_to(mode, None);
        }
    }

    fn switch_to(&mut self, mode: Mode, task: Option<&'static str>) {
        self.do_next(move |worker| {
            worker.session.set_mode(mode, &mut worker.relay)?;
            worker.relay.tell(move |app| {
                app.status.mode = mode;
                task.into_iter().for_each(|task| app.echo(task));
            });
            task.map_or(Ok(()), |task| worker.task(task))
        });
    }

    /// `next` is the mode that Shift+Tab leads to, if that key opened the question.
    pub fn ask_about_plan(&mut self, next: Option<Mode>) {
        let (appearance, idle) = (self.appearance, next.unwrap_or(Mode::Interactive));
        let mut dialog;
        if self.modes.has_plan {
            dialog = Dialog::question(appearance.say("Approve this plan?", "批准此计划？"), &appearance);
            dialog.offer(
                'y',
                appearance.say("Yes, and allow all inside the jail", "批准，并允许沙箱内的一切操作"),
                |app| app.switch_to(Mode::AcceptEdits, Some(CARRY_OUT)),
            );
            dialog.offer(
                'a',
                appearance.say("Yes, and ask about each step", "批准，每一步都询问"),
                |app| app.switch_to(Mode::Interactive, Some(CARRY_OUT)),
            );
            dialog.offer(
                'l',
                appearance.say("Yes, but do not start yet", "批准，但暂不开始"),
                move |app| app.switch_to(idle, None),
            );
        } else {
            dialog = Dialog::question(appearance.say("Leave plan mode?", "退出计划模式？"), &appearance);
            dialog.heading.push(Para::styled(
                "  ",
                appearance.say("There is no plan yet.", "目前还没有计划。"),
                appearance.faint,
            ));
            dialog.offer('y', appearance.say("Yes", "是"), move |app| app.switch_to(idle, None));
        }
        dialog.offer('n', appearance.say("No, keep planning", "否，继续规划"), |_| {});
        dialog.default_to_last();
        dialog.is_requested = next.is_some();
        self.dialogs.push_back(dialog);
    }
}
