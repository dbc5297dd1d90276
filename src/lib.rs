//! The inside of the `autohand` binary. It is a library only so that tests and fuzz targets can reach it.

#![forbid(unsafe_code)]

pub mod agent;
pub mod base;
pub mod broker;
pub mod config;
pub mod front;
pub mod protocol;
pub mod provider;
pub mod session;
pub mod toolbox;
pub mod tools;
pub mod undo;
