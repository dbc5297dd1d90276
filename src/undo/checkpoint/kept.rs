//! Why undo keeps a path as it is, and when it does not.

use std::path::PathBuf;

/// Why a path was not taken back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeptBecause {
    ChangedSince,
    /// Somebody else changed it after the task had, and before its end.
    Shared,
    /// No ledger says who changed it.
    Unsure,
    /// The jail could not write it.
    NotTheTasks,
    /// The user has committed or switched branches since, and the path is part of that state.
    RepositoryMovedOn,
    OtherWorktree,
    /// A ref that any worktree may have set.
    SharedRef,
    /// An index that the user has changed since, with the task's paths that are still staged in it.
    StillStaged(Vec<PathBuf>),
    /// The task moved it here from a place that checkpoints do not cover. With that place, if it is known.
    OnlyCopy(Option<PathBuf>),
    /// The task made it, and checkpoints do not cover it.
    NotCovered,
    /// The task removed or changed it, and it has no saved copy.
    Lost,
    /// The same for a build or dependency folder.
    NotRebuilt,
    /// The host would run it, and a jail may have written it. With the saved copy.
    Unvetted(PathBuf),
    /// It is a folder now, and holds something that is not the task's.
    Occupied,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RevertMode {
    Careful,
    /// As `Careful`, and the unsure paths count as the record's.
    Confirmed,
    /// Also over the user's later changes.
    Forced,
    /// The record is a killed undo, with `before` and `after` swapped. Its half-done changes do not count
    /// as the user's.
    Resumed,
}

impl RevertMode {
    pub fn keeps_users_changes(self) -> bool {
        matches!(self, Self::Careful | Self::Confirmed)
    }
}
