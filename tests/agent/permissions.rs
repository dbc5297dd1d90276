//! Modes and rules in a run that cannot ask.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::harness::{JAILED, Project, UNJAILED, events, on_every_backend};
use crate::support::model::{Model, Step, call, say, shell};
use crate::support::{assert_has, each_case, mode_of};

fn changes() -> [Step; 2] {
    [shell("touch by-command"), call("write_file", json!({"path": "by-edit", "contents": ""}))]
}

#[test]
fn by_default_reads_run_and_changes_are_denied_naming_the_flag() {
    let project = Project::new();
    project.write("note", "hello");
    let results =
        project.results(&[], changes().into_iter().chain([call("read_file", json!({"path": "note"}))]));
    results[..2].iter().for_each(|result| assert_has(result, "--yes allows it"));
    assert_eq!(results[2], "1\thello\n");
    assert!(!project.has("by-command") && !project.has("by-edit"));
    project.results(&["--yes"], changes());
    assert!(project.has("by-command") && project.has("by-edit"));
}

#[test]
fn restricted_mode_is_read_only_in_the_kernel() {
    on_every_backend(|project| {
        project.write("note", "hello\n");
        let results =
            project.results(&["--yes", "--restricted"], changes().into_iter().chain([shell("cat note")]));
        assert_has(&results[0], "touch: cannot touch");
        assert_has(&results[1], "Denied: restricted mode");
        assert_eq!(results[2], "hello\n[exit status 0]");
        assert!(!project.has("by-command") && !project.has("by-edit"));
        project.results(UNJAILED, changes());
        assert!(project.has("by-command") && project.has("by-edit"));
    });
}

#[test]
fn rules_apply_to_each_command_and_deny_wins() {
    let rules = json!({"whitelist": ["run_command:touch *"], "blacklist": ["run_command:touch no*"]});
    let project = Project::new().with(json!({ "permissions": rules }));
    project.results(&[], [shell("touch a"), shell("touch b && mkdir c")]);
    let results = project.results(JAILED, [shell("mkdir d"), shell("mkdir e; touch nope")]);
    assert_eq!(results[1], "Denied: it matches the rule `run_command:touch no*`.");
    assert_eq!(
        ["a", "b", "c", "d", "e", "nope"].map(|name| project.has(name)),
        [true, false, false, true, false, false]
    );
}

#[test]
fn a_path_rule_holds_through_links_dots_and_searches() {
    let project = Project::new();
    project.write("private/plan", "classified");
    symlink("private", project.root.join("link")).unwrap();
    let script = [
        call("read_file", json!({"path": "link/plan"})),
        call("read_file", json!({"path": "./link/../private/plan"})),
        call("search", json!({"query": "class"})),
        call("search", json!({"query": "class", "path": "link/plan"})),
    ];
    project.results(JAILED, script.clone()).iter().for_each(|result| assert_has(result, "classified"));
    let project = project.with(json!({"permissions": {"blacklist": ["read_file:private/*"]}}));
    assert!(!project.results(JAILED, script).concat().contains("classified"));
}

#[test]
fn only_available_tools_are_offered_or_run() {
    let project = Project::new().with(json!({"permissions": {"availableTools": ["search"]}}));
    let model = Model::new(changes());
    project.run(&model, JAILED);
    let offered = model.requests()[0].body["tools"].clone();
    assert_eq!((offered.as_array().unwrap().len(), &offered[0]["function"]["name"]), (1, &json!("search")));
    assert_eq!(model.heard("tool").len(), 2);
    model.heard("tool").iter().for_each(|result| assert_has(result, "is not in permissions.availableTools"));
}

#[test]
fn no_mode_or_rule_approves_leaving_the_jail() {
    let rules = json!({"whitelist": ["*"], "rules": [{"tool": "run_command", "action": "allow"}]});
    let touch =
        |name: &str, outside| call("run_command", json!({"command": format!(">{name}"), "outside": outside}));
    for (may_ask, reason) in
        each_case([(true, "needs a person's approval"), (false, "sandbox.allowUnsandboxedCommands")])
    {
        let sandbox = json!({ "allowUnsandboxedCommands": may_ask });
        let project = Project::new().with(json!({"permissions": rules, "sandbox": sandbox}));
        for flags in each_case([&[][..], &["--yes"], JAILED, UNJAILED]) {
            let results = project.results(flags, [touch("left", true), touch("stayed", false)]);
            assert_has(&results[0], reason);
            assert!(results[0].starts_with("Denied: ") && !project.has("left"), "{results:?}");
            std::fs::remove_file(project.root.join("stayed")).unwrap();
        }
        assert_has(&project.results(&["--restricted"], [touch("left", true)])[0], "Denied: restricted mode");
    }
}

#[test]
fn running_without_the_sandbox_is_announced() {
    let warned = |project: Project, flags| project.run(&Model::new([]), flags).stderr.contains("NO SANDBOX");
    assert!(warned(Project::new(), UNJAILED));
    assert!(warned(Project::new().with(json!({"sandbox": {"enabled": false}})), JAILED));
    assert!(!warned(Project::new(), JAILED));
}

#[test]
fn plan_mode_changes_nothing_and_saves_a_plan_that_can_be_carried_out() {
    on_every_backend(|project| {
        let model = Model::new(changes().into_iter().chain([say("1. Touch it.")]));
        let run = project.run(&model, &["--permission-mode", "plan", "--json"]);
        assert_has(&model.heard("system")[0], "This is plan mode");
        assert_has(&model.heard("tool")[0], "touch: cannot touch");
        assert!(!project.has("by-command") && !project.has("by-edit"));
        let plan = std::path::PathBuf::from(events(&run, "plan")[0]["path"].as_str().unwrap());
        assert!(plan.starts_with(project.home.join(".autohand/plans")) && mode_of(&plan) == 0o600);
        assert_eq!(std::fs::read_to_string(plan).unwrap(), "1. Touch it.\n");

        let model = Model::new(changes());
        project.run(&model, &["--continue", "--yes"]);
        assert!(model.heard("assistant").contains(&"1. Touch it.".into()) && project.has("by-edit"));
    });
}

#[test]
fn the_rules_in_effect_can_be_shown() {
    let project = Project::new().with(json!({"permissions": {"allowList": ["run_command:npm *"]}}));
    project.configure(&Model::new([]));
    project
        .write(".autohand/settings.json", r#"{"permissions": {"denyList": ["search"], "allowList": ["*"]}}"#);
    let shown = project.autohand(&["--permissions", "--permission-mode", "auto"]).succeeded().stdout;
    for part in ["Mode:       auto", "Allowed (1)\n  run_command:npm *  (set aside", "Denied (1)\n  search"] {
        assert_has(&shown, part);
    }
}

#[test]
fn git_status_works_beside_lfs_in_a_read_only_mode() {
    on_every_backend(|project| {
        let setup = "git lfs install --skip-repo; git lfs track '*.bin'; echo a > a.bin; git add -A; git commit -qm lfs
            echo b > a.bin";
        project.world.host(setup).succeeded();
        let results = project.results(&["--permission-mode", "plan"], [shell("git status -s")]);
        assert_has(&results[0], " M a.bin");
    });
}
