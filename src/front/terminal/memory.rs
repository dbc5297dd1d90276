//! `/memory`

use anyhow::{Context, Result, bail};

use super::text::exact_name;
use super::worker::Worker;
use crate::protocol::Observer;
use crate::tools::memory::Note;

impl Worker {
    /// A number means the note that was last listed under it, whatever has changed since.
    pub fn memory(&mut self, words: &str) -> Result<()> {
        let mut words = words.splitn(3, char::is_whitespace);
        let (verb, number, fact) =
            (words.next().unwrap_or_default().to_lowercase(), words.next(), words.next());
        let note = || {
            let listed =
                number.and_then(|number| self.notes.get(number.parse::<usize>().ok()?.checked_sub(1)?));
            listed.cloned().context("give a number that /memory has shown")
        };
        match (&*verb, fact) {
            ("" | "list", _) => {}
            ("edit", None) => {
                let line = format!("/memory edit {} {}", number.unwrap_or_default(), note()?.parts().1);
                self.relay.tell(move |app| app.editor.insert(&line));
                return Ok(());
            }
            ("edit", Some(_)) | ("delete", None) => {
                let old = note()?;
                self.session.change_note(&old, fact)?;
                self.relay.tell(move |app| {
                    app.note(&format!(
                        "{} {}",
                        app.appearance.say("It was:", "原内容："),
                        exact_name(&old.line)
                    ))
                });
            }
            _ => bail!("use /memory, /memory edit NUMBER [TEXT] or /memory delete NUMBER"),
        }
        self.list_notes();
        Ok(())
    }

    fn list_notes(&mut self) {
        self.notes.clear();
        for (file, text) in self.session.memory_files() {
            let Ok(text) = text.map_err(|cause| self.relay.notice(&format!("{}: {cause}", file.display())))
            else {
                continue;
            };
            let mut rows = Vec::new();
            for note in Note::all_in(&file, &text) {
                rows.push((
                    (self.notes.len() + 1).to_string(),
                    exact_name(note.line.trim_start_matches("- ")),
                ));
                self.notes.push(note);
            }
            self.relay.tell(move |app| {
                app.note(&file.display().to_string());
                app.show_table(rows);
            });
        }
        match self.notes.is_empty() {
            true => self.say("There are no notes.", "没有记忆条目。"),
            false => self.say(
                "/memory edit NUMBER, or /memory delete NUMBER",
                "/memory edit 编号，或 /memory delete 编号",
            ),
        }
    }
}
