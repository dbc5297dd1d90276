//! Taking a task back: checkpoints, and the copy or worktree that a task can work in.

pub mod checkpoint;
pub mod work_area;
