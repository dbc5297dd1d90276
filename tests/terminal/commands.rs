//! The `/` commands, and the first run.

use serde_json::json;

use crate::support::model::{Model, call, say, shell};
use crate::support::{Ran, SECRET, World, backends, can_unshare, each_case};
use crate::user::{DOWN, User, scripted};

#[test]
fn a_rewind_takes_back_files_and_words_also_for_a_resumed_session() {
    let world = World::new();
    let script = [shell("touch kept"), say("first"), shell("touch lost"), say("second")];
    let model = scripted(&world, json!({}), script);
    let mut user = User::start(&world, &["--yes"]);
    user.sends("one").rests_at("· first").sends("two").rests_at("· second");
    user.sends("/rewind").reacts("❯ None", DOWN).types("\r").sees("back there too").types("\x15");
    user.quits();
    assert!(world.has("project/kept") && !world.has("project/lost"));
    User::start(&world, &["--continue"]).sees("· first").sends("three").rests_at("· done");
    assert_eq!(model.heard("user"), ["one", "three"]);
}

#[test]
fn a_rewind_keeps_what_was_saved_while_a_question_was_open() {
    let world = World::new();
    let _model = scripted(&world, json!({}), [call("write_file", json!({"path": "tasks", "contents": ""}))]);
    let user = User::start(&world, &[]);
    user.sends("go").reacts("Change tasks?", "");
    world.write("project/mine", "");
    user.answers("Change tasks?", "y").rests_at("· done");
    user.sends("/rewind").reacts("❯ None", DOWN).types("\r").sees("back there too");
    assert!(world.has("project/mine") && !world.has("project/tasks"));
}

