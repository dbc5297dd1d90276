//! `AGENTS.md` and the system prompt.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::harness::{JAILED, Project, UNJAILED, on_every_backend};
use crate::support::model::Model;
use crate::support::{Ran, SECRET, assert_has, each_case};

/// The system prompt, and stderr.
fn prompt(project: &Project, flags: &[&str]) -> (String, String) {
    let model = Model::new([]);
    let run = project.run(&model, flags);
    assert_eq!(run.code, 0, "{}", run.stderr);
    (model.heard("system").concat(), run.stderr)
}

#[test]
fn the_users_come_first_then_outer_to_inner_each_once() {
    on_every_backend(|project| {
        fs::write(project.home.join(".autohand/AGENTS.md"), "[user] @~/mine.md").unwrap();
        fs::write(project.home.join("mine.md"), "[mine]").unwrap();
        project.write("AGENTS.md", "\u{feff}[root]\r\n@docs/style.md\r\nAsk @someone.\r\n");
        project.write("docs/style.md", "[style] @../AGENTS.md @./style.md");
        project.write("a/b/AGENTS.md", "[inner]");
        project.write("other/AGENTS.md", "[other]");
        let model = Model::new([]);
        let mut command = project.command(&model, &["--append-sys-prompt", "[appended]", "--path"]);
        let run = Ran::of(command.arg(&project.root).current_dir(project.root.join("a/b")));
        let prompt = model.heard("system").concat();
        let marks: Vec<_> = prompt.split('[').skip(1).filter_map(|rest| rest.split(']').next()).collect();
        assert_eq!(marks, ["user", "mine", "root", "style", "inner", "appended"]);
        assert!(!run.stderr.contains("someone"));
    });
}

#[test]
fn a_repository_cannot_include_what_the_jail_hides() {
    on_every_backend(|project| {
        let (secret, file) = (project.decoy(), project.root.join("AGENTS.md"));
        let check = || {
            assert!(!prompt(&project, JAILED).0.contains(SECRET));
            assert_has(&prompt(&project, UNJAILED).0, SECRET);
        };
        fs::write(&file, format!("@{}", secret.display())).unwrap();
        check();
        // The user's own file points into the repository, which has turned that file into a link.
        fs::remove_file(&file).unwrap();
        symlink(&secret, project.root.join("shared.md")).unwrap();
        symlink(project.root.join("shared.md"), project.home.join(".autohand/AGENTS.md")).unwrap();
        check();
    });
}

#[test]
fn files_past_the_limits_are_left_out_with_a_notice() {
    let project = Project::new();
    project.write("AGENTS.md", "@huge\n@fifo\n@absent\n@1");
    project.write("huge", "x".repeat(100_000));
    nix::unistd::mkfifo(&project.root.join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    (1..9).for_each(|level| _ = project.write(&level.to_string(), format!("level-{level} @{}", level + 1)));
    let (prompt, notices) = prompt(&project, JAILED);
    assert!(prompt.contains("level-5") && !prompt.contains("level-6") && !prompt.contains("xxx"));
    for expected in ["larger than 64 KiB", "not a regular file", "includes absent", "at most 5 deep"] {
        assert_has(&notices, expected);
    }
}

#[test]
fn sys_prompt_replaces_everything() {
    let project = Project::new();
    project.write("AGENTS.md", "project rules");
    project.write("own.txt", "From a file.");
    assert_eq!(
        prompt(&project, &["--sys-prompt", "See own.txt", "--append-sys-prompt", "x"]).0,
        "See own.txt"
    );
    assert_eq!(prompt(&project, &["--sys-prompt", "own.txt"]).0, "From a file.");
}

#[test]
fn an_include_obeys_the_rules_for_reading() {
    let project = Project::new();
    project.write("private/plan.md", "classified");
    symlink("private", project.root.join("link")).unwrap();
    project.write("AGENTS.md", "[own]\n@link/plan.md");
    assert_has(&prompt(&project, JAILED).0, "classified");
    let mut project = project;
    for rule in each_case(["read_file:private", "read_file"]) {
        project = project.with(serde_json::json!({"permissions": {"blacklist": [rule]}}));
        let (prompt, notices) = prompt(&project, JAILED);
        assert!(prompt.contains("[own]") && !prompt.contains("classified"));
        assert_has(&notices, &format!("it matches the rule `{rule}`"));
    }
}

#[test]
fn claudes_file_is_read_unless_it_repeats_agents_md() {
    let project = Project::new();
    project.write("AGENTS.md", "Use tabs.\n");
    for (text, expected) in
        crate::support::each_case([("Use tabs.\r\n", 1), ("@AGENTS.md", 1), ("Use tabs. Always.", 2)])
    {
        let model = Model::new([]);
        project.write("CLAUDE.md", text);
        project.run(&model, &[]).succeeded();
        assert_eq!(model.heard("system")[0].matches("Use tabs.").count(), expected);
    }
}

#[test]
fn the_prompt_has_the_date_and_gits_state_and_stays_as_it_is() {
    let (project, model) = (Project::new(), Model::new([crate::support::model::shell("touch later")]));
    project.write("untracked.txt", "");
    project.run(&model, &["--yes"]).succeeded();
    let [first, second] = [0, 1].map(|at| model.requests()[at].body["messages"][0]["content"].to_string());
    for part in ["Date: 20", "?? untracked.txt", "Mode: accept-edits"] {
        assert!(first.contains(part), "{part}: {first}");
    }
    assert_eq!(first, second);
}
