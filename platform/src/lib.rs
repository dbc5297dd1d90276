//! A [`Policy`] goes in, a running jail comes out.

mod backend;
mod error;
mod policy;

pub use backend::Backend;
pub use error::Error;
pub use policy::{AbsPath, Access, Network, Policy, Rule, Source, TEMP_FOLDERS, Verdict};
