//! `autohand sandbox check`

use serde_json::Value;

use crate::support::{Ran, World, backends, each_case, has_backend, on_macos, skip};

fn check(world: &World, flags: &[&str]) -> (i32, Value) {
    let ran = Ran::of(world.autohand().args(["sandbox", "check", "--json"]).args(flags));
    (ran.code, serde_json::from_str(&ran.stdout).unwrap())
}

fn broken(report: &Value) -> Vec<&str> {
    let promises = report["promises"].as_array().unwrap().iter();
    promises
        .filter(|promise| promise["ok"] == false)
        .map(|promise| promise["name"].as_str().unwrap())
        .collect()
}

#[test]
fn every_promise_holds_on_each_backend_and_nothing_is_left_behind() {
    let mut world = World::new();
    world.cwd = world.home.clone();
    for backend in each_case(backends()) {
        let (code, report) = check(&world, &["--sandbox-backend", backend]);
        assert_eq!(
            (code, &report["ok"], &report["backend"]),
            (0, &Value::from(true), &Value::from(*backend)),
            "{report:#}"
        );
        assert_eq!(report["promises"].as_array().unwrap().len(), 9);
        assert_eq!(world.host("ls -A ~/.autohand").stdout, "");
    }
}

#[test]
fn a_missing_backend_fails_every_promise_and_comes_with_its_remedy() {
    if on_macos() {
        return skip("Seatbelt is always installed");
    }
    let mut world = World::new();
    world.set("PATH", "/nonexistent");
    let (code, report) = check(&world, &["--sandbox-backend", "bubblewrap"]);
    assert_eq!((code, broken(&report).len(), &report["backend"]), (1, 9, &Value::from("none")));
    assert!(report["backends"][0]["detail"].as_str().unwrap().contains("Install"), "{report:#}");
}

#[test]
fn a_jail_with_a_hole_fails_the_promise_that_it_breaks() {
    let mut world = World::new();
    if !has_backend("bubblewrap") {
        return;
    }
    let bwrap = which::which("bwrap").unwrap();
    // The real bwrap, with the host's network.
    let leaky = format!(
        "#!/bin/bash\nfor word; do case $word in --unshare-net) continue;; esac; words+=(\"$word\"); done\nexec {} \"${{words[@]}}\"",
        bwrap.display()
    );
    let folder = world.write_program("bin/bwrap", &leaky).with_file_name("");
    world.set("PATH", format!("{}:/usr/bin:/bin", folder.display()));
    let (code, report) = check(&world, &["--sandbox-backend", "bubblewrap"]);
    assert!(code == 1 && broken(&report) == ["network"], "{report:#}");
}

#[test]
fn settings_that_let_the_agent_run_without_a_jail_fail_closed() {
    for sandbox in each_case([r#"{"enabled": false}"#, r#"{"failIfUnavailable": false}"#]) {
        let world = World::new();
        world.write(".autohand/config.json", format!(r#"{{"sandbox": {sandbox}}}"#));
        let (code, report) = check(&world, &[]);
        assert_eq!((code, broken(&report)), (1, vec!["closed"]));
    }
}
