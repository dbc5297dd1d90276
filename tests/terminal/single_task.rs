//! `autohand "task"` on a terminal.

use serde_json::json;

use crate::support::World;
use crate::support::model::{call, shell};
use crate::user::{User, scripted};

#[test]
fn it_asks_for_approvals_grants_and_answers() {
    let world = World::new();
    let ask = call("ask_user", json!({"question": "Which colour?", "options": ["red", "blue"]}));
    let read = || call("read_file", json!({"path": world.home.join("other/notes.txt")}));
    let model = scripted(&world, json!({}), [shell("touch yes"), shell("touch no"), ask, read(), read()]);
    let mut user = User::launch(&world, &["go"], 100);
    for (asked, (question, answer)) in
        [("| touch yes", "y"), ("| touch no", "too risky"), ("2  blue", "2"), ("let the jail read", "y")]
            .into_iter()
            .enumerate()
    {
        user.sees(question)
            .waits("the prompt", |screen| screen.ends_with("\n?") && model.requests().len() == asked + 1);
        user.types(&format!("{answer}\n"));
    }
    assert_eq!(user.sees_it_exit(), 0);
    let told = model.heard("tool");
    assert!(world.has("project/yes") && !world.has("project/no"));
    assert!(
        told[1].contains("too risky") && told[2].ends_with("blue") && told[4].contains("original"),
        "{told:?}"
    );
}

#[test]
fn ctrl_c_at_a_question_runs_nothing() {
    let world = World::new();
    let _model = scripted(&world, json!({}), [shell("touch made")]);
    let mut user = User::launch(&world, &["go"], 100);
    user.sees("no (the default)").types("\x03");
    assert_eq!((user.sees_it_exit(), world.has("project/made")), (130, false));
}

#[test]
fn with_yes_it_never_asks() {
    let world = World::new();
    let read = call("read_file", json!({"path": world.home.join("other/notes.txt")}));
    let model = scripted(&world, json!({}), [read]);
    assert_eq!(User::launch(&world, &["--yes", "go"], 100).sees_it_exit(), 0);
    assert!(
        model.heard("system")[0].contains("Nobody can answer")
            && !model.requests()[0].body.to_string().contains("ask_user")
    );
}
