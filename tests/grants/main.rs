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

use serde_json::{Value, json};
use support::{Ran, World, assert_has};

fn configure(world: &World, sandbox: Value) {
    world.write(".autohand/config.json", json!({ "sandbox": sandbox }).to_string());
}

fn sandbox(world: &World, arguments: &[&str]) -> Ran {
    Ran::of(world.autohand().arg("sandbox").args(arguments))
}

/// What the model is told of each of its calls.
fn agent(world: &World, backend: &str, settings: Value, calls: &[(&str, Value)]) -> Vec<String> {
    let steps = calls.iter().map(|(name, arguments)| model::call(name, arguments.clone()));
    let model = model::Model::new(steps.chain([model::say("done")]));
    let config = json!({"provider": "llamacpp", "llamacpp": {"baseUrl": model.address}, "sandbox": settings});
    world.write(".autohand/config.json", config.to_string());
    Ran::of(world.autohand().args(["--bypass-permissions", "--sandbox-backend", backend, "work"]))
        .succeeded();
    model.heard("tool")
}
