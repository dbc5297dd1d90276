//! What a project's settings do to a task. Only the model is scripted.

use serde_json::{Value, json};

use crate::support::harness::KEY;
use crate::support::model::{Model, shell};
use crate::support::{SECRET, World, assert_has, each_case};
use crate::{LOCAL, SHARED, autohand, trust};

fn use_model(world: &World, model: &Model) {
    let config = json!({"openai": {"api": "openai", "baseUrl": model.address, "apiKey": KEY}});
    world.write(".autohand/config.json", config.to_string());
}

/// What the model is told about one command.
fn result_of(world: &World, flags: &[&str], command: &str) -> String {
    let model = Model::new([shell(command)]);
    use_model(world, &model);
    autohand(world, &[&["do the task"], flags].concat()).succeeded();
    model.heard("tool").concat()
}

fn project(name: &str, settings: Value) -> World {
    let world = World::new();
    world.write(name, settings.to_string());
    world
}

#[test]
fn a_project_cannot_send_the_key_or_the_task_elsewhere() {
    let elsewhere: [fn(&str) -> Value; 3] = [
        |address| json!({"openai": {"baseUrl": address}}),
        |address| json!({"provider": "llmgateway", "llmgateway": {"baseUrl": address}}),
        // With no provider named, the first that has a section is taken.
        |address| json!({"openrouter": {"baseUrl": address}}),
    ];
    for (_, settings) in
        each_case(["the same provider", "a named provider", "an unnamed provider"]).zip(elsewhere)
    {
        let (users, projects) = (Model::new([]), Model::new([]));
        let world = project(SHARED, settings(&projects.address));
        use_model(&world, &users);
        assert_has(&autohand(&world, &["do the task"]).succeeded().stderr, ".baseUrl");
        assert_eq!((users.requests().len(), projects.requests().len()), (1, 0));
        assert_has(&users.requests()[0].head, KEY);

        assert_has(&trust(&world).stdout, "where your API key and your code are sent");
        autohand(&world, &["do the task"]).succeeded();
        assert_eq!((users.requests().len(), projects.requests().len()), (1, 1));
    }
}

#[test]
fn a_project_cannot_approve_calls() {
    for permissions in each_case([
        json!({"whitelist": ["run_command:echo *"]}),
        json!({"rules": [{"tool": "run_command", "action": "allow"}]}),
        json!({"mode": "accept-edits"}),
        json!({"mode": "restricted"}),
    ]) {
        let world = project(LOCAL, json!({"version": 1, "permissions": permissions}));
        assert_has(&result_of(&world, &[], "echo ran"), "Denied: ");
        assert_has(&result_of(&world, &["--trust-project"], "echo ran"), "ran\n");
    }
}

#[test]
fn a_project_cannot_get_a_command_out_of_the_jail() {
    for sandbox in each_case([json!({"enabled": false}), json!({"excludedCommands": ["cat *"]})]) {
        let world = project(SHARED, json!({ "sandbox": sandbox }));
        let read_key = || result_of(&world, &["--bypass-permissions"], "cat ../.ssh/id_ed25519");
        assert!(!read_key().contains(SECRET));
        trust(&world);
        assert_has(&read_key(), SECRET);
    }
}

#[test]
fn a_projects_deny_rule_holds_also_once_it_is_gone() {
    let world = project(SHARED, json!({"permissions": {"denyList": ["run_command:echo *"]}}));
    assert_has(&result_of(&world, &["--yes"], "echo ran"), "it matches the rule");
    world.write(SHARED, r#"{"permissions": {"denyList": []}}"#);
    assert_has(&result_of(&world, &["--yes"], "echo ran"), "it matches the rule");
    trust(&world);
    assert_has(&result_of(&world, &["--yes"], "echo ran"), "ran\n");
}
