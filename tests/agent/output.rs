//! What goes in and what comes out: tasks, streams, events and exit codes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::harness::{JAILED, Project, finish};
use crate::support::model::{Model, call_events, reply, say, shell, text_events};
use crate::support::{Ran, assert_has, each_case, shell_wait_for};

#[test]
fn the_task_comes_from_an_argument_a_flag_or_stdin() {
    let project = Project::new();
    let piped = project.write("task", "\u{feff}from stdin\r\n");
    for (arguments, expected) in each_case([
        (&["as is"][..], "as is\n\n<stdin>\nfrom stdin\n</stdin>"),
        (&["-p", "--dashed"], "--dashed\n\n<stdin>\nfrom stdin\n</stdin>"),
        (&[], "from stdin"),
    ]) {
        let model = Model::new([]);
        Ran::of(project.without_task(&model).args(arguments).stdin(File::open(&piped).unwrap()));
        assert_eq!(model.heard("user"), [expected]);
    }
}

#[test]
fn bad_usage_settings_or_workspace_exit_with_2_before_the_model_is_asked() {
    let project = Project::new();
    let broken = project.home.join("broken.json");
    fs::write(&broken, "{\n\"provider\": }").unwrap();
    let cases: [(&[&str], &str); 9] = [
        (&[], "no task was given"),
        (&["task", "--unrestricted", "--restricted"], "cannot be used with"),
        (&["task", "--permission-mode", "plan", "--no-sandbox"], "plan mode needs the sandbox"),
        (&["task", "--restricted", "--no-sandbox"], "restricted mode needs the sandbox"),
        (&["task", "--provider", "other"], "the providers that work are"),
        (&["task", "--sys-prompt", "./absent"], "cannot read the system prompt"),
        (&["task", "--config", broken.to_str().unwrap()], "broken.json, line 2: not valid JSON"),
        (&["task", "--path", "absent"], "absent"),
        (&["task", "--path", project.home.to_str().unwrap()], "home"),
    ];
    for (arguments, expected) in each_case(cases) {
        let model = Model::new([]);
        let run = Ran::of(project.without_task(&model).args(arguments));
        assert_eq!((run.code, run.stdout.as_str(), model.requests().len()), (2, "", 0), "{arguments:?}");
        assert_has(&run.stderr, expected);
    }
    let endless = Ran::of(project.without_task(&Model::new([])).stdin(File::open("/dev/zero").unwrap()));
    assert_has(&endless.stderr, "larger than 1 MiB");
}

