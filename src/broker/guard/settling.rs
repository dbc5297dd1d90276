//! Ends what was allowed only while a command ran.

use std::path::Path;

use anyhow::{Context, Result};
use autohand_sandbox::{AbsPath, Change};

use super::pending::PendingNote;
use super::rules::{GuardedKind, QUARANTINED};
use super::scope::Zone;
use super::view::{Contents, View};
use super::{Guard, quarantine};

impl Guard {
    /// Settles the notes of commands that have ended. Temp folders go with the jail.
    pub fn settle(&mut self, is_running: &dyn Fn(u32) -> bool) -> Result<()> {
        // The user's own git may have come to lead to a throwaway.
        let is_exposed = |note: &PendingNote| {
            note.kind != GuardedKind::Steps
                && self.strict_roots().flat_map(|(_, reach)| &reach.unaccepted).any(|it| it.path == note.path)
        };
        let notes = self.pending.due(|note| {
            self.territory.zone(note.path.as_ref()) != Zone::Temp
                && (!note.command.is_some_and(is_running) || is_exposed(note))
        });
        if !notes.is_empty() {
            self.settle_notes(&notes)?;
            notes.iter().for_each(|note| self.pending.forget(note.path.as_ref()));
        }
        Ok(())
    }

    /// Call it when no command is running. What one has removed for good stays away.
    pub fn forget_removed(&mut self) {
        self.removed.clear();
    }

    pub(super) fn settle_notes(&mut self, notes: &[PendingNote]) -> Result<()> {
        let _held = self.hold_still()?;
        let taken = quarantine::take_out_all(notes, &self.territory.changeable, &self.store);
        let mut outcome = taken.map(|notices| self.notices.extend(notices));
        for (note, was) in notes.iter().filter_map(|note| Some((note, note.missing()?))) {
            let path = Path::new(&note.path);
            let put_back = self.put_back(path, note.kind, was);
            outcome = outcome.and(put_back.with_context(|| format!("cannot put {} back", path.display())));
        }
        outcome
    }

    /// While a link or a config was away, what it leads to was not guarded. So this is judged too.
    fn put_back(&mut self, path: &Path, kind: GuardedKind, was: &Contents) -> Result<()> {
        let change = Change::Write { path: AbsPath::new(path)?, is_complete: true };
        let (after, mut cases) = (View::after(&change, Some(was.clone())), Vec::new());
        let is_safe = self.examine(&change, &View::default(), &after, Some(path), &mut cases).is_ok()
            && cases.iter().flat_map(|it| &it.after.unaccepted).all(|it| it.kind == GuardedKind::Steps);
        let beside = path.with_added_extension(&QUARANTINED[1..]);
        quarantine::put_with_folders(if is_safe { path } else { &beside }, was)?;
        self.look_at(cases.into_iter().map(|it| it.root).collect(), false);
        let outcome = match is_safe {
            true => "was put back as it was".into(),
            false => format!(
                "was removed, and what it leads to may have changed. It is kept as {}",
                beside.display()
            ),
        };
        self.notices.push(format!(
            "{} ({}) {outcome} (promise `persistence`)",
            path.display(),
            kind.describe()
        ));
        Ok(())
    }
}
