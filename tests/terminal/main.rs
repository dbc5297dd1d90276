//! The interactive terminal, through a real pseudo-terminal and real jails. Only the model is scripted.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod approvals;
mod commands;
mod grants;
mod learning;
mod screen;
mod single_task;
#[path = "../support/mod.rs"]
mod support;
mod typing;
mod user;