#[test]
fn stdout_holds_only_the_answer() {
    let events = text_events("Let me look.") + &call_events(0, "run_command", r#"{"command":"echo seen"}"#);
    let run = Project::new().run(&Model::new([reply(&events, "tool_calls"), say("All fine.")]), JAILED);
    assert_eq!(run.stdout, "All fine.\n");
    assert_has(&run.stderr, "Let me look.\n> run_command echo seen\n  | seen\n  | [exit status 0]\n");
}

#[test]
fn json_is_one_event_a_line() {
    let run =
        Project::new().run(&Model::new([shell("exit 3"), say("It\u{9b}s three")]), &["--json", "--yes"]);
    let events: Vec<Value> = run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let events: Vec<_> = events.into_iter().filter(|event| event["type"] != "notice").collect();
    let usage =
        json!({"input_tokens": 30, "output_tokens": 4, "cache_read_tokens": 0, "cache_write_tokens": 0});
    let total =
        json!({"input_tokens": 60, "output_tokens": 8, "cache_read_tokens": 0, "cache_write_tokens": 0});
    let expected = [
        json!({"type": "reply", "text": "", "tool_calls": 1, "usage": usage}),
        json!({"type": "tool_call", "id": "id0", "name": "run_command", "arguments": {"command": "exit 3"}}),
        json!({"type": "tool_result", "id": "id0", "name": "run_command", "status": "failed", "output": "[exit status 3]"}),
        json!({"type": "text", "text": "It\u{9b}s "}),
        json!({"type": "text", "text": "three"}),
        json!({"type": "reply", "text": "It\u{9b}s three", "tool_calls": 0, "usage": usage}),
        json!({"type": "finish", "exit_code": 0, "reason": "done", "answer": "It\u{9b}s three", "error": null, "usage": total}),
    ];
    assert_eq!((&events[0]["type"], &events[0]["mode"]), (&json!("start"), &json!("accept-edits")));
    assert_eq!(events[1..], expected);
    assert!(run.stderr.is_empty() && !run.stdout.contains('\u{9b}'));
}

#[test]
fn control_sequences_never_reach_a_terminal() {
    let project = Project::new();
    let model = Model::new([shell("printf '\\033[2J' # \x1b[1A"), say("\x1b]0;title\x07 end")]);
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = project.command(&model, JAILED);
    let mut child =
        command.stdout(terminal.slave.try_clone().unwrap()).stderr(terminal.slave).spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // Reading ends in an error once the other side is closed.
    _ = File::from(terminal.master).read_to_end(&mut shown);
    assert!(child.wait().unwrap().success());
    let shown = String::from_utf8(shown).unwrap();
    assert!(!shown.contains(['\x1b', '\x07']) && shown.contains("| \\u{1b}[2J"), "{shown:?}");
    assert_eq!(shown.matches("\\u{1b}]0;title\\u{7} end").count(), 1, "{shown:?}");
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let project = Project::new();
    for flags in each_case([&["--yes"][..], &["--yes", "--json"]]) {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = project.command(&Model::new([shell("echo")]), flags);
        assert_eq!(Ran::of(command.stdout(closed.try_clone().unwrap()).stderr(closed)).code, 0);
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    let run = Ran::of(project.command(&Model::new([]), &[]).stdout(full));
    assert_eq!(run.code, 1);
    assert_has(&run.stderr, "cannot write to stdout");
}

#[test]
fn a_silent_stdin_does_not_hold_up_a_task_unless_it_is_awaited() {
    let project = Project::new();
    let (hurried, patient) = (Model::new([]), Model::new([]));
    let mut first = project.command(&hurried, &[]).stdin(Stdio::piped()).spawn().unwrap();
    let _never_closed = first.stdin.take();
    let other = Project::new();
    let mut second = other.command(&patient, &["--stdin"]).stdin(Stdio::piped()).spawn().unwrap();
    assert_has(&finish(first).stderr, "--stdin waits for it");
    assert_eq!(hurried.heard("user"), ["do the task"]);

    // Nothing signals that the second has not given up, so it gets more time than the first took.
    std::thread::sleep(std::time::Duration::from_secs(1));
    second.stdin.take().unwrap().write_all(b"late").unwrap();
    finish(second).succeeded();
    assert_has(&patient.heard("user")[0], "late");
}

#[test]
fn a_commands_output_can_be_streamed_while_it_runs() {
    let project = Project::new();
    let model = Model::new([shell(&format!("echo one $AUTOHAND_CODE; {}; echo two", shell_wait_for("go")))]);
    let mut command = project.command(&model, &["--json", "--yes"]);
    let mut child = command.env("AUTOHAND_STREAM_TOOL_OUTPUT", "1").spawn().unwrap();
    let mut streamed = String::new();
    for line in BufReader::new(child.stdout.take().unwrap()).lines() {
        let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
        if event["type"] == "tool_output" {
            streamed += event["text"].as_str().unwrap();
            project.write("go", "");
        }
    }
    finish(child).succeeded();
    assert_eq!(streamed, "one 1\ntwo\n");
}

#[test]
fn variables_choose_what_is_shown() {
    let project = Project::new();
    let run = |variable: &str, flags: &[&str]| {
        let model = Model::new([shell("echo one")]);
        Ran::of(project.command(&model, flags).env(variable, "1").env("AUTOHAND_YES", "true"))
    };

    assert!(!run("AUTOHAND_NO_BANNER", &[]).stderr.contains("accept-edits mode"));
    assert_has(&run("AUTOHAND_NO_BANNER", &["--no-sandbox"]).stderr, "NO SANDBOX");
    assert_has(&run("AUTOHAND_DEBUG", &["--json"]).stderr, "debug: run_command took");
    assert_has(&run("UNRELATED", &["-d"]).stderr, "debug: asking with 3 messages");
    let usual = run("UNRELATED", &[]).stderr;
    assert!(
        usual.contains("accept-edits mode") && usual.contains("60 tokens in") && !usual.contains("debug:")
    );
}
