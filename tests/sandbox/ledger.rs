//! Each jail's record of what it changed.

use serde_json::Value;

use crate::support::runner::supervised;
use crate::support::{Ran, World, assert_has};

/// For each jail, its changes as `DEED PATH`.
fn changes(world: &World) -> Vec<Vec<String>> {
    let listed = Ran::of(world.autohand().args(["sandbox", "log", "--changes", "--json"])).succeeded().stdout;
    let line = |change: &Value| {
        let text = |field: &str| {
            change[field].as_str().unwrap().replace(&format!("{}/", world.project.display()), "")
        };
        format!("{} {}", text("deed"), text("path"))
    };
    let of_jail = |jail: &str| {
        serde_json::from_str::<Value>(jail).unwrap()["changes"].as_array().unwrap().iter().map(line).collect()
    };
    listed.lines().map(of_jail).collect()
}

#[test]
fn several_jails_each_know_their_own_changes_and_none_has_the_users() {
    supervised(|world, runner| {
        let first =
            runner.pause_between(world, "mkdir a; echo x > $(mktemp); rmdir . 2> /dev/null", "mv a b");
        world.host("echo mine > mine").succeeded();
        runner.run(world, "cat mine; echo more >> README.md; ln -s README.md link; rm link").succeeded();
        runner.run(world, "cat mine").succeeded();
        first.resume();
        let first = ["created a", "created paused", "removed paused", "moved b"];
        assert_eq!(changes(world), [&first[..], &["changed README.md", "created link", "removed link"]]);
        let shown = Ran::of(world.autohand().args(["sandbox", "log", "--changes", "-n", "2"])).stdout;
        assert_has(&shown, &format!("moved    {0}/a to {0}/b\n", world.project.display()));
    });
}

#[test]
fn it_outlasts_a_kill() {
    supervised(|world, runner| {
        runner.pause_between(world, "rm README.md", "").kill(world);
        assert_eq!(changes(world)[0][0], "removed README.md");
    });
}
