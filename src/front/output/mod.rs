//! Turns events into output.

mod json;
mod patch;
mod plain;
mod stream;

use std::io;

pub use self::json::{JsonLines, json_line};
pub use self::patch::print_patch;
pub use self::plain::Plain;
pub use self::stream::{OutputStream, ignore_closed_pipe};
use crate::protocol::Observer;

pub trait Output: Observer {
    /// Why the answer could not be delivered, if so.
    fn failure(&self) -> Option<&io::Error>;
}
