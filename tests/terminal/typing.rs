//! The editor, its prefixes, the queue and interrupting.

use serde_json::json;

use crate::support::model::{Step, held, say, shell, text_events};
use crate::support::{SECRET, World, backends, each_case, shell_wait_for, wait_until};
use crate::user::{ESC, UP, User, scripted};

#[test]
fn lines_pastes_wide_characters_and_history() {
    let world = World::new();
    let model = scripted(&world, json!({}), [say("first")]);
    let user = User::start(&world, &[]);
    user.types("你好吗\x7f\x1b[D")
        .waits("the cursor after one wide character", |it| it.contains("› 你好") && user.cursor().1 == 4);
    user.types("a\x05\n").types("\x1b[200~one\rtwo\x1b[201~").sees("  two");
    assert!(model.requests().is_empty());
    user.types("\r").rests_at("· first").types(UP).sends("!").rests_at("· done");
    assert_eq!(model.heard("user"), ["你a好\none\ntwo", "你a好\none\ntwo!"]);
    user.types("junk")
        .sees("› junk")
        .types(ESC)
        .types(ESC)
        .rests_at("done")
        .types("?")
        .sees("next permission mode");
}

#[test]
fn files_are_picked_and_read_through_the_jail() {
    for backend in each_case(backends()) {
        let world = World::new();
        world.write("project/src/auth/login.rs", "fn login() {}\n");
        world.write("project/my notes.txt", "spaced\n");
        world.write("project/private.txt", SECRET);
        world.write("project/.env", format!("TOKEN={SECRET}\n"));
        world.host("ln -s ~/.ssh/id_ed25519 key.txt").succeeded();
        let model = scripted(&world, json!({"permissions": {"blacklist": ["read_file:private.txt"]}}), []);
        let user = User::start(&world, &["--sandbox-backend", backend]);
        user.types("see @salog")
            .sees("❯ @src/auth/login.rs")
            .types("\t@myno")
            .sees("❯ @my notes")
            .types("\r");
        user.sends("@key.txt @.env @private.txt @~/.ssh/id_ed25519 now").sees("· done");
        let heard = model.heard("user").concat();
        assert!(
            heard.contains("fn login() {}") && heard.contains("spaced") && !heard.contains(SECRET),
            "{heard}"
        );
    }
}

#[test]
fn a_bang_runs_in_the_jail_and_the_model_hears_of_it_later() {
    let world = World::new();
    let model = scripted(&world, json!({"sandbox": {"excludedCommands": ["cat *"]}}), []);
    let user = User::start(&world, &["--bypass-permissions"]);
    user.sends("! cat README.md ../.ssh/id_ed25519").rests_at("# project");
    assert!(model.requests().is_empty() && !user.raw().contains(SECRET));
    user.sends("and?").rests_at("· done");
    assert!(model.heard("user")[0].contains("# project"));
}

#[test]
fn output_is_live_and_a_message_reaches_the_model_before_its_next_reply() {
    let world = World::new();
    let script = [shell(&format!("echo $((6*7)); {}", shell_wait_for("go")))];
    let model = scripted(&world, json!({}), script);
    let user = User::start(&world, &["--yes"]);
    user.sends("one").sees("│ 42").sends("two").sees("queued 1: two");
    world.write("project/go", "");
    user.rests_at("· done");
    assert_eq!((model.heard("user"), model.requests().len()), (vec!["one".into(), "two".into()], 2));
}

#[test]
fn a_message_overtakes_the_calls_that_the_model_was_writing() {
    let world = World::new();
    let (write, release) = held(shell("touch b.txt"));
    let model = scripted(&world, json!({}), [write]);
    let user = User::start(&world, &["--yes"]);
    user.sends("go")
        .waits("the request", |_| !model.requests().is_empty())
        .sends("STOP: do not touch b.txt")
        .sees("queued");
    release();
    user.rests_at("· done");
    assert!(!world.has("project/b.txt") && model.heard("tool")[0].contains("the user has written"));
    assert_eq!(model.heard("user"), ["go", "STOP: do not touch b.txt"]);
}

#[test]
fn a_message_that_comes_with_the_answer_is_the_next_task() {
    let world = World::new();
    let (answer, release) = held(say("first"));
    let model = scripted(&world, json!({}), [answer]);
    let user = User::start(&world, &[]);
    user.sends("one").waits("the request", |_| !model.requests().is_empty()).sends("two").sees("queued");
    release();
    user.rests_at("· done");
    assert_eq!(model.heard("user"), ["one", "two"]);
}

