//! The agent as its users meet it: the real binary and real jails. Only the model is scripted.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod acp;
mod approvals;
mod auto_mode;
mod captures;
mod commands;
mod context;
mod custom_tools;
mod excluded;
mod files;
mod formats;
mod hooks;
mod images;
mod instructions;
mod limits;
mod masks;
mod memory;
mod non_answers;
mod output;
mod patches;
mod permissions;
mod providers;
mod recall;
#[cfg(target_os = "linux")]
mod recipes;
mod reflection;
mod responses;
mod results;
#[cfg(target_os = "linux")]
mod schedules;
mod sessions;
mod settings;
mod stopping;
#[cfg(target_os = "linux")]
mod sturdiness;
mod subagents;
#[path = "../support/mod.rs"]
mod support;
mod verify;
mod web;
