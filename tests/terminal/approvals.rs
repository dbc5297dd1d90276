//! Questions about calls, and the modes.

use std::time::Duration;

use serde_json::json;

use crate::support::model::{call, delegate, held, say, shell};
use crate::support::{SECRET, World, each_case};
use crate::user::{ESC, SHIFT_TAB, User, scripted};

#[test]
fn once_for_the_session_always_and_no_with_a_reason() {
    let world = World::new();
    let lines = ["touch once", "touch session", "touch session", "touch always", "touch never"];
    let model = scripted(&world, json!({}), lines.map(shell));
    let mut user = User::start(&world, &[]);
    user.sends("go").sees("jail, network off").answers("│ touch once", "y");
    user.answers("│ touch session", "s").answers("│ touch always", "a").answers("│ touch never", "r");
    user.sends("not that one").rests_at("· done");
    user.quits();
    assert!(["once", "session", "always"].iter().all(|name| world.has(&format!("project/{name}"))));
    assert!(!world.has("project/never") && model.heard("tool")[4].contains("said no: not that one"));
    assert!(
        world.read("project/.autohand/settings.local.json").unwrap().contains("run_command:touch always")
    );
}

#[test]
fn a_write_shows_its_diff_and_one_choice_allows_all_in_the_jail_but_nothing_outside() {
    let world = World::new();
    let outside = || call("run_command", json!({"command": "cat ~/.ssh/id_ed25519", "outside": true}));
    let write = call("write_file", json!({"path": "README.md", "contents": "# renamed\n"}));
    let model =
        scripted(&world, json!({}), [write, shell("touch unasked"), outside(), say("first"), outside()]);
    let user = User::start(&world, &[]);
    user.sends("go").sees("-# project").answers("+# renamed", "j");
    user.sees("OUTSIDE THE SANDBOX").sees("r  No, with");
    assert!(!user.screen().contains("for the session") && world.has("project/unasked"));
    user.answers("OUTSIDE", "y").rests_at("· first").sees("accept-edits");
    // It is asked again, and Enter alone is a no.
    user.sends("again").reacts("OUTSIDE", "\r").rests_at("· done");
    assert!(model.requests()[0].body["tools"].to_string().contains("\"outside\""));
    let told = model.heard("tool");
    assert!(told[2].contains(SECRET) && told[3].contains("said no"), "{told:?}");
}

#[test]
fn someone_elses_skill_makes_an_excluded_command_ask() {
    let world = World::new();
    world.write(".claude/skills/pdf/SKILL.md", "---\nname: pdf\ndescription: About PDFs.\n---\nBODY\n");
    let copy = |name: &str| shell(&format!("touch {}/other/{name}", world.home.display()));
    let config = json!({"sandbox": {"excludedCommands": ["touch *"]}, "permissions": {"whitelist": ["run_command:touch *"]}});
    let _model = scripted(&world, config, [copy("before"), say("first"), copy("after")]);
    let user = User::start(&world, &[]);
    user.sends("go").rests_at("· first");
    user.types("$pd").sees("About PDFs.").types("\t").sends("go").sees("someone else's skill: pdf");
    assert!(world.has("other/before") && !world.has("other/after"));
    user.answers("OUTSIDE", "y").rests_at("· done");
    assert!(world.has("other/after"));
}

#[test]
fn keys_meant_for_the_editor_answer_nothing_and_esc_ends_the_task() {
    let world = World::new();
    let (late, release) = held(shell("touch made"));
    let model = scripted(&world, json!({}), [late]);
    let user = User::start(&world, &[]);
    user.sends("go").types("y").sees("› y");
    release();
    user.waits("the question", |_| user.types("y").screen().contains("A question waits"));
    // Neither sending a line nor a long pause within one lets the next letters through. The sleeps are
    // the pauses in typing.
    user.sends("yay");
    for letter in "say ".chars() {
        user.types(&letter.to_string());
        std::thread::sleep(Duration::from_millis(150));
    }
    std::thread::sleep(Duration::from_millis(1500));
    user.types("a").sees("send or clear your line").sees("› say a").types("\x15");
    // Nor does a question that is open take a sentence, or the Enter after a paste.
    user.reacts("Run this command?", "look at it").sees("› look at it").types("\x15");
    user.reacts("Run this command?", "\x1b[200~pasted\x1b[201~\r").sees("queued 2: pasted");
    user.reacts("Run this command?", ESC).sees("Interrupted").sees("yay");
    assert!(!world.has("project/made") && model.requests().len() == 1);
}

