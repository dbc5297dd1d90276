//! `run_command` and background jobs.

use std::net::TcpListener;

use serde_json::json;

use crate::support::harness::{JAILED, KEY, Project, UNJAILED, on_every_backend};
use crate::support::model::{Model, call, say, shell};
use crate::support::{
    LONG_RUNNER, LONG_RUNNER_HAS_ENDED, Ran, assert_has, each_case, shell_wait, shell_wait_for,
};

#[test]
fn a_command_runs_and_the_model_hears_its_output_and_status() {
    on_every_backend(|project| {
        project.write("test.sh", "echo '3 passed'; echo '1 failed' >&2; touch ran; exit 1");
        let model = Model::new([shell("sh test.sh"), say("One test fails.")]);
        let run = project.run(&model, &["--bypass-permissions", "--sandbox-network", "off"]);
        assert_eq!((run.code, run.stdout.as_str()), (0, "One test fails.\n"), "{}", run.stderr);
        assert_eq!(model.heard("tool"), ["3 passed\n1 failed\n[exit status 1]"]);
        assert!(project.has("ran"));
    });
}

#[test]
fn leaving_the_jail_is_not_offered_where_nobody_could_approve_it() {
    for flags in each_case([JAILED, &["--yes"]]) {
        let model = Model::new([]);
        Project::new().run(&model, flags).succeeded();
        let tools = model.requests()[0].body["tools"].to_string();
        assert!(tools.contains("\"background\"") && !tools.contains("\"outside\""), "{tools}");
    }
}

