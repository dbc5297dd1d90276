//! What the user and the model are told of a denial.

use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::agent;
use crate::support::model::command_call;
use crate::support::runner::in_each_jail;
use crate::support::server::Server;
use crate::support::{World, assert_has, backends, each_case, has_backend, on_macos, shell_wait_for};

#[test]
fn the_flag_that_is_named_is_the_one_that_helps() {
    for (script, flag, path) in each_case([
        ("cat ~/other/notes.txt", "--allow-read", "other/notes.txt"),
        ("echo x > ~/other/new.txt", "--add-dir", "other"),
        ("mkdir -p ../other/a/b", "--add-dir", "other"),
        ("python3 -c \"open('../other/new.txt', 'w')\"", "--add-dir", "other"),
    ]) {
        in_each_jail(|world, runner| {
            let path = world.home.join(path).display().to_string();
            assert_has(&runner.run(world, script).stderr, &format!("To allow it: {flag} {path},"));
            assert_eq!(runner.run_with(world, &[flag, &path], script).succeeded().stderr, "");
        });
    }
}

#[test]
fn each_kind_of_denial_names_its_rule_and_its_grant() {
    in_each_jail(|world, runner| {
        world.write("project/.env", "A=1");
        let port = Server::start(world).address.port();
        let _socket = UnixListener::bind(world.home.join("other/a.sock")).unwrap();
        for (script, parts) in each_case([
            (
                "echo x >> ~/other/notes.txt",
                ["is hidden (the home folder)", "other/notes.txt to sandbox.filesystem.allowWrite"],
            ),
            (
                "touch .git/hooks/pre-commit",
                [
                    "(git hooks)",
                    if on_macos() { "No grant allows it" } else { "make that change outside the sandbox" },
                ],
            ),
            (
                "rm .env",
                [if on_macos() { "/.env is hidden" } else { "/.env is a stand-in" }, "No grant allows it"],
            ),
            ("ls ~/other", ["is hidden (the home folder)", "--allow-read"]),
            ("cat ~/.ssh/id_ed25519", ["--allow-read", "take care"]),
            ("unshare --user true", ["start a sandbox of its own", "sandbox.excludedCommands"]),
            ("npm install absent", ["the network is off", "--allow-domain @npm"]),
            ("curl -s https://a.test/", ["the network is off", "--allow-domain a.test:443"]),
            (&format!("curl -s http://localhost:{port}/"), ["the host's", &format!("--host-port {port}")]),
            (
                "curl -s --unix-socket ~/other/a.sock http:/a",
                ["its own sockets", "a.sock to sandbox.network.unixSockets"],
            ),
        ]) {
            let ran = runner.run(world, script);
            parts.iter().for_each(|part| assert_has(&ran.stderr, part));
        }
    });
}

#[test]
fn a_readable_folder_is_not_called_hidden() {
    in_each_jail(|world, runner| {
        assert_has(
            &runner.run_with(world, &["--allow-read", "../other"], "touch ../other/a").stderr,
            "other is read-only (--allow-read)",
        );
    });
}

#[test]
fn an_ordinary_failure_is_not_blamed_on_the_sandbox() {
    in_each_jail(|world, runner| {
        for script in each_case([
            "grep -q absent /etc/passwd README.md",
            "cat missing.txt ~/missing.txt 2> /dev/null",
            "python3 -c 'import json; print(\"GET /api/users\"); exit(1)' > $TMPDIR/out",
            "git diff --quiet --no-index README.md /dev/null",
            "grep -q https://a.test/docs README.md",
            "curl -s http://localhost:1/ || false",
            "mkdir -p /usr/lib sub && cp -t . /usr/bin/true && cd sub && touch ../a && test -e /usr/lib/absent.so",
        ]) {
            let ran = runner.run(world, script);
            assert!(ran.code == 1 && ran.stderr.is_empty(), "{script}: {ran:?}");
        }
    });
}

#[test]
fn the_model_is_told_the_grant_and_not_to_work_around_it() {
    for backend in each_case(backends()) {
        let world = World::new();
        let notes = world.home.join("other/notes.txt");
        // The line itself does not name the path.
        world.write("project/build.sh", "cat ~/other/notes.txt");
        let calls = [
            ("read_file", json!({ "path": notes })),
            ("run_command", json!({"command": "sh build.sh"})),
            ("write_file", json!({"path": "../other/new.txt", "contents": ""})),
            ("run_command", json!({"command": "curl -s https://a.test/; true"})),
            ("read_file", json!({"path": "missing.txt"})),
        ];
        let told = agent(&world, backend, json!({"network": {"mode": "allowlist"}}), &calls);
        let read = format!("--allow-read {},", notes.display());
        for (told, grant) in
            each_case(told.iter().zip([&read, &read, "--add-dir", "--allow-domain a.test:443"]))
        {
            assert_has(told, grant);
            assert_has(told, "do not try to work around");
        }
        assert!(!told[4].contains("sandbox"), "{}", told[4]);
    }
}

#[test]
fn the_model_hears_of_a_denial_wherever_its_error_shows_and_of_no_other() {
    for backend in each_case(backends()) {
        let calls = [
            command_call("cat ~/other/notes.txt 2>&1 | tail -n 1"),
            command_call("echo x > /etc/absent"),
            command_call("python3 -m pip download absent 2>&1 | tail"),
            (
                "run_command",
                json!({"command": format!("{}; touch ~/other/a; touch done", shell_wait_for("go")), "background": true}),
            ),
            command_call(&format!("touch go; {}; echo failed; false", shell_wait_for("done"))),
            ("job_stop", json!({"id": 1})),
        ];
        let told = agent(&World::new(), backend, json!({}), &calls);
        let denials: Vec<usize> = told
            .iter()
            .map(|told| told.matches("To allow it").count() + told.matches("No grant").count())
            .collect();
        assert_eq!(denials, [1, 1, 1, 0, 0, 1], "{told:#?}");
        assert_has(&told[2], "--allow-domain @pypi");
    }
}

#[test]
fn an_explanation_does_not_show_the_model_what_is_hidden() {
    if !has_backend("bubblewrap") {
        return;
    }
    let world = World::new();
    world.host("ln -s ~/other/notes.txt ~/link").succeeded();
    let calls = ["link", "gone"].map(|name| ("run_command", json!({"command": format!("cat ~/{name}")})));
    let told = agent(&world, "bubblewrap", json!({}), &calls);
    assert_eq!(told[0].replace("link", "gone"), told[1]);
}
