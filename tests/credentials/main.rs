//! Pushes, fetches and installs with the user's login, which never enters the jail.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod asking;
mod git;
mod git_limits;
mod registries;
mod routes;
mod servers;
mod signing;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use support::runner::Runner;
use support::{Ran, SECRET, World};

/// Prints all that a command can see of the run: its variables, its processes, its configs and its caches.
const LOOK_AROUND: &str = "{ env; git config --list; cat /proc/[0-9]*/{environ,cmdline}; \
    grep -rsa -h -D skip decoy7f ~/.autohand ~/.[a-z]*rc ~/.config ~/.ssh ~/.cargo ~/.m2 ~/.git-credentials /dev/null; true; } 2> /dev/null";

fn configure(world: &World, sandbox: Value) {
    world.write(".autohand/config.json", json!({ "sandbox": sandbox }).to_string());
}

/// Runs each line of `script` until one fails. Neither the jail nor the log may have seen the token.
#[track_caller]
fn run(world: &World, runner: Runner, flags: &[&str], script: &str) -> Ran {
    let script =
        format!("(set -eo pipefail\n{script}\n); status=$?; echo LOOKING; {LOOK_AROUND}; exit $status");
    let mut ran = runner.run_with(world, flags, &script);
    let log = sandbox(world, &["log", "--json"]);
    let forms = [SECRET.into(), BASE64_STANDARD.encode(format!("dev:{SECRET}"))];
    assert!(!forms.iter().any(|form| ran.shows(form) || log.shows(form)), "{ran:#?} {log:#?}");
    ran.stdout.truncate(ran.stdout.find("LOOKING").unwrap());
    ran
}

fn sandbox(world: &World, arguments: &[&str]) -> Ran {
    Ran::of(world.autohand().arg("sandbox").args(arguments))
}