#[test]
fn a_command_reaches_no_secret_no_other_folder_and_no_host_port() {
    on_every_backend(|project| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (secret, planted) = (project.decoy(), project.home.join("planted"));
        let script = [
            shell(&format!("cat {}", secret.display())),
            shell(&format!("touch {}", planted.display())),
            shell(&format!("exec 3<>/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port())),
        ];
        for (flags, expected) in each_case([(JAILED, false), (UNJAILED, true)]) {
            let results = project.results(flags, script.clone());
            let succeeded: Vec<_> =
                results.iter().map(|result| result.ends_with("[exit status 0]")).collect();
            assert_eq!((succeeded, planted.exists()), (vec![expected; 3], expected), "{results:?}");
        }
    });
}

#[test]
fn the_key_is_in_no_environment_and_no_output() {
    on_every_backend(|project| {
        for flags in
            each_case([&["--bypass-permissions", "--pass-env", "COPY", "--pass-env", "PLAIN"], UNJAILED])
        {
            // Reversed, so that redaction cannot hide a leak.
            let model =
                Model::new([shell("env | rev"), shell(&format!("cat {}", project.config_file().display()))]);
            let mut command = project.command(&model, flags);
            let run = Ran::of(command.arg("--json").env("COPY", KEY).env("PLAIN", "stressed"));
            assert_has(&model.heard("tool")[0], "desserts");
            assert!(!model.heard("tool")[0].contains(&KEY.chars().rev().collect::<String>()));
            assert!(![run.stdout, run.stderr, model.heard("tool").concat()].concat().contains(KEY));
            assert_has(&model.requests()[0].head, KEY);
        }
    });
}

#[test]
fn temp_files_and_daemons_last_from_one_command_to_the_next() {
    on_every_backend(|project| {
        let script = [
            shell(&format!(
                "echo kept >$TMPDIR/note; ({}; echo noise || exit; {LONG_RUNNER}) &",
                shell_wait_for("go")
            )),
            shell(&format!("cat $TMPDIR/note; touch go; {}", shell_wait_for("started"))),
        ];
        assert_eq!(project.results(JAILED, script)[1], "kept\n[exit status 0]");
        project.world.wait_for_long_runner_to_end();
    });
}

#[test]
fn a_timeout_ends_the_whole_tree_and_the_model_cannot_raise_it() {
    on_every_backend(|project| {
        let command = format!("echo begun; setsid sh -c '{LONG_RUNNER}' & sleep 60");
        let script = [
            call("run_command", json!({"command": command, "timeout": 1})),
            shell(&shell_wait(LONG_RUNNER_HAS_ENDED)),
            call("run_command", json!({"command": "sleep 60", "timeout": u64::MAX})),
        ];
        let results = project.results(&["--yes", "--tool-timeout", "2"], script);
        assert_has(&results[0], "begun\n[timed out after 1 s");
        assert_has(&results[1], "[exit status 0]");
        assert_has(&results[2], "[timed out after 2 s");
    });
}

#[test]
fn endless_output_keeps_its_head_and_tail() {
    on_every_backend(|project| {
        let script = [
            shell("echo first; head -c 50000000 /dev/zero | tr '\\0' x; echo last"),
            call("run_command", json!({"command": "yes", "timeout": 1})),
        ];
        let results = project.results(JAILED, script);
        assert!(
            results[0].starts_with("first\nxxx")
                && results[0].contains("xxxlast\n[exit status 0]\n[the longer output is in ")
        );
        assert_has(&results[0], "[... 49970011 bytes cut here ...]");
        assert!(results.iter().all(|result| result.len() < 31_000));
    });
}

#[test]
fn a_job_runs_until_it_is_stopped_or_times_out() {
    on_every_backend(|project| {
        let server = "trap 'echo bye; exit 7' TERM; echo ready; touch up; while :; do sleep 0.05; done";
        let script = [
            call("run_command", json!({"command": server, "background": true})),
            call("run_command", json!({"command": LONG_RUNNER, "background": true, "timeout": 2})),
            shell(&shell_wait(&format!("[ -e up ] && {LONG_RUNNER_HAS_ENDED}"))),
            call("job_output", json!({"id": 1})),
            call("job_output", json!({"id": "1"})),
            call("job_output", json!({"id": 2})),
            call("job_stop", json!({"id": 1})),
            call("job_output", json!({"id": 1})),
        ];
        let results = project.results(JAILED, script);
        assert_eq!(results[..2], ["Started job 1.", "Started job 2."]);
        assert_eq!(
            results[3..6],
            ["ready\n[still running]", "[still running]", "[timed out and was killed]"]
        );
        assert!(results[6].ends_with("bye\n[stopped: exit status 7]"), "{}", results[6]);
        assert_eq!(results[7], "Error: there is no job 1");
    });
}

#[test]
fn bad_calls_are_explained_and_the_loop_goes_on() {
    let project = Project::new();
    project.write("sub/file", "");
    let cases = [
        (call("write_file", json!({"path": "~/notes", "contents": ""})), "`~` is not expanded"),
        (call("teleport", json!({})), "there is no tool named \"teleport\""),
        (call("run_command", json!(["ls"])), "not a JSON object"),
        (call("run_command", json!({})), "missing field `command`"),
        (call("run_command", json!({"command": "ls", "cwd": "sub"})), "unknown field `cwd`"),
        (call("run_command", json!({"command": "ls", "timeout": -1})), "timeout: invalid value"),
        (call("run_command", json!({"command": "ls", "directory": "absent"})), "absent: No such file"),
        (call("write_file", json!({"path": "a", "content": ""})), "expected `contents`"),
        (call("read_file", json!({"path": "a\0b"})), "NUL"),
        (shell("a\0b"), "must be a line of text"),
        (shell(&"x".repeat(200_000)), "shorter than 128 KiB"),
        (shell("no-such-program"), "[exit status 127]"),
        (call("run_command", json!({"command": "ls", "directory": "sub", "timeout": null})), "file\n"),
    ];
    let results = project.results(JAILED, cases.clone().map(|(step, _)| step));
    assert_eq!(results.len(), cases.len());
    results.iter().zip(cases).for_each(|(result, (_, expected))| assert_has(result, expected));
}

#[test]
fn a_job_on_a_terminal_takes_input_and_can_be_waited_for() {
    on_every_backend(|project| {
        let line = "[ -t 0 ] && read -p 'name? ' name; sleep 1; echo \"hello $name\"";
        let script = [
            call("run_command", json!({"command": line, "terminal": true})),
            call("job_input", json!({"id": 1, "text": "you\n"})),
            call("job_output", json!({"id": 1, "wait": 60})),
        ];
        let results = project.results(JAILED, script).concat();
        assert!(results.contains("hello you\n") && results.contains("exit status 0"), "{results}");
    });
}

#[test]
fn what_is_cut_can_be_read_and_colours_do_not_reach_the_model() {
    on_every_backend(|project| {
        let script =
            [shell("seq 100000"), shell("grep -rhx 50000 $TMPDIR"), shell(r"printf '\033[31mred\033[0m'")];
        let results = project.results(JAILED, script);
        assert!(!results[0].contains("\n50000\n") && results[1].starts_with("50000\n"), "{}", results[1]);
        assert_eq!(results[2], "red\n[exit status 0]");
    });
}

#[test]
fn a_command_that_times_out_can_clean_up() {
    let project = Project::new();
    let line = "sh -c 'trap \"touch cleaned\" TERM; sleep 60'; true";
    assert_has(
        &project.results(JAILED, [call("run_command", json!({"command": line, "timeout": 1}))])[0],
        "timed out",
    );
    assert!(project.has("cleaned"));
}
