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
mod plants;
pub(crate) mod progress;
mod prune;
mod repository;
mod restore;
mod revert;
pub(crate) mod scan;
pub(crate) mod scope;
mod session;
pub(crate) mod stored_path;
pub(crate) mod tree;
mod undo;

pub use self::history::{Changes, CheckpointStatus, History, ListedCheckpoint};
pub use self::journal::RecordKind;
pub use self::patch::Style;
pub use self::pauses::Pauses;
pub use self::progress::Waiting;
pub use self::prune::Retention;
pub use self::session::Recorder;
pub use self::undo::{Target, Undone};
