//! A [`Policy`] goes in, a running [`Jail`] comes out.
//!
//! The program that uses this crate is also what runs inside the jail: it must call
//! [`serve_if_inside`] before it does anything else.

#[cfg(not(target_os = "linux"))]
compile_error!("autohand's sandbox needs Linux; on Windows, build and run it inside WSL2.");

mod backend;
mod doors;
mod error;
mod executor;
mod jail;
mod linux;
mod meter;
mod policy;
pub mod protocol;
pub mod proxy;
mod remedy;

pub use backend::Backend;
pub use doors::{Doors, Gateway};
pub use error::{Cause, Error};
pub use executor::{Builtin, serve_if_inside};
pub use jail::{Command, Jail, Process, Stream, Streams};
use linux as os;
pub use meter::{Overrun, has_cgroup};
pub use os::{
    Change, Watch, become_traceable, exceptions, forbidden_powers, is_hang_up_ignored, open_unfollowed,
    unix_address,
};
pub use policy::{AbsPath, Access, Budget, Network, Policy, Rule, Source, TEMP_FOLDERS, Verdict};
pub use protocol::{Denial, Evidence, Exit, Program, Terminal};