#[test]
fn earlier_sessions_lines_come_back_and_a_session_can_be_picked() {
    let world = World::new();
    let model = scripted(&world, json!({}), []);
    for task in ["the older task", "the newer task"] {
        let mut user = User::start(&world, &[]);
        user.sends(task).rests_at("· done");
        user.quits();
    }
    User::start(&world, &[]).types(UP).types(UP).sees("› the newer task");
    let user = User::launch(&world, &["--resume"], 100);
    user.sees("Which one?")
        .types("2\r")
        .rests_at("%")
        .sends("more")
        .waits("it", |_| model.requests().len() == 3);
    assert_eq!(model.heard("user"), ["the older task", "more"]);
}

#[test]
fn an_image_is_attached_by_mention_by_its_dropped_path_and_from_the_clipboard() {
    let mut world = World::new();
    let picture = world.home.join("other/a shot.png");
    image::RgbImage::new(3, 2).save(&picture).unwrap();
    std::fs::copy(&picture, world.project.join("logo.png")).unwrap();
    world.write_program("bin/wl-paste", &format!("#!/bin/sh\ncat '{}'", picture.display()));
    world.put_first_on_path("bin");
    let model = scripted(&world, json!({}), []);
    let user = User::start(&world, &[]);
    user.types(&format!("\x1b[200~'{}'\x1b[201~", picture.display()))
        .sees("[image 1]")
        .types("\x16")
        .sees("[image 2]");
    user.sends("like @logo.png please").rests_at("· done");
    assert_eq!(model.requests()[0].body.to_string().matches("data:image/png;base64,").count(), 3);
}

#[test]
fn esc_interrupts_the_model_and_a_command_and_ctrl_c_twice_exits() {
    let world = World::new();
    let script = [
        Step::Stall(text_events("half a reply")),
        shell("trap 'touch trapped' INT; echo $((6*7)); sleep 100"),
    ];
    let _model = scripted(&world, json!({}), script);
    let mut user = User::start(&world, &["--yes"]);
    user.sends("one").sees("half a reply").sends("two").sees("queued").types(ESC).sees("Interrupted");
    user.sees("› two").types("\r").sees("│ 42").types(ESC).rests_at("stopped: interrupted");
    wait_until("the trap has run", || world.has("project/trapped"));
    user.types("\x03").sees("again to exit").types("\x03");
    assert_eq!(user.sees_it_exit(), 0);
}

#[test]
fn no_request_becomes_a_part_of_a_command() {
    let world = World::new();
    let model = scripted(&world, json!({}), [Step::Stall(text_events("half a reply"))]);
    let user = User::start(&world, &[]);
    user.sends("one").sees("half a reply").sends("!true").sends("rm README.md is wrong").sees("queued 2");
    user.types(ESC).sees("Interrupted").sees("brings it back: !true").types("\r").rests_at("· done");
    assert!(world.has("project/README.md") && model.heard("user").concat().contains("is wrong"));
    user.sends("/new fix it").sees("takes nothing").sees("› /new fix it");
}

#[test]
fn the_picker_reaches_the_deep_files_of_a_large_project_through_their_folder() {
    let world = World::new();
    for number in 0..1500 {
        world.write(&format!("project/a/{number:0200}"), "");
    }
    world.write("project/zoo/deep/down.txt", "");
    let _model = scripted(&world, json!({}), []);
    User::start(&world, &[]).types("@zo").sees("❯ @zoo/").types("\t").sees("@zoo/deep/down.txt");
}

#[test]
fn a_request_past_its_limit_is_refused_whether_pasted_or_typed() {
    let world = World::new();
    let _model = scripted(&world, json!({}), []);
    let user = User::start(&world, &[]);
    let paste = |bytes| format!("\x1b[200~{}\x1b[201~", "a".repeat(bytes));
    user.types(&paste((1 << 20) + 1)).rests_at("1 MiB at most").types(&paste(1 << 20)).sees("aaaa");
    user.types("b").waits("a second refusal", |screen| screen.matches("1 MiB at most").count() == 2);
    assert!(!user.screen().contains("aab"));
}
