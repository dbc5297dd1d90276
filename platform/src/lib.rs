//! A [`Policy`] goes in, a running [`Jail`] comes out.
//!
//! The program that uses this crate is also what runs inside the jail: it must call
//! [`serve_if_inside`] before it does anything else.

mod backend;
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
mod ports;
mod posix;
pub mod protocol;
pub mod proxy;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;
pub mod watch;

pub use os::{
    TEMP_FOLDERS, as_stored, exceptions, forbidden_powers, is_hang_up_ignored, open_unfollowed, unix_address,
    unlock,
};

pub use crate::backend::Backend;
pub use crate::error::{Cause, Error};
pub use crate::executor::{Builtin, serve_if_inside};
pub use crate::guard::{Change, Decision, GuardFiles, Guarded, Question, Questions, Sites};
pub use crate::jail::{Command, Jail, Process, Stream, Streams};
pub use crate::meter::{Overrun, has_cgroup};
pub use crate::policy::{AbsPath, Access, Network, Policy, ResourceBudget, Rule, Source, Verdict};
pub use crate::ports::{Gateway, PortForwards};
pub use crate::posix::copy_attributes;
pub use crate::protocol::{Attributed, Authorship, Denial, Exit, Program, Terminal};

#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;
