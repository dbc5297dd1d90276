//! Checkpoints: what the writable folders held before and after each task, and the way back.
//!
//! A [`Recorder`] records the tasks of one jail. The workspace's [`History`] lists them, shows what
//! they changed and takes them back, in that process or in any later one.

mod coverage;
pub(super) mod difference;
pub(super) mod folder;
mod history;
mod index;
mod journal;
mod kept;
mod moves;
pub(super) mod objects;
pub(super) mod patch;
mod pauses;
pub(super) mod progress;
mod prune;
mod recorder;
mod report;
mod repository;
mod restore;
mod revert;
pub(super) mod scan;
pub(super) mod scope;
mod sides;
pub(super) mod stored_path;
pub(super) mod tree;
mod undo;
mod unvetted;

pub use self::history::{CheckpointStatus, History, ListedCheckpoint};
pub use self::journal::RecordKind;
pub use self::patch::Style;
pub use self::pauses::Pauses;
pub use self::progress::Waiting;
pub use self::prune::Retention;
pub use self::recorder::Recorder;
pub use self::undo::Target;
