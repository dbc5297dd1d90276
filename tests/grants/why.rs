//! `sandbox why`, and the list of stripped variables.

use serde_json::{Value, json};

use crate::support::{SECRET, World, assert_has, backends, each_case};
use crate::{configure, sandbox};

#[test]
fn its_answer_about_a_file_is_the_jails() {
    let world = World::new();
    world.write("project/private/a", "a");
    world.write("project/frozen", "a");
    world.write("shared/a", "a");
    world.host("ln -s ~/other/notes.txt out; ln -s README.md in").succeeded();
    let filesystem = json!({"denyRead": ["./private"], "denyWrite": ["./frozen"], "allowRead": ["~/shared"]});
    configure(&world, json!({ "filesystem": filesystem }));
    let paths = "README.md in out private/a frozen .git/config .git/HEAD ../shared/a ../other/notes.txt \
        ../.ssh/id_ed25519 ../.autohand/config.json /dev/null";
    for (action, operator) in each_case([("read", "<"), ("write", ">>")]) {
        let said =
            paths.split(' ').map(|path| format!("{path} {}\n", sandbox(&world, &["why", action, path]).code));
        let said: String = said.collect();
        for backend in each_case(backends()) {
            let script =
                format!("for path in {paths}; do (: {operator} $path) 2> /dev/null; echo $path $?; done");
            assert_eq!(said, world.jail(backend, &script).stdout, "{action} on {backend}");
        }
    }
}

#[test]
fn it_gives_the_rule_its_source_and_the_grant() {
    let mut world = World::new();
    world.write("project/.env", SECRET);
    world.write_program("other/tool", "");
    world.set("APP_TOKEN", SECRET);
    let network = json!({"mode": "allowlist", "allowedDomains": ["*.a.test"], "hostPorts": [5432]});
    configure(
        &world,
        json!({"network": network, "filesystem": {"denyRead": ["./private"]}, "excludedCommands": ["git push *"]}),
    );
    for (action, target, allowed, source, grant) in each_case([
        (
            "read",
            "private/a",
            false,
            "setting sandbox.filesystem.denyRead",
            "out of sandbox.filesystem.denyRead",
        ),
        ("read", ".env", false, "secret file", "--allow-read"),
        ("read", "~/.aws/credentials", false, "the home folder", "--allow-read"),
        ("read", "/usr/bin/env", true, "profile base", ""),
        ("write", "/etc/hosts", false, "profile base", ""),
        ("write", "~/new.txt", false, "the home folder", "outside the sandbox, and add it"),
        ("write", ".autohand/settings.json", false, "an editor or an agent runs", "allowWrite"),
        ("connect", "https://x.a.test/b", true, "sandbox.network.allowedDomains", ""),
        ("connect", "a.test", false, "sandbox.network.allowedDomains", "--allow-domain a.test:443"),
        ("connect", "localhost:5432", true, "sandbox.network.hostPorts", ""),
        ("connect", "localhost:6379", false, "network mode allowlist", "--host-port 6379"),
        ("connect", "~/other/a.sock", false, "the default", "sandbox.network.unixSockets"),
        ("run", "git push origin", true, "sandbox.excludedCommands", ""),
        ("run", "git status", true, "the default", ""),
        ("run", "../other/tool --help", false, "the home folder", "--allow-read"),
        ("env", "APP_TOKEN", false, "the default", "--pass-env APP_TOKEN"),
        ("env", "PATH", true, "profile", ""),
    ]) {
        let ran = sandbox(&world, &["why", "--json", action, target]);
        let answer: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!((ran.code, &answer["allowed"]), (i32::from(!allowed), &json!(allowed)), "{answer}");
        assert_has(answer["source"].as_str().unwrap(), source);
        assert_eq!(answer["grant"].is_null(), grant.is_empty(), "{answer}");
        assert_has(answer["grant"].as_str().unwrap_or_default(), grant);
    }
    assert_has(&sandbox(&world, &["why", "run", "make && git push origin"]).stdout, "Split the line");
    assert_eq!(sandbox(&world, &["why", "connect", "a b"]).code, 2);
}

#[test]
fn stripped_variables_are_listed_by_name() {
    let mut world = World::new();
    world.set("APP_TOKEN", SECRET);
    world.set("APP_MODE", "test");
    assert_eq!(sandbox(&world, &["policy", "--stripped", "--pass-env", "APP_MODE"]).stdout, "APP_TOKEN\n");
}
