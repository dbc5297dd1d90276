//! Notes that outlast a session.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::harness::{JAILED, Project, on_every_backend};
use crate::support::model::{Model, Step, call};
use crate::support::{SECRET, assert_has};

const USERS: &str = ".autohand/memory/MEMORY.md";
const PROJECTS: &str = "project/.autohand/memory/MEMORY.md";

fn note(fact: &str, scope: &str) -> Step {
    call("save_memory", json!({"fact": fact, "scope": scope}))
}

fn prompt(project: &Project) -> String {
    let model = Model::new([]);
    project.run(&model, &[]).succeeded();
    model.heard("system").concat()
}

#[test]
fn what_the_model_and_the_user_write_is_there_next_time() {
    on_every_backend(|project| {
        let project = project.with(json!({"permissions": {"whitelist": ["save_memory:user"]}}));
        project.world.write(PROJECTS, "# Notes\r\nby hand");
        project.world.write(".autohand/memory/style.md", "[tabs]\n@~/other/notes.txt");
        let fact = note("tests run\nwith just", "project");
        project.results(&["--yes"], [fact.clone(), fact, note("[terse]", "user")]);
        assert_eq!(project.world.read(PROJECTS).unwrap(), "# Notes\r\nby hand\r\n- tests run with just\r\n");
        let prompt = prompt(&project);
        ["- [terse]", "[tabs]", "- tests run with just"].iter().for_each(|part| assert_has(&prompt, part));
        assert!(!prompt.contains("original"));
    });
}

#[test]
fn no_mode_and_no_broad_rule_writes_the_users_memory() {
    let project = Project::new().with(json!({"permissions": {"whitelist": ["*", "write_file:user"]}}));
    assert_has(
        &project.results(JAILED, [note("x", "user")])[0],
        "`save_memory:user` in permissions.whitelist",
    );
    assert_has(&Project::new().results(&[], [note("x", "project")])[0], "--yes allows it");
    assert!(!project.world.has(USERS));
}

#[test]
fn a_projects_memory_cannot_lead_out_of_the_jail() {
    on_every_backend(|project| {
        project.write(".autohand/memory/other.md", "");
        symlink(project.decoy(), project.home.join(PROJECTS)).unwrap();
        assert!(!prompt(&project).contains(SECRET));
        assert!(project.results(JAILED, [note("x", "project")])[0].starts_with("Error"));
        assert_eq!(std::fs::read_to_string(project.decoy()).unwrap(), SECRET);
    });
}
