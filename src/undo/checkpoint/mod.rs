//! Checkpoints: what the writable folders held before and after each task, and the way back.
//!
//! A [`Recorder`] records the tasks of one session. The workspace's [`History`] lists them, shows what
//! they changed and takes them back, in that process or in any later one.

mod authorship;
mod change_list;
mod coverage;
pub(super) mod difference;
mod edits;
pub(super) mod folder;
mod history;
mod index;
mod journal;
mod kept;
mod lookup;
mod moves;
mod object_id;
pub(super) mod objects;
mod pack;
pub(super) mod parallel;
pub(super) mod patch;
pub(super) mod progress;
mod prune;
mod record;
mod recorder;
mod report;
mod repository;
mod restore;
mod revert;
mod review;
pub(super) mod scan;
pub(super) mod scope;
pub(super) mod selection;
mod sides;
pub(super) mod stored_path;
pub(super) mod tree;
mod undo;
mod unvetted;

pub use self::change_list::{ChangeKind, ChangeList, ChangedFile};
pub use self::history::{CheckpointStatus, History, ListedCheckpoint};
pub use self::patch::Style;
pub use self::progress::Waiting;
pub use self::prune::Retention;
pub use self::record::RecordKind;
pub use self::recorder::Recorder;
pub use self::report::Undone;
pub use self::undo::{Target, Unsure};
