//! The inside of the `autohand` binary. It is a library only so that tests and fuzz targets can reach it.

#![forbid(unsafe_code)]

pub mod agent;
pub mod broker;
pub mod builtins;
pub mod checkpoint;
pub mod cli;
pub mod config;
mod git_index;
pub mod hooks;
pub mod host;
pub mod mcp;
pub mod memory;
pub mod permissions;
pub mod profiles;
pub mod provider;
pub mod scrub;
pub mod session;
pub mod shell;
pub mod skills;
pub mod stage;
mod stdin;
pub mod stop;
pub mod tools;
pub mod trust;
pub mod ui;
mod wildcard;
