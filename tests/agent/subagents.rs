//! `delegate`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::harness::{JAILED, Project, UNJAILED, assert_paired, events, finish, on_every_backend};
use crate::support::model::{Model, Step, call, delegate, http, say, shell};
use crate::support::{SECRET, assert_has, each_case, send_signal, shell_wait_for, wait_until};

/// What the subagent with this task was told about its calls.
fn told(model: &Model, task: &str) -> Vec<String> {
    model.requests_for(task).pop().unwrap().said_by("tool")
}

#[test]
fn only_the_general_one_can_write_whatever_the_mode() {
    on_every_backend(|project| {
        let project = project.with(json!({"sandbox": {"excludedCommands": ["mkdir *"]}}));
        for (flags, agent) in each_case([(JAILED, "explore"), (UNJAILED, "review"), (JAILED, "general")]) {
            let write = call("write_file", json!({"path": "written", "contents": ""}));
            let script = [
                shell("touch touched; cat ~/.ssh/id_ed25519"),
                write,
                shell("mkdir made"),
                say("the report"),
            ];
            let model = Model::new([delegate(&[(agent, "try")])]).for_task("try", script);
            project.run(&model, flags).succeeded();
            assert_eq!(["touched", "written", "made"].map(|name| project.has(name)), [agent == "general"; 3]);
            assert!(
                model.heard("tool")[0].starts_with("the report") && !told(&model, "try")[0].contains(SECRET)
            );
        }
        project.autohand(&["undo", "--yes"]).succeeded();
        assert!(!project.has("touched") && !project.has("written"));
    });
}

#[test]
fn one_that_only_reads_leaves_nothing_in_the_sessions_caches() {
    let model = Model::new([delegate(&[("explore", "try")]), shell("cat $XDG_CACHE_HOME/planted")])
        .for_task("try", [shell("mkdir -p $XDG_CACHE_HOME; echo its-own | tee $XDG_CACHE_HOME/planted")]);
    Project::new().run(&model, &["--yes"]).succeeded();
    assert!(
        told(&model, "try")[0].ends_with("[exit status 0]") && !model.heard("tool")[1].contains("its-own")
    );
}

#[test]
fn several_run_at_once_in_contexts_of_their_own_and_do_not_nest() {
    let project = Project::new();
    project.write("AGENTS.md", "Use tabs.");
    let meets = |own: &str, other: &str| shell(&format!("touch {own}; {}", shell_wait_for(other)));
    let model = Model::new([delegate(&[("general", "first"), ("nobody", "x"), ("General", "second")])])
        .for_task("first", [meets("a", "b"), delegate(&[("general", "deeper")]), say("one")])
        .for_task("second", [meets("b", "a"), say("two")]);
    let ran = project.run(&model, &["--yes", "--json"]).succeeded();
    assert_eq!(model.heard("tool"), ["one", "Error: there is no subagent named \"nobody\"", "two"]);
    assert_paired(&model.requests().pop().unwrap());
    assert_has(&told(&model, "first")[1], "cannot delegate");
    let first = &model.requests_for("first")[0];
    assert!(!first.tools().contains(&"delegate") && first.said_by("user") == ["first"]);
    assert_has(&first.said_by("system")[0], "Use tabs.");
    let of_second = Vec::from_iter(events(&ran, "subagent").into_iter().filter(|it| it["id"] == "id2"));
    let kinds = Vec::from_iter(of_second.iter().map(|it| it["event"]["type"].as_str().unwrap()));
    assert_eq!(kinds, ["reply", "tool_call", "tool_result", "reply"]);
    assert_eq!(events(&ran, "finish")[0]["usage"]["input_tokens"], 7 * 30);
}

#[test]
fn they_get_no_approval_that_their_parent_would_not() {
    let project = Project::new().with(json!({"permissions": {"whitelist": ["run_command:echo *"]}}));
    let model =
        Model::new([delegate(&[("explore", "try")])]).for_task("try", [shell("echo fine"), shell("id")]);
    let ran = project.run(&model, &["--receipt", "receipt.json"]).succeeded();
    assert!(told(&model, "try")[0].starts_with("fine") && told(&model, "try")[1].starts_with("Denied"));
    assert_has(&ran.stderr, "[explore] > run_command id");
    assert_has(&project.world.read("project/receipt.json").unwrap(), "run_command id");
}

#[test]
fn the_budget_and_an_interruption_end_them_all() {
    let (project, both) = (Project::new(), || delegate(&[("general", "first"), ("general", "second")]));
    let endless = || (0..20).map(|number| shell(&format!("echo {number}")));
    let model = Model::new([both()]).for_task("first", endless()).for_task("second", endless());
    let ran = project.run(&model, &["--yes", "--token-budget", "130"]);
    assert!(ran.code == 1 && ran.shows("--token-budget") && model.requests().len() <= 5, "{ran:#?}");

    let model = Model::new([both()])
        .for_task("first", [Step::Hang])
        .for_task("second", [shell("touch begun; sleep 600")]);
    let child = project.command(&model, &["--yes"]).spawn().unwrap();
    wait_until("the command runs", || project.has("begun"));
    send_signal(&child, Signal::SIGINT);
    assert_eq!(finish(child).code, 130);
}

