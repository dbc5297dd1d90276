//! `/diff` and `/rewind`

use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::app::Dialog;
use super::call::diff_paras;
use super::text::{Para, exact_name};
use super::worker::{RETRY_CALL, Worker};
use crate::base::path_names::named;
use crate::protocol::Observer;
use crate::undo::checkpoint::{
    CheckpointStatus, ListedCheckpoint, RecordKind, Style, Target, Unsure, Waiting,
};

const MAX_DIFF_BYTES: u64 = 512 << 10;
const MAX_OFFERED: usize = 30;

impl Worker {
    pub fn checkpoints(&mut self) -> Result<Vec<ListedCheckpoint>> {
        let waiting = Waiting { stop: None, output: &mut self.relay };
        self.session.with_history(|history| {
            if history.last_used().is_some() { history.list(&waiting) } else { Ok(Vec::new()) }
        })
    }

    pub fn latest_checkpoint(&mut self) -> Option<u64> {
        self.checkpoints().ok()?.last().map(|listed| listed.number)
    }

    pub fn diff(&mut self, number: &str) -> Result<()> {
        let number = (!number.is_empty())
            .then(|| number.parse())
            .transpose()
            .ok()
            .context("give a task's number, as /rewind shows it")?;
        ensure!(self.latest_checkpoint().is_some(), "no task is on record here");
        let (host, relay) = (&self.session.settings().options.host, &mut self.relay);
        self.session.with_history(|history| {
            let changes = history.changes(number, &mut Waiting { stop: None, output: relay })?;
            for folder in &changes.folders {
                let mut patch = Vec::new();
                changes.write(host, folder, Style::Readable)?.take(MAX_DIFF_BYTES).read_to_end(&mut patch)?;
                let is_cut = patch.len() as u64 == MAX_DIFF_BYTES;
                let place = (folder != history.workspace()).then(|| folder.display().to_string());
                relay.tell(move |app| {
                    place.iter().for_each(|place| app.note(place));
                    app.transcript.add_all(diff_paras(&String::from_utf8_lossy(&patch), &app.appearance));
                    if is_cut {
                        app.warn(
                            app.appearance.say("For the rest: autohand diff", "查看其余部分：autohand diff"),
                        );
                    }
                });
            }
            if changes.folders.is_empty() {
                relay.tell(|app| app.note(app.appearance.say("No changes to show.", "没有可显示的改动。")));
            }
            changes.notes.iter().for_each(|note| relay.notice(note));
            Ok(())
        })
    }

    pub fn offer_rewind(&mut self) -> Result<()> {
        let task = |listed: ListedCheckpoint| match listed.action {
            RecordKind::Task(title) if listed.status != CheckpointStatus::Undone => {
                Some((listed.number, title))
            }
            _ => None,
        };
        let tasks: Vec<_> =
            self.checkpoints()?.into_iter().rev().filter_map(task).take(MAX_OFFERED).collect();
        ensure!(!tasks.is_empty(), "there is no task to go back to");
        self.relay.tell(|app| {
            let mut menu =
                Dialog::menu(app.appearance.say("Go back to before which task?", "回退到哪个任务之前？"));
            let scope = app.appearance.say(
                "It and all later ones are taken back. Esc cancels.",
                "该任务及其后的任务都将撤销。按 Esc 取消。",
            );
            menu.heading.push(Para::styled("", scope, app.appearance.faint));
            menu.offer(None, app.appearance.say("None", "不回退"), |_| {});
            for (number, title) in tasks {
                menu.offer(None, format!("{number}  {}", exact_name(&title)), move |app| {
                    app.do_next(move |worker| worker.ask_before_rewind(number))
                });
            }
            app.dialogs.push_front(menu);
        });
        Ok(())
    }

    fn ask_before_rewind(&mut self, number: u64) -> Result<()> {
        let waiting = &mut Waiting { stop: None, output: &mut self.relay };
        let unsure =
            self.session.with_history(|history| history.unsure_paths(Target::BackTo(number), waiting))?;
        if unsure.is_empty() {
            return self.rewind(number, Unsure::Undecided);
        }
        let names = Vec::from_iter(unsure.iter().map(|path| named(path, &self.session.workspace().root)));
        self.relay.tell(move |app| {
            let mut menu = Dialog::menu(app.appearance.say(
                "It is not known whether the task or you changed these. Take them back too?",
                "无法确定这些改动出自任务还是你。也要撤销吗？",
            ));
            menu.details
                .extend(names.iter().map(|name| Para::styled("  ", exact_name(name), app.appearance.faint)));
            for (key, label, unsure) in [
                ('n', app.appearance.say("No, keep them", "不，保留"), Unsure::Keep),
                ('y', app.appearance.say("Yes", "是"), Unsure::TakeBack),
            ] {
                menu.offer(key, label, move |app| app.do_next(move |worker| worker.rewind(number, unsure)));
            }
            app.dialogs.push_front(menu);
        });
        Ok(())
    }

    fn rewind(&mut self, number: u64, unsure: Unsure) -> Result<()> {
        let waiting = &mut Waiting { stop: None, output: &mut self.relay };
        let undone =
            self.session.with_history(|history| history.undo(Target::BackTo(number), unsure, waiting))?;
        let report = undone.report();
        self.relay.tell(move |app| {
            app.note(report.trim_end());
            app.note(
                app.appearance
                    .say("To get the files back: autohand undo --redo", "恢复这些文件：autohand undo --redo"),
            );
        });
        ensure!(undone.is_whole(), "some files were not restored, so the conversation is kept");

        let first = self.request_of_checkpoint.split_off(&number).remove(&number);
        let request = first.and_then(|first| self.session.requests().get(first).cloned());
        let request = request.filter(|request| request != RETRY_CALL);
        if first.map(|first| self.session.rewind_to(first)).transpose()? == Some(true) {
            self.relay.tell(|app| {
                app.note(app.appearance.say("The conversation is back there too.", "对话也已回退。"));
                request.into_iter().for_each(|request| app.editor.insert(&request));
            });
        } else {
            self.note_user_action(format!(
                "The user took tasks back, so files may differ from what you saw:\n{}",
                undone.report()
            ));
        }
        Ok(())
    }
}
