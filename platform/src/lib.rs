//! A [`Policy`] goes in, a running [`Jail`] comes out.
//!
//! The program that uses this crate is also what runs inside the jail: it must call
//! [`serve_if_inside`] before it does anything else.

mod backend;
mod change;
mod doors;
mod error;
mod executor;
mod jail;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod meter;
mod policy;
mod posix;
pub mod protocol;
pub mod proxy;
mod remedy;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;

pub use backend::Backend;
pub use change::{Act, Change, Deed};
pub use doors::{Doors, Gateway};
pub use error::{Cause, Error};
pub use executor::{Builtin, serve_if_inside};
pub use jail::{Command, Jail, Process, Stream, Streams};
#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;
pub use meter::{Overrun, has_cgroup};
pub use os::{
    TEMP_FOLDERS, Watch, Witness, as_stored, become_traceable, exceptions, forbidden_powers,
    is_hang_up_ignored, open_unfollowed, unix_address, unlock,
};
pub use policy::{AbsPath, Access, Budget, Network, Policy, Rule, Source, Verdict};
pub use protocol::{Denial, Evidence, Exit, Program, Terminal};
