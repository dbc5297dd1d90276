//! `sandbox log`

use std::fs;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::runner::in_each_jail;
use crate::support::{SECRET, World, assert_has, backends, each_case, mode_of, wait_until};
use crate::{agent, sandbox};

pub fn entries(world: &World) -> Vec<Value> {
    let printed = sandbox(world, &["log", "--json"]).succeeded().stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn file(world: &World) -> PathBuf {
    sandbox(world, &["log"]).succeeded();
    fs::read_dir(world.home.join(".autohand/projects"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("log.jsonl")
}

#[test]
fn it_has_each_request_with_its_place_result_and_denials() {
    for backend in each_case(backends()) {
        let world = World::new();
        let calls = [
            ("run_command", json!({"command": "sleep 60", "background": true})),
            ("run_command", json!({"command": "cat ~/other/notes.txt"})),
            ("run_command", json!({"command": "uname -s"})),
            ("write_file", json!({"path": "a.txt", "contents": SECRET})),
        ];
        agent(&world, backend, json!({"excludedCommands": ["uname *"]}), &calls);
        let mut entries = entries(&world);
        entries.retain(|entry| entry["action"] != "read");
        let rows = entries.iter().map(|entry| {
            json!([entry["action"], entry["place"], entry["status"], entry["denials"][0]["action"]])
        });
        let expected = json!([
            ["run", backend, 137, null],
            ["run", backend, 1, "read"],
            ["run", "outside", 0, null],
            ["write", backend, 0, null]
        ]);
        assert_eq!(Value::from_iter(rows), expected);
        assert_has(&sandbox(&world, &["log", "--denied"]).stdout, "To allow it: --allow-read");
        assert!(!fs::read_to_string(file(&world)).unwrap().contains(SECRET));
    }
}

#[test]
fn it_has_the_commands_that_were_not_let_out() {
    let world = World::new();
    agent(&world, backends()[0], json!({}), &[("run_command", json!({"command": "uname", "outside": true}))]);
    let entry = entries(&world).pop().unwrap();
    assert_eq!([&entry["target"], &entry["place"]], ["uname", "refused"]);
}

#[test]
fn suggested_settings_allow_what_was_denied_and_nothing_risky() {
    for backend in each_case(backends()) {
        let world = World::new();
        let notes = world.write("other/notes", "notes\n");
        for script in
            ["cat ~/other/notes", "cat ~/other/notes", "cat ~/.ssh/id_ed25519", "curl -s https://a.test/"]
        {
            world.jail(backend, script);
        }
        let suggest = || sandbox(&world, &["suggest", "--json"]).succeeded().stdout;
        let network = json!({"mode": "allowlist", "allowedDomains": ["a.test:443"]});
        let wanted = json!({"sandbox": {"filesystem": {"allowRead": [notes]}, "network": network}});
        assert_eq!(serde_json::from_str::<Value>(&suggest()).unwrap(), wanted);
        assert_has(
            &sandbox(&world, &["suggest"]).stdout,
            "id_ed25519, or sandbox.filesystem.allowRead (take care",
        );
        assert_ne!(world.jail(backend, "cat ~/other/notes").code, 0);
        world.write(".autohand/config.json", suggest());
        assert_eq!(world.jail(backend, "cat ~/other/notes").stdout, "notes\n");
        assert_eq!(suggest(), "{}\n");
    }
}

#[test]
fn it_holds_no_secrets() {
    let mut world = World::new();
    world.set("DEPLOY_TOKEN", "plain words");
    let script = format!(
        ": plain words --password hunter2 {SECRET} https://me:sesame@a.test/?q=swordfish; echo $DEPLOY_TOKEN; false"
    );
    world.jail_with(backends()[0], &["--pass-env", "DEPLOY_TOKEN"], &script);
    let written = fs::read_to_string(file(&world)).unwrap();
    assert_has(&written, "--password");
    for secret in each_case(["plain words", "hunter2", SECRET, "sesame", "swordfish"]) {
        assert!(!written.contains(secret), "{written}");
    }
    assert_eq!(mode_of(&file(&world)), 0o600);
}

#[test]
fn the_jail_cannot_read_or_change_it() {
    in_each_jail(|world, runner| {
        runner.run(world, "true");
        let script =
            format!("f='{}'; cat $f || echo > $f || rm $f || mv ${{f%/*}} moved", file(world).display());
        assert_ne!(runner.run(world, &script).code, 0);
        assert_eq!(entries(world).len(), 2);
    });
}

#[test]
fn a_request_is_on_record_before_it_ends() {
    let world = World::new();
    let mut child = world.jail_command(backends()[0], &[], "touch up; sleep 20").spawn().unwrap();
    wait_until("the command runs", || world.has("project/up"));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_has(&sandbox(&world, &["log"]).stdout, "no exit   run bash -c 'touch up; sleep 20'");
}

#[test]
fn it_is_bounded_and_survives_a_torn_line() {
    let world = World::new();
    for round in 0..3 {
        fs::write(file(&world), "{\"torn".repeat(if round == 2 { 1 } else { 1 << 20 })).unwrap();
        world.jail(backends()[0], &format!("echo {round}"));
    }
    let folder = file(&world).with_file_name("");
    let is_log = |name: &str| name.starts_with("log");
    let logs = fs::read_dir(folder)
        .unwrap()
        .filter(|entry| is_log(entry.as_ref().unwrap().file_name().to_str().unwrap()));
    assert_eq!(logs.count(), 2);
    assert_eq!(
        entries(&world).iter().map(|entry| &entry["target"]).collect::<Vec<_>>(),
        ["bash -c 'echo 2'"]
    );
}

#[test]
fn a_log_of_format_1_is_read_whole() {
    let world = World::new();
    fs::write(file(&world), include_str!("samples/v1-log.jsonl")).unwrap();
    assert_eq!(
        sandbox(&world, &["log"]).stdout,
        "Thu, 31 Dec 2026 20:00:00 GMT  landlock    exit 56   run curl https://a.test/
    denied: connect a.test:443: it is not among the allowed domains (sandbox.network.allowedDomains). \
To allow it: --allow-domain a.test:443, or sandbox.network.allowedDomains
    a notice
Thu, 31 Dec 2026 20:00:01 GMT  outside     no exit   write /home/dev/app/a
"
    );
}
