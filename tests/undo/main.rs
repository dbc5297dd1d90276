//! Undo, patch mode and worktrees, with the real binary, real jails and real git. Only the model is scripted.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod coverage;
mod diff;
mod full_disk;
mod later_changes;
mod meanwhile;
mod moved;
mod patch;
mod random;
mod restoring;
mod safety;
mod shared_work;
mod store;
#[path = "../support/mod.rs"]
mod support;
mod tasks;
mod worktree;
