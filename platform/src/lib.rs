//! A [`Policy`] goes in, a running [`Jail`] comes out.
//!
//! The program that uses this crate is also what runs inside the jail: it must call
//! [`serve_if_inside`] before it does anything else.

mod backend;
mod doors;
mod error;
mod executor;
mod guard;
mod jail;
pub mod ledger;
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
pub mod watch;

pub use backend::Backend;
pub use doors::{Doors, Gateway};
pub use error::{Cause, Error};
pub use executor::{Builtin, serve_if_inside};
pub use guard::{Change, Decision, GuardFiles, Guarded, Question, Questions, Sites};
pub use jail::{Command, Jail, Process, Stream, Streams};
#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;
pub use meter::{Overrun, has_cgroup};
pub use os::{
    TEMP_FOLDERS, as_stored, exceptions, forbidden_powers, is_hang_up_ignored, open_unfollowed, unix_address,
    unlock,
};
pub use policy::{AbsPath, Access, Budget, Network, Policy, Rule, Source, Verdict};
pub use posix::copy_attributes;
pub use protocol::{Authorship, Denial, Exit, Program, Terminal};
