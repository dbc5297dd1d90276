//! A [`Policy`] goes in, a running [`Jail`] comes out.
//!
//! The program that uses this crate is also what runs inside the jail: it must call
//! [`serve_if_inside`] before it does anything else.

mod backend;
mod channel;
mod error;
mod executor;
mod guard;
mod jail;
mod launch;
pub mod ledger;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod meter;
mod path;
mod policy;
mod ports;
mod posix;
pub mod protocol;
pub mod proxy;
mod saving;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;
pub mod secrets;
mod single_threaded;
pub mod watch;
pub mod wildcard;

pub use os::{
    TEMP_FOLDERS, as_stored, clear_immutable, exceptions, forbidden_privileges, has_no_symlink,
    open_without_symlinks, own_program, unix_address,
};

pub use crate::backend::Backend;
pub use crate::error::{Cause, Error};
pub use crate::executor::{Builtin, serve_if_inside};
pub use crate::guard::{Change, Decision, GuardFiles, Question, Questions, Renewal, Sites};
pub use crate::jail::{Command, Jail, Process, Stream, Streams};
pub use crate::launch::Launch;
pub use crate::meter::has_cgroup;
pub use crate::path::{AbsPath, below_in_any_case, is_within};
pub use crate::policy::{Access, Guarded, Network, Overrun, Policy, ResourceBudget, Rule, Source, Verdict};
pub use crate::ports::{PortForwards, ProxyPort};
pub use crate::posix::{copy_attributes, is_hang_up_ignored};
pub use crate::protocol::{Attributed, Denial, Exit, Program, Reads, Terminal};
pub use crate::saving::{SaveReason, SaveReply, SaveRequest, SaveRequests};

#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;
