//! Skills and MCP servers, through the real binary and real jails.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod discovery;
mod installing;
mod loading;
mod mcp;
mod plugins;
mod scripts;

use serde_json::Value;
use support::model::Model;
use support::{Ran, World};

fn skill(world: &World, arguments: &[&str]) -> Ran {
    Ran::of(world.autohand().arg("skill").args(arguments))
}

/// `folder` starts at the home folder. `front` is more front matter.
fn write_skill(world: &World, folder: &str, front: &str, body: &str) {
    let name = folder.rsplit('/').next().unwrap();
    world.write(
        &format!("{folder}/SKILL.md"),
        format!("---\nname: {name}\ndescription: About {name}.\n{front}\n---\n{body}\n"),
    );
}

struct Run {
    ran: Ran,
    model: Model,
}

impl Run {
    fn told(&self) -> Vec<String> {
        self.model.heard("tool")
    }
}

/// Runs the agent with these sections in its config, against a model that makes these calls.
fn agent(world: &World, config: Value, arguments: &[&str], calls: &[(&str, Value)]) -> Run {
    let model = Model::calling(calls);
    model.configure(world, config);
    Run { ran: Ran::of(world.autohand().args(arguments)).succeeded(), model }
}
