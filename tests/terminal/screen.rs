//! What reaches the terminal, and how the terminal is left.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::model::{Step, event, reply, say, shell, text_events};
use crate::support::{LONG_RUNNER, World, each_case};
use crate::user::{ESC, User, scripted};

#[test]
fn a_long_reply_goes_into_the_scrollback_once_and_the_rest_is_folded() {
    let world = World::new();
    let text: String = (1..=60).map(|number| format!("**Point {number}.**\n\n")).collect();
    let thought = event(json!({"reasoning_content": "First a look.\nThen the hidden part."}), None);
    let answer = reply(&(thought + &text_events(&(text + "```rust\nlet end = 1;\n```"))), "stop");
    let _model = scripted(&world, json!({}), [shell("seq 1001 1100"), answer]);
    let user = User::start(&world, &["--yes"]);
    user.sends("go").rests_at("let end = 1;");
    let all = user.everything();
    assert!((1..=60).all(|number| all.matches(&format!(" Point {number}.")).count() == 1), "{all}");
    assert!(all.contains("First a look.") && all.contains("│ 1100"), "{all}");
    assert!(
        ["hidden part", "│ 1050", "**", "```", "Esc interrupts"].iter().all(|it| !all.contains(it)),
        "{all}"
    );
    user.types("\t").reacts("Unfold", "\r").sees("Then the hidden part.");
    let raw = user.raw();
    assert!(raw.contains("38;5;176mlet") && raw.contains("\x1b]9;autohand: finished\x1b\\\x07"));
    assert!(!raw.contains("\x1b[?1049h") && !raw.contains("\x1b[?1000h"));
}

#[test]
fn control_sequences_stay_text_also_in_a_single_task() {
    for flags in each_case([&["--yes"][..], &["--yes", "go"]]) {
        let world = World::new();
        world.write("project/\x1b]52;c;name\x07", "");
        let text = "a\x1b]52;c;model\x07 &#27;]52;c;entity&#7; \u{9b}2J \u{202e}b END";
        let _model =
            scripted(&world, json!({}), [shell(r"ls; printf '\033]52;c;command\a\033[2J\n'"), say(text)]);
        let user = User::launch(&world, flags, 100);
        if flags.len() == 1 {
            user.sees("%").sends("go");
        }
        let raw = user.sees("END").sees(r"\u{1b}]52;c;command").raw();
        assert!(["\x1b]52", "\x1b[2J", "\u{9b}", "\u{202e}"].iter().all(|it| !raw.contains(it)), "{raw:?}");
    }
}

#[test]
fn forty_columns_a_resize_and_a_flood_break_nothing() {
    let world = World::new();
    let flood = shell("yes 0123456789 | head -c 50000000; head -c 50000000 /dev/zero; echo; echo $((6*7))");
    let _model = scripted(&world, json!({}), [flood, say("first"), Step::Endless(text_events("on and on "))]);
    let user = User::launch(&world, &["--yes"], 40);
    user.sees("network off").sees("context").sends("go").rests_at("· first").sees("│ 42");
    assert!(user.raw().len() < 1 << 20);
    user.resizes(70);
    user.sees(&"─".repeat(69));
    user.resizes(30);
    // Until it is drawn again, the wider rule fills all 30 columns.
    user.waits("the narrower rule", |it| it.contains(&"─".repeat(29)) && !it.contains(&"─".repeat(30)));
    user.waits("one status line", |it| it.contains("network off") && it.matches("accept-edits").count() == 1);
    user.sends("more").sees("on and on").types(ESC).sees("Interrupted");
}

#[test]
fn a_signal_gives_the_terminal_back_and_ends_the_jail() {
    for signal in each_case([Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT]) {
        let world = World::new();
        let _model = scripted(&world, json!({}), [shell(LONG_RUNNER)]);
        let mut user = User::start(&world, &["--yes"]);
        user.sends("go").waits("the command start", |_| world.has("project/started")).signals(signal);
        assert_eq!(user.sees_it_exit(), 128 + signal as i32);
        assert!(world.has_long_runner_ended());
    }
}

#[test]
fn no_sandbox_is_plain_to_see_without_colour_and_the_alerts_can_be_off() {
    let mut world = World::new();
    world.set("NO_COLOR", "1");
    let config = json!({"ui": {"terminalBell": false, "showCompletionNotification": false}});
    let _model = scripted(&world, config, [shell("true")]);
    let user = User::start(&world, &["--no-sandbox"]);
    user.sees(" NO SANDBOX  · interactive").sends("go").sees("r  No, with");
    assert!(!user.screen().contains("inside the jail"));
    user.answers("OUTSIDE THE SANDBOX", "y").rests_at("· done");
    assert!(["38;5", "\x07", "\x1b]9"].iter().all(|it| !user.raw().contains(it)));
}
