//! Grants of hosts, ports and devices, resource limits, and how denials are explained and logged.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod allowlist;
mod asking;
mod attribution;
mod explained;
mod limits;
mod log;
mod managed;
mod ports;
mod why;

use std::process::Command;

use serde_json::{Value, json};
use support::model::Model;
use support::{Ran, World, in_own_pid_namespace};

fn configure(world: &World, sandbox: Value) {
    world.write(".autohand/config.json", json!({ "sandbox": sandbox }).to_string());
}

fn sandbox(world: &World, arguments: &[&str]) -> Ran {
    Ran::of(world.autohand().arg("sandbox").args(arguments))
}

/// For a command that is bounded, and so may also run without a PID namespace.
fn contained(world: &World, mut command: Command) -> Ran {
    in_own_pid_namespace(world, &command).unwrap_or_else(|| Ran::of(&mut command))
}

/// What the model is told of each of its calls.
fn agent(world: &World, backend: &str, settings: Value, calls: &[(&str, Value)]) -> Vec<String> {
    let model = Model::calling(calls);
    model.configure(world, json!({ "sandbox": settings }));
    let mut task = world.autohand();
    task.args(["--bypass-permissions", "--sandbox-backend", backend, "work"]);
    contained(world, task).succeeded();
    model.heard("tool")
}