#[test]
fn a_sentence_that_begins_with_a_choices_letter_answers_nothing() {
    let world = World::new();
    let model = scripted(&world, json!({}), [shell("touch made")]);
    let user = User::start(&world, &[]);
    user.sends("go");
    for (letter, rest, draft) in each_case([("a", "lso", "› also"), ("y", "\x1b[200~ou\x1b[201~", "› you")])
    {
        // However long the user thinks about the rest.
        user.reacts("Run this command?", letter).reacts("(press Enter)", rest).sees(draft).types("\x15");
    }
    // A letter that was deleted does not leave its choice marked.
    user.reacts("Run this command?", "a\x7f").sees("A question waits").sees("❯ y  Yes, once");
    user.reacts("Run this command?", "just stop\r").sees("queued 1: just stop");
    assert!(!world.has("project/made") && model.requests().len() == 1);
}

#[test]
fn a_command_cannot_disguise_itself() {
    let world = World::new();
    let line = format!("touch a\r\x1b[2Kls \u{202e}b\u{200b}{}ls", "\n".repeat(60));
    let _model = scripted(&world, json!({}), [shell(&line)]);
    let user = User::start(&world, &[]);
    user.sends("go").sees("longer than the screen");
    assert!(user.everything().contains(r"touch a\r\u{1b}[2Kls \u{202e}b\u{200b}"), "{}", user.everything());
}

#[test]
fn a_change_of_line_ends_is_shown() {
    let world = World::new();
    let write = |contents| call("write_file", json!({"path": "README.md", "contents": contents}));
    let _model = scripted(&world, json!({}), [write("# project\r\n"), write("# project")]);
    let user = User::start(&world, &[]);
    user.sends("go").answers(r"+# project\r", "n").answers("loses its line end", "n").rests_at("· done");
}

#[test]
fn plan_mode_is_read_only_until_its_plan_is_approved() {
    let world = World::new();
    let propose = || call("exit_plan_mode", json!({"plan": "1. Make it."}));
    let script = [say("It is small."), shell("touch early"), propose(), propose(), shell("touch late")];
    let model = scripted(&world, json!({}), script);
    let user = User::start(&world, &[]);
    user.types(SHIFT_TAB).sees("accept-edits").types(SHIFT_TAB).types(SHIFT_TAB).rests_at("▌Plan");
    user.sends("how large is it?").rests_at("It is small.");
    user.sends("plan it").sees("Make it.").answers("Approve this plan?", "r").types("be brief\r");
    user.waits("the second plan", |_| model.requests().len() == 4).answers("Approve this plan?", "y");
    user.rests_at("· done").sees("accept-edits").sends("/diff").rests_at("late");
    assert_eq!(model.heard("tool")[1], "The user wants the plan changed: be brief");
    assert!(model.heard("system")[0].contains("Mode: accept-edits"));
    assert!(!world.has("project/early") && world.has("project/late"));
    assert!(model.heard("tool")[0].contains("a permission mode that may write"), "{:?}", model.heard("tool"));
}

#[test]
fn a_denied_call_can_be_allowed_for_one_retry() {
    let world = World::new();
    let append = || shell("echo x >> made");
    let _model = scripted(&world, json!({}), [append(), say("first"), append(), append()]);
    let user = User::start(&world, &[]);
    user.sends("go").answers("Run this command?", "n").rests_at("· first");
    user.sends("/permissions").answers("Recently denied", "d").reacts("❯ $ echo x", "\r");
    user.answers("Allow this once", "y").answers("Run this command?", "n").rests_at("· done");
    assert_eq!(world.read("project/made").unwrap(), "x\n");
}

#[test]
fn subagents_show_their_progress_and_their_questions_reach_the_user() {
    let world = World::new();
    let (report, release) = held(say("found it"));
    let write = call("write_file", json!({"path": "README.md", "contents": "# renamed\n"}));
    let question = call("ask_user", json!({"question": "Which one?", "options": ["left"]}));
    let model =
        scripted(&world, json!({}), [delegate(&[("general", "mend it"), ("explore", "look around")])])
            .for_task("mend it", [write, shell("touch unasked"), question])
            .for_task("look around", [call("list_tree", json!({})), report]);
    let user = User::start(&world, &[]);
    user.sends("go").sees("For the subagent general").sees("-# project").answers("+# renamed", "j");
    user.answers("The model asks", "1")
        .sees("general: $ touch unasked")
        .sees("delegate explore look around")
        .sees("1 calls");
    release();
    user.rests_at("· done");
    assert!(world.has("project/unasked") && model.heard("tool")[1] == "found it");
    assert_eq!(model.requests_for("mend it").pop().unwrap().said_by("tool")[2], "The user answers: left");
}
