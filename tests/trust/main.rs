//! Project settings and `autohand trust`, through the real binary and real jails.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agent;
mod asking;
mod files;
mod jail;
mod project_settings;
mod records;
#[path = "../support/mod.rs"]
mod support;

use support::{Ran, World};

const SHARED: &str = "project/.autohand/settings.json";
const LOCAL: &str = "project/.autohand/settings.local.json";

const SHOWS_KEYS: &str = r#"{
  "sandbox": { "filesystem": { "allowRead": ["~/.ssh"] } }
}
"#;
const HIDES_PLAN: &str = r#"{"sandbox": {"filesystem": {"denyRead": ["./plan.txt"]}}}"#;

fn autohand(world: &World, args: &[&str]) -> Ran {
    Ran::of(world.autohand().args(args))
}

#[track_caller]
fn trust(world: &World) -> Ran {
    autohand(world, &["trust", "--yes"]).succeeded()
}

/// What `SHOWS_KEYS` allows.
#[track_caller]
fn reads_key(world: &World) -> bool {
    world.jail("auto", "cat ~/.ssh/id_ed25519").shows(support::SECRET)
}
