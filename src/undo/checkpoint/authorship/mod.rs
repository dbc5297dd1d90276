//! Tells a task's changes from the user's, by the ledgers of its jails.
//!
//! The result is a pair of snapshots that differ only where the task changed something. The first has what the
//! task found at each such path, which is the user's latest version, and the second what is there at the end.

mod attribution;
mod footprint;
mod saver;
mod task_log;

pub use self::attribution::attribute;
pub use self::saver::Saver;
pub use self::task_log::TaskLog;
