//! The narrow ways out of the jail, its limits, and what it says of a denial.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, reason = "the sandbox's tests use the rest")]
#[path = "../sandbox/judge.rs"]
mod judge;
#[allow(dead_code, reason = "the agent's tests use the rest")]
#[path = "../agent/model.rs"]
mod model;
#[path = "../support/mod.rs"]
mod support;

mod allowlist;
mod asking;
mod explained;
mod limits;
mod log;
mod ports;
mod server;
mod why;

use std::process::Command;

use serde_json::{Value, json};
use support::{Ran, World, assert_has, in_own_pid_namespace};

fn configure(world: &World, sandbox: Value) {
    world.write(".autohand/config.json", json!({ "sandbox": sandbox }).to_string());
}

fn sandbox(world: &World, arguments: &[&str]) -> Ran {
    Ran::of(world.autohand().arg("sandbox").args(arguments))
}

/// For what is bounded by itself, and so may also run where there are no PID namespaces.
fn contained(world: &World, mut command: Command) -> Ran {
    in_own_pid_namespace(world, &command).unwrap_or_else(|| Ran::of(&mut command))
}

/// What the model is told of each of its calls.
fn agent(world: &World, backend: &str, settings: Value, calls: &[(&str, Value)]) -> Vec<String> {
    let steps = calls.iter().map(|(name, arguments)| model::call(name, arguments.clone()));
    let model = model::Model::new(steps.chain([model::say("done")]));
    let config = json!({"provider": "llamacpp", "llamacpp": {"baseUrl": model.address}, "sandbox": settings});
    world.write(".autohand/config.json", config.to_string());
    let mut task = world.autohand();
    task.args(["--bypass-permissions", "--sandbox-backend", backend, "work"]);
    contained(world, task).succeeded();
    model.heard("tool")
}