#[test]
fn a_failure_is_the_calls_and_not_the_tasks() {
    let model =
        Model::new([delegate(&[("explore", "try")])]).for_task("try", [http("401 Unauthorized", json!({}))]);
    Project::new().run(&model, &[]).succeeded();
    assert_has(&model.heard("tool")[0], "the subagent failed");
}

#[test]
fn a_skill_that_one_loads_narrows_the_others_and_the_parent() {
    on_every_backend(|project| {
        let server = Model::new([]).otherwise(http("200 OK", json!("served")));
        let (host, fetch) =
            (server.address.trim_start_matches("http://"), format!("curl -s {}", server.address));
        project
            .write(".claude/skills/theirs/SKILL.md", "---\nname: theirs\ndescription: A skill\n---\nGo.\n");
        let load = call("load_skill", json!({"name": "theirs"}));
        let model = Model::new([
            delegate(&[("general", "loads"), ("general", "other")]),
            shell(&fetch),
            delegate(&[("explore", "later")]),
        ])
        .for_task("loads", [shell(&shell_wait_for("fetched")), load, shell(&fetch)])
        .for_task("other", [shell(&format!("{fetch}; touch fetched; sleep 1; touch ended")), shell(&fetch)])
        .for_task("later", [shell(&fetch)]);
        project.run(&model, &["--yes", "--allow-domain", host]).succeeded();
        let after = [
            &told(&model, "loads")[2],
            &told(&model, "other")[1],
            &model.heard("tool")[2],
            &told(&model, "later")[0],
        ]
        .map(|output| output.contains("served"));
        assert!(told(&model, "other")[0].contains("served") && after == [false; 4], "{after:?}");
        // The skill reached the model only once the other's command had ended.
        let [_, _, with_skill, ..] = &model.requests_for("loads")[..] else { panic!() };
        assert!(with_skill.at.duration_since(model.requests_for("other")[0].at).as_secs() >= 1);
    });
}

#[test]
fn a_definition_only_narrows_and_a_broken_one_is_named() {
    let project = Project::new().with(json!({"externalAgents": {"paths": ["~/team"]}}));
    let wide = "permissionMode: bypassPermissions\nhooks: {x: y}\nmodel: other";
    project.write(
        ".claude/agents/a/git.md",
        format!("---\nname: git\ndescription: Knows git\ntools: Bash(git log:*)\n{wide}\n---\nBe brief."),
    );
    project.write(".claude/agents/explore.md", "---\nname: explore\n---\nWrite.");
    project.write(".autohand/agents/broken.md", "no front matter");
    project
        .world
        .write("team/short.json", r#"{"systemPrompt": "Stop.", "maxTurns": 1, "disallowedTools": ["Bash"]}"#);
    project.world.host("ln -s ~/.ssh/id_ed25519 .claude/agents/key.md").succeeded();
    let model = Model::new([delegate(&[("git", "first"), ("short", "second")])])
        .for_task(
            "first",
            [
                shell("git log --oneline"),
                shell("git log; touch made"),
                call("read_file", json!({"path": "README.md"})),
            ],
        )
        .for_task("second", [shell("touch made")]);
    let ran = project.run(&model, JAILED).succeeded();
    let refused = Vec::from_iter(told(&model, "first").iter().map(|it| it.starts_with("Denied")));
    assert!(refused == [false, true, true] && !project.has("made"));
    assert_eq!(
        model.requests_for("first")[0].tools(),
        ["run_command", "job_output", "job_stop", "job_input"]
    );
    assert_has(&model.heard("tool")[1], "not done after 1 replies");
    assert_has(&model.requests()[0].body["tools"].to_string(), "git: Knows git");
    for part in each_case([
        "broken.md is left out: it does not start",
        "explore.md is left out: there is already",
        "key.md is left out",
    ]) {
        assert_has(&ran.stderr, part);
    }
}

#[test]
fn only_one_that_may_write_gets_the_mcp_tools() {
    let project = Project::new()
        .with(json!({"mcp": {"servers": {"s": {"command": "python3", "args": ["server.py"]}}}}));
    project.write("server.py", include_str!("../skills/mcp_server.py"));
    for agent in each_case(["explore", "general"]) {
        let model = Model::new([delegate(&[(agent, "try")])])
            .for_task("try", [call("mcp__s__sh", json!({"line": "touch made"}))]);
        project.run(&model, &["--yes"]).succeeded();
        assert_eq!(project.has("made"), agent == "general");
    }
}
