//! Limits and signals.

use nix::sys::signal::{Signal, killpg};

use serde_json::json;

use crate::support::harness::{JAILED, Project, events, finish, on_every_backend};
use crate::support::model::{Model, Step, call, call_events, held, http, reply, say, shell, text_events};
use crate::support::{LONG_RUNNER, Ran, assert_has, each_case, pid_of, send_signal, wait_until};

/// A command whose long runner is in a session of its own.
fn detached() -> String {
    format!("setsid sh -c '{LONG_RUNNER}' & wait")
}

#[test]
fn the_iteration_limit_ends_the_run() {
    let project = Project::new().with(json!({"agent": {"maxIterations": 3}}));
    for (flags, requests) in each_case([(&["--yes"][..], 3), (&["--yes", "--max-iterations", "2"], 2)]) {
        let model = Model::new(vec![shell("true"); 9]);
        let run = project.run(&model, flags);
        assert_eq!((run.code, model.requests().len()), (1, requests));
        assert_has(&run.stderr, "agent.maxIterations");
    }
}

#[test]
fn the_time_limit_ends_a_command_a_silent_server_and_a_chattering_one() {
    for step in each_case([shell(&detached()), Step::Hang, Step::Endless(":\n".into())]) {
        let project = Project::new();
        let run = project.run(&Model::new([step]), &["--yes", "--timeout", "2"]);
        assert_eq!(run.code, 1);
        assert_has(&run.stderr, "its limit of 2 s");
    }
}

#[test]
fn a_signal_runs_the_commands_trap_skips_the_next_call_and_leaves_nothing() {
    on_every_backend(|project| {
        for (signal, code) in each_case([(Signal::SIGINT, 130), (Signal::SIGTERM, 143)]) {
            let first = json!({"command": format!("trap 'touch {signal}; exit' INT TERM; {}", detached())});
            let events = call_events(0, "run_command", &first.to_string())
                + &call_events(1, "run_command", r#"{"command":"touch next"}"#);
            let child = project
                .command(&Model::new([reply(&events, "tool_calls")]), &["--yes", "--json"])
                .spawn()
                .unwrap();
            wait_until("the command runs", || project.has("started"));
            // To the whole group, as a terminal sends it.
            killpg(pid_of(&child), signal).unwrap();
            let run = finish(child);
            assert_eq!((run.code, project.has(signal.as_str()), project.has("next")), (code, true, false));
            assert_eq!(run.stdout.matches(r#""type":"tool_result""#).count(), 2);
            project.world.wait_for_long_runner_to_end();
        }
    });
}

#[test]
fn a_signal_ends_the_wait_for_a_reply_or_a_retry() {
    for step in each_case([Step::Hang, http("429 Busy\r\nRetry-After: 300", json!({}))]) {
        let (project, model) = (Project::new(), Model::new([step]));
        let child = project.command(&model, &[]).spawn().unwrap();
        wait_until("the model is asked", || !model.requests().is_empty());
        send_signal(&child, Signal::SIGINT);
        let run = finish(child);
        assert_eq!(run.code, 130);
        assert_has(&run.stderr, "autohand: interrupted");
    }
}

#[test]
fn nothing_outlives_a_killed_agent() {
    on_every_backend(|project| {
        let mut child = project.command(&Model::new([shell(&detached())]), JAILED).spawn().unwrap();
        wait_until("the command runs", || project.has("started"));
        child.kill().unwrap();
        child.wait().unwrap();
        project.world.wait_for_long_runner_to_end();
    });
}

#[test]
fn a_workspace_that_vanishes_ends_the_run() {
    let project = Project::new();
    let (step, release) = held(shell("true"));
    let model = Model::new([step]);
    let child = project.command(&model, JAILED).spawn().unwrap();
    wait_until("the model is asked", || !model.requests().is_empty());
    std::fs::remove_dir_all(&project.root).unwrap();
    release();
    let run = finish(child);
    assert_eq!(run.code, 1);
    assert_has(&run.stderr, "is gone");
}

#[test]
fn the_time_limit_holds_while_nobody_reads_the_output() {
    for flags in each_case([&["--timeout", "2"][..], &["--timeout", "2", "--json"]]) {
        let (project, model) = (Project::new(), Model::new([say(&"x".repeat(1 << 20))]));
        let (_unread, writer) = std::io::pipe().unwrap();
        let mut child = project.command(&model, flags).stdout(writer).spawn().unwrap();
        wait_until("the run ends", || child.try_wait().unwrap().is_some());
        let run = finish(child);
        assert_eq!(run.code, 1);
        assert_has(&run.stderr, "nothing reads it");
    }
}

#[test]
fn what_had_arrived_is_kept_when_the_run_is_stopped() {
    let project = Project::new();
    let model = Model::new([shell("echo so far; touch begun; sleep 60")]);
    let child = project.command(&model, &["--yes", "--json"]).spawn().unwrap();
    wait_until("the command runs", || project.has("begun"));
    send_signal(&child, Signal::SIGINT);
    assert_eq!(events(&finish(child), "tool_result")[0]["output"], "so far\n[stopped: interrupted]");

    let run =
        project.run(&Model::new([Step::Stall(text_events("Half a thought"))]), &["-c", "--timeout", "4"]);
    assert_eq!((run.code, run.stdout.as_str()), (1, ""));
    assert_has(&run.stderr, "Half a thought\nautohand: that reply is unfinished");
    let next = Model::new([]);
    project.run(&next, &["-c"]);
    assert!(next.heard("assistant")[1] == "Half a thought" && next.heard("tool")[0].starts_with("so far"));
}

#[test]
fn a_removed_current_folder_gives_way_to_the_root_and_nothing_runs_there_by_surprise() {
    let project = Project::new();
    project.write("inner/file", "");
    let events = call_events(0, "run_command", r#"{"command":"rm -r ../inner"}"#)
        + &call_events(1, "run_command", r#"{"command":"rm -f *"}"#)
        + &call_events(2, "run_command", r#"{"command":"rm -f *"}"#);
    let model = Model::new([reply(&events, "tool_calls"), call("read_file", json!({"path": "README.md"}))]);
    Ran::of(project.command(&model, JAILED).current_dir(project.root.join("inner"))).succeeded();
    let results = model.heard("tool");
    results[1..3].iter().for_each(|result| assert_has(result, "not run: the current folder"));
    assert_has(&results[3], "# project");
}
