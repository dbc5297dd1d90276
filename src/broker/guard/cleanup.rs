//! Takes back what was tolerated only while a command ran.

use std::path::Path;

use anyhow::{Context, Result};
use autohand_sandbox::{AbsPath, Change};

use super::area::Zone;
use super::pending::PendingNote;
use super::rules::{GuardedKind, QUARANTINED};
use super::view::{Contents, View};
use super::{Guard, Rewrite, quarantine, replace};

impl Guard {
    /// Applies the pending notes of commands that have ended. Notes about temp folders are left, since those
    /// are deleted with the jail.
    pub fn settle(&mut self, is_running: &dyn Fn(u32) -> bool) -> Result<()> {
        // The user may have made one of their repositories enter a throwaway, which then cannot wait for its
        // command's end.
        let is_exposed = |note: &PendingNote| {
            note.kind != GuardedKind::Steps
                && self
                    .strict_roots()
                    .flat_map(|(_, exposure)| &exposure.unaccepted)
                    .any(|it| it.path == note.path)
        };
        let notes = self.pending.matching(|note| {
            self.area.zone(note.path.as_ref()) != Zone::Temp
                && (!note.command.is_some_and(is_running) || is_exposed(note))
        });
        if !notes.is_empty() {
            self.apply_notes(&notes)?;
            notes.iter().for_each(|note| self.pending.forget(note.path.as_ref()));
        }
        Ok(())
    }

    /// Call it when no command is running. A file that was removed, and not then refused, stays removed.
    pub fn forget_removed(&mut self) {
        self.removed.clear();
    }

    pub(super) fn apply_notes(&mut self, notes: &[PendingNote]) -> Result<()> {
        let _held = self.lock_exclusive()?;
        let taken = quarantine::take_out_all(notes, &self.area.changeable, &self.store);
        let mut outcome = taken.map(|notices| self.notices.extend(notices));
        for (note, was) in notes.iter().filter_map(|note| Some((note, note.missing()?))) {
            let path = Path::new(&note.path);
            let put_back = self.put_back(path, note.kind, was);
            outcome = outcome.and(put_back.with_context(|| format!("cannot put {} back", path.display())));
        }
        self.rewritten.extend(notes.iter().filter_map(|note| Rewrite::taken_back_at(note.path.as_ref())));
        outcome
    }

    /// While a symlink or a config was missing, the files that it names were not guarded. So putting it back
    /// is checked like any change.
    fn put_back(&mut self, path: &Path, kind: GuardedKind, was: &Contents) -> Result<()> {
        let change = Change::Write { path: AbsPath::new(path)?, is_complete: true };
        let (after, mut affected) = (View::after(&change, Some(was.clone())), Vec::new());
        let is_safe = self.examine(&change, &View::default(), &after, Some(path), &mut affected).is_ok()
            && affected.iter().flat_map(|it| &it.after.unaccepted).all(|it| it.kind == GuardedKind::Steps);
        let beside = path.with_added_extension(&QUARANTINED[1..]);
        replace::put_with_folders(if is_safe { path } else { &beside }, was)?;
        self.rescan(affected.into_iter().map(|it| it.root).collect(), false);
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
