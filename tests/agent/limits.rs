//! Input that is too large, too deep or endless.

use std::fs::File;

use serde_json::{Value, json};

use crate::support::harness::{JAILED, Project};
use crate::support::model::{Model, Step, call, http, shell};
use crate::support::{Ran, assert_has, binary, each_case};

#[test]
fn endless_answers_on_stdin_are_refused() {
    let project = Project::new();
    for arguments in
        each_case([&["config", "set", "provider", "-"][..], &["config", "import", "-"], &["--setup"]])
    {
        let run = Ran::of(project.world.autohand().args(arguments).stdin(File::open("/dev/zero").unwrap()));
        assert!(run.code == 2 && run.stderr.contains("than 1 MiB"), "{run:?}");
    }
    let run = project.world.host(&format!("yes | '{}' --setup", binary().display()));
    assert_has(&run.stderr, "Address got no usable answer in 10 tries");
    assert_eq!(project.world.read(".autohand/config.json").unwrap(), "");
}

#[test]
fn a_key_that_nests_too_deeply_and_an_import_of_too_many_are_refused() {
    let project = Project::new();
    assert_has(
        &project.autohand(&["config", "set", &["a"; 50_000].join("."), "1"]).stderr,
        "at most 16 parts",
    );
    project.write(
        "many.json",
        Value::from_iter((0..1001).map(|number| (format!("key{number}"), 1))).to_string(),
    );
    assert_has(&project.autohand(&["config", "import", "many.json"]).stderr, "more than 1000 keys");
    project.autohand(&["config", "import", "--replace", "many.json"]).succeeded();
}

#[test]
fn fifos_among_the_users_files_hold_nothing_up() {
    let project = Project::new();
    project.run(&Model::new([]), &[]).succeeded();
    project
        .world
        .host("cd ~/.autohand; mkdir memory; mkfifo sessions/a.jsonl memory/a.md AGENTS.md a.json")
        .succeeded();
    assert_eq!(project.autohand(&["ls"]).succeeded().stdout.lines().count(), 1);
    assert_has(&project.run(&Model::new([]), &["--continue"]).succeeded().stderr, "not a regular file");
    for flag in each_case(["--config", "--sys-prompt"]) {
        assert_has(
            &project.run(&Model::new([]), &[flag, "../.autohand/a.json"]).stderr,
            "not a regular file",
        );
    }
}

#[test]
fn endless_answers_to_side_questions_are_cut_off() {
    let endless = Step::Endless(" ".repeat(60_000));
    let model = Model::new([]).on("/api/tags", endless.clone());
    let project = Project::new().with(json!({"provider": "ollama", "ollama": {"baseUrl": model.address}}));
    assert_has(&project.run(&model, &[]).stderr, "with a list of models");

    let (model, callback) = (Model::new([shell("true")]), Model::new([endless]));
    Ran::of(Project::new().command(&model, &[]).env("AUTOHAND_PERMISSION_CALLBACK_URL", &callback.address));
    assert_has(&model.heard("tool")[0], "larger than 16 KiB");
}

#[test]
fn a_call_past_a_limit_is_explained_to_the_model() {
    let project = Project::new().with(json!({"permissions": {"blacklist": ["run_command:git push *"]}}));
    File::create(project.root.join("huge")).unwrap().set_len(17 << 20).unwrap();
    let deep =
        json!({"function": {"name": "search", "arguments": format!("{{\"query\": {}", "[".repeat(100_000))}});
    let cases = [
        (call("read_file", json!({"path": "a/".repeat(3000)})), "longer than 4096 bytes"),
        (
            call("edit_file", json!({"path": "huge", "old_string": "a", "new_string": "b"})),
            "larger than 16384 KiB",
        ),
        (call("save_memory", json!({"fact": "x".repeat(1001)})), "from 1 to 1000 characters"),
        (shell(&format!("{}ls{}", "$(".repeat(5000), ")".repeat(5000))), "cannot be told"),
        (shell(&format!("{}git push", "a;".repeat(60_000))), "Denied: "),
        (
            http(
                "200 OK",
                json!({"choices": [{"message": {"tool_calls": [deep]}, "finish_reason": "stop"}]}),
            ),
            "recursion limit",
        ),
    ];
    let results = project.results(JAILED, cases.clone().map(|(step, _)| step));
    assert_eq!(results.len(), cases.len());
    results.iter().zip(cases).for_each(|(result, (_, expected))| assert_has(result, expected));
}
