//! The agent as its users meet it: the real binary and real jails. Only the model is scripted.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod commands;
mod excluded;
mod files;
mod harness;
mod instructions;
mod model;
mod output;
mod permissions;
mod providers;
mod stopping;
#[path = "../support/mod.rs"]
mod support;
