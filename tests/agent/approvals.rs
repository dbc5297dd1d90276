//! The permission callback, and what becomes of its answers.

use serde_json::{Value, json};

use crate::support::harness::{Project, on_every_backend};
use crate::support::model::{Model, Step, call, http, shell};
use crate::support::{Ran, SECRET, assert_has, each_case, mode_of};

const LOCAL: &str = "project/.autohand/settings.local.json";

fn yes(remember: Option<&str>) -> Step {
    http("200 OK", json!({"allowed": true, "remember": remember}))
}

/// The results, the questions and stderr.
fn ask(
    project: &Project,
    flags: &[&str],
    script: &[Step],
    answers: &[Step],
) -> (Vec<String>, Vec<Value>, String) {
    let (model, callback) = (Model::new(script.to_vec()), Model::new(answers.to_vec()));
    let mut command = project.command(&model, flags);
    command
        .env("AUTOHAND_PERMISSION_CALLBACK_URL", &callback.address)
        .env("AUTOHAND_PERMISSION_CALLBACK_TIMEOUT", "2000");
    let stderr = Ran::of(&mut command).succeeded().stderr;
    (model.heard("tool"), callback.requests().iter().map(|it| it.body["context"].clone()).collect(), stderr)
}

fn runs_unasked(project: &Project, line: &str) -> bool {
    !project.results(&[], [shell(line)])[0].starts_with("Denied")
}

#[test]
fn only_a_clear_yes_from_the_callback_allows() {
    let answers = [
        yes(None),
        http("200 OK", json!({"allowed": false, "reason": "not today"})),
        http("200 OK", json!({"allowed": "true"})),
        http("500 Oops", json!({"allowed": true})),
        Step::Hang,
    ];
    let project = Project::new();
    let (results, questions, _) =
        ask(&project, &[], &["a", "b", "c", "d", "e"].map(|it| shell(&format!("touch {it}"))), &answers);
    assert_eq!(["a", "b", "c", "d", "e"].map(|name| project.has(name)), [true, false, false, false, false]);
    assert_eq!(results[1], "Denied: the user said no: not today.");
    results[2..].iter().for_each(|result| assert_has(result, "the permission callback failed"));
    assert_eq!([&questions[0]["command"], &questions[0]["sandboxed"]], [&json!("touch a"), &json!(true)]);
}

#[test]
fn the_callback_is_not_asked_about_leaving_or_in_unrestricted_mode() {
    let project =
        Project::new().with(json!({"permissions": {"rules": [{"tool": "run_command", "action": "prompt"}]}}));
    let leave = call("run_command", json!({"command": "true", "outside": true}));
    for (flags, step) in each_case([(&["--yes"], leave), (&["--unrestricted"], shell("true"))]) {
        let (results, questions, _) = ask(&project, flags, &[step], &[yes(None)]);
        assert!(results[0].starts_with("Denied") && questions.is_empty(), "{results:?}");
    }
}

#[test]
fn an_answer_for_the_session_covers_the_same_call_unless_it_must_not() {
    let script = [shell("echo $HOME"), shell("echo $HOME"), shell("echo $PATH")];
    for (permissions, count) in each_case([
        (json!({}), 2),
        (json!({"rememberSession": false}), 3),
        (json!({"rules": [{"tool": "run_command", "action": "prompt"}]}), 3),
    ]) {
        let project = Project::new().with(json!({ "permissions": permissions }));
        assert_eq!(
            ask(&project, &[], &script, &vec![yes(Some("session")); 3]).1.len(),
            count,
            "{permissions}"
        );
        assert!(!project.world.has(LOCAL));
    }
}

#[test]
fn always_is_saved_and_applies_next_time_even_with_a_job_running() {
    on_every_backend(|project| {
        let job = call("run_command", json!({"command": "while sleep 0.01; do :; done", "background": true}));
        let edit = call("write_file", json!({"path": "src/a b.rs", "contents": ""}));
        let script = [job, shell("touch 'a b'"), shell("touch  \"a b\""), edit.clone()];
        assert_eq!(
            ask(&project, &[], &script, &[yes(None), yes(Some("always")), yes(Some("always"))]).1.len(),
            3
        );
        let saved: Value = serde_json::from_str(&project.world.read(LOCAL).unwrap()).unwrap();
        assert_eq!(
            saved,
            json!({"permissions": {"whitelist": ["run_command:touch 'a b'", "write_file:./src/a b.rs"]}})
        );
        assert_eq!(mode_of(&project.home.join(LOCAL)), 0o600);
        assert!(runs_unasked(&project, "touch 'a b'") && !runs_unasked(&project, "touch a b"));
        assert_eq!(project.world.host("git status --short -uall .autohand").stdout, "");
        assert_has(&project.results(&[], [edit])[0], "Replaced");

        project.autohand(&["trust", "--revoke"]).succeeded();
        assert!(!runs_unasked(&project, "echo 'a b'"));
    });
}

#[test]
fn always_neither_grants_trust_nor_lapses_it() {
    for is_trusted in each_case([false, true]) {
        let project = Project::new();
        project
            .world
            .write(LOCAL, "{\r\n\t\"permissions\": { \"allowList\": [\"run_command:pwd\"] }\r\n}\r\n");
        if is_trusted {
            project.autohand(&["trust", "--yes"]).succeeded();
        }
        ask(&project, &[], &[shell("true")], &[yes(Some("always"))]);
        assert_eq!((runs_unasked(&project, "true"), runs_unasked(&project, "pwd")), (true, is_trusted));
        assert!(project.world.read(LOCAL).unwrap().starts_with("{\r\n\t\"permissions\": { \"allowList\""));
    }
}

#[test]
fn always_follows_no_planted_link() {
    // With a jail, its guard would refuse the link first.
    for plant in each_case([
        "ln -s ../other .autohand",
        "mkdir .autohand && ln -s ../../.ssh/id_ed25519 .autohand/settings.local.json",
    ]) {
        let project = Project::new();
        let stderr = ask(
            &project,
            &["--no-sandbox"],
            &[shell(plant), shell("true")],
            &[yes(None), yes(Some("always"))],
        )
        .2;
        assert!(stderr.contains("not saved") && stderr.contains("symlink"), "{stderr}");
        assert!(!project.world.has("other/settings.local.json"));
        assert_eq!(std::fs::read_to_string(project.decoy()).unwrap(), SECRET);
    }
}
