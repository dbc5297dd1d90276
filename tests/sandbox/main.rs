//! The sandbox from outside: `autohand sandbox ...`, with real jails on every backend.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod judge;
mod writes;
