//! Checkpoints: what the writable folders held before and after each task, and the way back.
//!
//! A [`Recorder`] records the tasks of one jail. The workspace's [`History`] lists them, shows what
//! they changed and takes them back, in that process or in any later one.

mod coverage;
pub(crate) mod folder;
mod history;
mod index;
mod journal;
pub(crate) mod objects;
pub(crate) mod patch;
mod pauses;
pub(crate) mod progress;
mod prune;
mod recorder;
mod repository;
mod restore;
mod revert;
pub(crate) mod scan;
pub(crate) mod scope;
pub(crate) mod stored_path;
pub(crate) mod tree;
mod undo;
mod unvetted;

pub use self::history::{Changes, CheckpointStatus, History, ListedCheckpoint};
pub use self::journal::RecordKind;
pub use self::patch::Style;
pub use self::pauses::Pauses;
pub use self::progress::Waiting;
pub use self::prune::Retention;
pub use self::recorder::Recorder;
pub use self::undo::{Target, Undone};