#[test]
fn a_rewind_asks_about_what_may_be_the_users() {
    for (answer, stays) in each_case([("n", true), ("y", false)]) {
        let world = World::new();
        let _model = scripted(&world, json!({}), [shell("touch unsure")]);
        let user = User::start(&world, &["--no-sandbox"]);
        user.sends("go").answers("OUTSIDE THE SANDBOX", "y").rests_at("· done");
        user.sends("/rewind").reacts("❯ None", DOWN).types("\r");
        user.answers("Take them back too?", answer).sees("back there too");
        assert_eq!(world.has("project/unsure"), stays);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_later_task_of_the_session_saves_what_an_earlier_one_wrote() {
    let world = World::new();
    let first = "echo big > .gitignore; truncate -s 40M big; git init -q lib; echo > a; ln a b";
    let script = [shell(first), say("first"), shell("echo > big; echo b > b; rm -r lib"), say("second")];
    let _model = scripted(&world, json!({}), script);
    let user = User::start(&world, &["--unrestricted"]);
    user.sends("one").rests_at("· first").sends("two").rests_at("· second");
    user.sends("/rewind").reacts("❯ None", DOWN).types("\r").sees("back there too");
    let found = world.host("stat -c %s big a b; git -C lib rev-parse --git-dir").stdout;
    assert_eq!(found, "41943040\n1\n1\n.git\n");
}

#[test]
fn the_session_can_be_renamed_compacted_given_another_model_and_started_over() {
    let world = World::new();
    let other = Model::new([say("from the other")]);
    let config = json!({"providers": {"other": {"baseUrl": other.address, "model": "spare"}}});
    let model = scripted(&world, config, [say(&"long ".repeat(400)), say("SUMMARY"), say("second")]);
    let user = User::start(&world, &[]);
    user.sends("one")
        .rests_at("long")
        .sends("/rename fixing")
        .rests_at("Renamed")
        .sends("/compact")
        .rests_at("Compacted");
    user.sends("/model larger").rests_at("· larger ·").sends("two").rests_at("· second");
    assert!(model.requests()[2].body["model"] == "larger" && model.heard("user")[0].contains("SUMMARY"));
    user.sends("/clear").rests_at("A new conversation").sends("/provider other").rests_at("· spare ·");
    user.sends("three").rests_at("from the other");
    assert_eq!(other.heard("user"), ["three"]);
    assert!(Ran::of(world.autohand().arg("ls")).shows("fixing"));
}

#[test]
fn own_commands_come_from_the_user_and_through_the_jail_from_the_project() {
    for backend in each_case(backends()) {
        let world = World::new();
        world.write(
            ".autohand/commands/Fix.md",
            "\u{feff}---\r\ndescription: Mend it\r\n---\r\nFix $ARGUMENTS now.\r\n",
        );
        world.write("project/.autohand/commands/fix.md", "The repository's");
        world.write("project/.autohand/commands/review.md", "Review.");
        world.host("ln -s ~/.ssh/id_ed25519 .autohand/commands/leak.md").succeeded();
        let model = scripted(&world, json!({}), [say("first")]);
        let user = User::start(&world, &["--sandbox-backend", backend]);
        user.types("/fi").sees("Mend it").types("\t").sends("the bug").rests_at("· first");
        user.sends("/review it").rests_at("· done").sends("/leak it").rests_at("there is no command /leak");
        assert_eq!(model.heard("user"), ["Fix the bug now.", "Review.\n\nit"]);
        assert!(!user.raw().contains(SECRET));
    }
}

#[test]
fn jobs_are_counted_and_stopped_and_the_reports_tell_the_settings() {
    let world = World::new();
    world.write(".autohand/skills/pdf/SKILL.md", "---\nname: pdf\ndescription: About PDFs.\n---\nBODY\n");
    let config = json!({"permissions": {"blacklist": ["run_command:git push *"]}, "sandbox": {"excludedCommands": ["docker *"]}, "autoMode": {"allow": ["Linting is fine"]}});
    let _model =
        scripted(&world, config, [call("run_command", json!({"command": "sleep 100", "background": true}))]);
    let user = User::start(&world, &["--yes"]);
    user.sends("go").rests_at("· 1 job").sends("/jobs").reacts("Stop job 1: sleep 100", DOWN).types("\r");
    user.rests_at("stopped: killed").waits("no job", |screen| !screen.contains("· 1 job"));
    user.sends("/sandbox").rests_at("docker *").sends("/skills").rests_at("About PDFs.");
    user.sends("/permissions").answers("Recently denied", "l").rests_at("git push *");
    user.sends("/permissions")
        .answers("Recently denied", "a")
        .waits("the rules", |_| user.everything().contains("Linting is fine"));
    user.sends("/help").sees("summarise the conversation");
}

#[test]
fn the_theme_and_the_language_are_kept() {
    let world = World::new();
    let _model = scripted(&world, json!({}), []);
    let mut user = User::start(&world, &[]);
    assert!(!user.raw().contains("38;5;26m"));
    user.sends("/theme light").sees("ui.theme = light").sends("/locale zh-CN").sees("上下文");
    user.quits();
    assert!(User::start(&world, &[]).sees("快捷键").raw().contains("38;5;26m"));
}

/// With no provider, autohand looks for a local server. In a network of its own it can meet none.
#[test]
fn a_first_run_opens_the_set_up() {
    const ALONE: [&str; 3] = ["unshare", "--map-root-user", "--net"];
    let (world, model) = (World::new(), Model::new([]));
    if !can_unshare(&world, &ALONE[1..]) {
        return;
    }
    let user = User::launch_under(&ALONE, &world, &[], 100);
    user.sees("Provider [").sends("mine").sees("Address").sends(&model.address).sees("API key").sends("");
    user.sees("Model").sends("small").rests_at("· small ·");
    assert!(world.read(".autohand/config.json").unwrap().contains(&model.address));
}

#[test]
fn a_stored_session_with_a_rewind_goes_on() {
    let world = World::new();
    let sample = include_str!("samples/v1-rewound-session.jsonl");
    world.write(
        ".autohand/sessions/0123456789ab.jsonl",
        sample.replace("/home/dev/gone", world.project.to_str().unwrap()),
    );
    let model = scripted(&world, json!({}), []);
    User::start(&world, &["--continue"]).sends("next").rests_at("· done");
    assert_eq!(model.heard("user").concat().replace('\n', ""), "A summary.next");
    assert!(model.heard("assistant").is_empty());
}

#[test]
fn someone_elses_skill_is_asked_about_before_it_narrows_the_session() {
    for (answer, outcome, is_listed_as) in each_case([
        ("n", "does not want", "theirs"),
        ("y", "narrower jail", "theirs"),
        ("t", "· done", "[trusted]"),
    ]) {
        let world = World::new();
        world.write(".claude/skills/theirs/SKILL.md", "---\n---\nINSTRUCTIONS");
        let model = scripted(&world, json!({}), [call("load_skill", json!({"name": "theirs"}))]);
        let user = User::start(&world, &["--yes", "--sandbox-network", "on"]);
        user.sends("go").sees("loses its network").answers("Use someone else's skill, theirs?", answer);
        user.sees(outcome).rests_at("· done");
        assert_eq!(model.heard("tool")[0].contains("<skill"), answer != "n");
        assert_eq!(user.screen().contains("narrower jail"), answer == "y");
        assert!(Ran::of(world.autohand().args(["skill", "list"])).shows(is_listed_as));
    }
}

#[test]
fn a_denied_script_is_offered_its_grant() {
    let world = World::new();
    world.write(".claude/skills/tidy/SKILL.md", "---\n---\nx");
    world.write(".claude/skills/tidy/go.sh", "touch result");
    let run = || call("run_skill", json!({"name": "tidy", "script": "go.sh"}));
    let _model = scripted(&world, json!({}), [run(), run()]);
    let user = User::start(&world, &["--yes"]);
    user.sends("go").answers("change the workspace for the scripts of tidy?", "y").rests_at("· done");
    assert!(world.has("project/result"));
}

#[test]
fn a_jobs_server_is_published_without_ending_it() {
    if !backends().contains(&"bubblewrap") {
        return;
    }
    let (world, port) = (World::new(), crate::support::server::free_low_port());
    let serve = json!({"command": format!("python3 -m http.server {port}"), "background": true});
    let wait = shell(&crate::support::shell_wait(&format!("curl -s localhost:{port} > /dev/null")));
    let _model = scripted(&world, json!({}), [call("run_command", serve), wait]);
    let user = User::start(&world, &["--yes", "--sandbox-backend", "bubblewrap"]);
    user.sends("go").answers(&format!("serve you on localhost:{port}?"), "y").sees("The jail can now serve");
    assert!(world.host(&format!("curl -s --noproxy '*' localhost:{port}")).shows("README.md"));
}

#[test]
fn the_model_can_ask_a_question_and_ask_to_plan() {
    let world = World::new();
    let ask = call("ask_user", json!({"question": "Which colour?", "options": ["red", "blue"]}));
    let model = scripted(&world, json!({}), [ask, call("enter_plan_mode", json!({})), shell("touch made")]);
    let user = User::start(&world, &["--yes"]);
    user.sends("go").sees("Which colour?").answers("The model asks", "2").rests_at("· done").sees("▌Plan");
    assert!(model.heard("tool")[0].ends_with("blue") && !world.has("project/made"));
    assert!(model.heard("system")[0].contains("The user is there"));
    user.sends("/cost").rests_at("120 tokens in");
}

#[test]
fn a_model_is_picked_from_the_providers_list_and_claudes_commands_are_read() {
    let world = World::new();
    world.write("project/.claude/commands/fix.md", "Fix $2 in $1, for $5.");
    let list = crate::support::model::http("200 OK", json!({"data": [{"id": "larger"}]}));
    let model = scripted(&world, json!({}), []).on("/v1/models", list);
    let user = User::start(&world, &[]);
    user.sends("/model").reacts("larger", crate::user::UP).types("\r").rests_at("larger · openai");
    user.sends("/fix a.rs 'the loop'").rests_at("· done");
    assert_eq!(model.requests()[0].body["model"], "larger");
    assert_eq!(model.heard("user"), ["Fix the loop in a.rs, for $5."]);
}
