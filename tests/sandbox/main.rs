//! The sandbox from outside: `autohand sandbox ...`, with real jails on every backend.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod check;
mod closed;
mod dotenv;
mod editor_settings;
mod environment;
mod git;
mod git_changes;
mod hard_links;
mod indirect_plants;
mod ledger;
mod masks_in_git;
mod network;
mod ordinary;
mod persistence;
mod processes;
mod races;
mod roots;
mod saves;
mod seatbelt;
mod secret_files;
mod secrets;
mod signals;
mod terminal;
mod throwaway;
mod wrapper;
mod writes;
