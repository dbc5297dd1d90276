//! Changes in folders, as they happen. Only Linux has them: elsewhere [`Watch::new`] fails.

mod event;
#[cfg(target_os = "linux")]
mod inotify;
#[cfg(not(target_os = "linux"))]
mod unsupported;

pub use self::event::{Interest, WatchEvent};
#[cfg(target_os = "linux")]
pub use self::inotify::Watch;
#[cfg(not(target_os = "linux"))]
pub use self::unsupported::Watch;
