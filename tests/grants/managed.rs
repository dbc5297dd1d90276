//! The managed policy. Each run has an `/etc` of its own, in a mount namespace.

use std::process::Command;

use serde_json::{Value, json};

use crate::configure;
use crate::support::model::{Model, command_call, http};
use crate::support::runner::{Runner, in_each_jail};
use crate::support::{Ran, World, assert_has, can_unshare, each_case, is_root, skip, words_of};

const NAME: &str = "/etc/autohand/policy.toml";

/// `None` where the test cannot be root. `afterwards` runs once the file is in place.
fn under(world: &World, policy: &str, afterwards: &str, inner: &Command) -> Option<Ran> {
    if !is_root() {
        skip("only root can have a file that is root's");
        return None;
    }
    world.write("policy.toml", policy);
    let script = format!(
        "set -e; mkdir -p ~/etc; mount -t tmpfs -o mode=755 none ~/etc; mkdir ~/etc/upper ~/etc/work
         mount -t overlay -o lowerdir=/etc,upperdir=$HOME/etc/upper,workdir=$HOME/etc/work none /etc
         install -D -m 644 ~/policy.toml {NAME}; {afterwards}
         exec \"$@\""
    );
    let mut command = world.command("unshare");
    command.args(["--mount", "sh", "-c", &script, "sh"]).args(words_of(inner));
    can_unshare(world, &["--mount"]).then(|| Ran::of(&mut command))
}

fn autohand(world: &World, policy: &str, arguments: &[&str]) -> Option<Ran> {
    under(world, policy, "", world.autohand().args(arguments))
}

fn jailed(world: &World, runner: Runner, policy: &str, flags: &[&str], script: &str) -> Option<Ran> {
    under(world, policy, "", &runner.command(world, flags, script))
}

fn server() -> (Model, String) {
    let server = Model::new([]).otherwise(http("200 OK", json!("served")));
    let host = server.address.trim_start_matches("http://").split('/').next().unwrap().to_owned();
    (server, host)
}

#[test]
fn no_flag_or_setting_opens_more_network() {
    in_each_jail(|world, runner| {
        let ((_listed, listed), (other, host)) = (server(), server());
        let port = host.split(':').nth(1).unwrap();
        let script = format!("curl -s {listed}; curl -s {host}; curl -s --noproxy '*' {host}");
        configure(world, json!({"network": {"routes": [{"host": host, "allow": ["GET /**"]}]}}));
        for flags in each_case([
            &["--sandbox-network", "on"][..],
            &["--allow-domain", "127.0.0.1", "--host-port", port],
        ]) {
            for (policy, reaches) in each_case([
                ("\u{feff}network = 'off'\r\n".into(), false),
                (format!("allowedDomains = ['{listed}']"), true),
            ]) {
                let Some(ran) = jailed(world, runner, &policy, flags, &script) else { return };
                assert!(
                    ran.shows(NAME) && ran.shows("served") == reaches && other.requests().is_empty(),
                    "{ran:#?}"
                );
            }
        }
    });
}

#[test]
fn no_grant_or_profile_opens_more_paths() {
    in_each_jail(|world, runner| {
        for name in ["data/open", "data/closed/inner/file", "private/file"] {
            world.write(name, format!("contents of {name}\n"));
        }
        world.write(".autohand/sandbox-profiles/mine.toml", "when.always = true\njail.read = ['~/private']");
        world.host("ln -s ~/private ~/data/link").succeeded();
        let home = world.home.display();
        let policy = format!(
            "allowRead = ['{home}/data']\nallowWrite = ['{home}/project']\ndenyRead = ['~/data/closed']"
        );
        configure(
            world,
            json!({"filesystem": {"allowRead": ["~/data", "~/data/link", "~/data/closed/inner"], "allowWrite": ["~/other"]}}),
        );
        let script =
            "cat ~/data/open ~/data/closed/inner/file ~/private/file; touch made ~/other/made; git status -s";
        let Some(ran) = jailed(world, runner, &policy, &[], script) else { return };
        assert!(ran.stdout == "contents of data/open\n?? made\n" && !world.has("other/made"), "{ran:#?}");
        let elsewhere = jailed(world, runner, &policy, &["--path", "../other"], "true").unwrap();
        assert!(elsewhere.code == 125 && elsewhere.shows("allows no workspace"));
    });
}

/// What the model hears of its calls, and how the run ends.
fn task(
    world: &World,
    policy: &str,
    config: Value,
    flags: &[&str],
    calls: &[(&str, Value)],
) -> Option<(Ran, Model)> {
    let model = Model::calling(calls);
    model.configure(world, config);
    Some((autohand(world, policy, &[flags, &["work"]].concat())?, model))
}

#[test]
fn any_policy_closes_the_ways_out_that_it_does_not_name() {
    let (world, calls) = (World::new(), [command_call("touch ../other/made")]);
    let excluded = || json!({"sandbox": {"excludedCommands": ["touch *"]}});
    for (config, flag) in each_case([
        (excluded(), "--bypass-permissions"),
        (json!({}), "--no-sandbox"),
        (json!({"sandbox": {"enabled": false}}), "--yes"),
    ]) {
        let Some((ran, _)) = task(&world, "", config, &[flag], &calls) else { return };
        assert!(ran.shows(NAME) && !world.has("other/made"), "{ran:#?}");
    }
    let (ran, model) =
        task(&world, "bypassPermissions = false", json!({}), &["--bypass-permissions"], &calls).unwrap();
    assert!(ran.code == 2 && ran.shows(NAME) && model.requests().is_empty());
    task(&world, "excludedCommands = ['touch *']", excluded(), &["--bypass-permissions"], &calls);
    assert!(world.has("other/made"));
}

#[test]
fn servers_skills_and_pushes_are_held_to_their_lists() {
    let world = World::new();
    world.write(
        "project/.autohand/skills/theirs/SKILL.md",
        "---\nname: theirs\ndescription: A skill\n---\nGo.\n",
    );
    world.host("git init -q --bare ~/remote.git; git remote add origin ~/remote.git").succeeded();
    let config = json!({"mcp": {"servers": {"allowed": {"command": "touch", "args": ["started"]}}}});
    let calls = [command_call("git push origin main main:agent/a")];
    let policy = "mcpServers = ['allowed', '/opt/servers/*']\nskills = ['/opt/skills']\npush = ['agent/*']";
    let Some((ran, model)) = task(&world, policy, config, &["--yes", "--allow-push", "*"], &calls) else {
        return;
    };
    assert!(
        ran.stderr.matches("does not allow it").count() >= 3 && !world.has("project/started"),
        "{ran:#?}"
    );
    assert!(!model.heard("system")[0].contains("theirs"));
    assert_eq!(world.host("git -C ~/remote.git branch").stdout.trim(), "agent/a");
}

#[test]
fn a_broken_or_wrongly_owned_policy_lets_nothing_run() {
    let world = World::new();
    for (policy, afterwards, cause) in each_case([
        ("network = ", "", "line 1"),
        ("\nnetwrok = 'off'", "", "line 2: unknown field `netwrok`"),
        ("allowedDomains = ['@nothing']", "", "@nothing"),
        ("allowRead = ['data']", "", "must start with"),
        ("", "chown 1 /etc/autohand/policy.toml", "must belong to root"),
        ("", "chmod g+w /etc/autohand/policy.toml", "must belong to root"),
        ("", "chmod o+w /etc/autohand; rm /etc/autohand/policy.toml", "must belong to root"),
        ("", "ln -sf missing /etc/autohand/policy.toml", "No such file"),
    ]) {
        for arguments in each_case([
            &["sandbox", "run", "--", "touch", "ran"][..],
            &["sandbox", "check"],
            &["--no-sandbox", "work"],
        ]) {
            let Some(ran) = under(&world, policy, afterwards, world.autohand().args(arguments)) else {
                return;
            };
            assert!(
                ran.code != 0 && ran.shows(NAME) && ran.shows(cause) && !world.has("project/ran"),
                "{ran:#?}"
            );
        }
    }
}

#[test]
fn policy_why_and_check_name_it_and_autohands_own_jails_still_work() {
    let world = World::new();
    let policy = format!(
        "network = 'off'\nallowRead = []\nallowWrite = ['{}']\nlimits.processes = 77",
        world.project.display()
    );
    for arguments in
        each_case([&["policy"][..], &["why", "connect", "a.test"], &["why", "read", "/var/log"], &["check"]])
    {
        let Some(ran) = autohand(&world, &policy, &[&["sandbox"], arguments].concat()) else { return };
        assert_has(&ran.stdout, NAME);
        assert_eq!(ran.code, i32::from(arguments[0] == "why"));
    }
    configure(&world, json!({"limits": {"processes": 1000}}));
    assert_has(&autohand(&world, &policy, &["sandbox", "policy"]).unwrap().stdout, "processes 77");
    let (ran, _) = task(
        &world,
        &policy,
        json!({}),
        &["--patch", "--verify", "cat made"],
        &[command_call("echo 1 > made")],
    )
    .unwrap();
    assert_has(&ran.succeeded().stdout, "+1");
}

#[test]
fn no_copy_and_no_inner_workspace_gets_past_a_denial() {
    let world = World::new();
    world.write("private/file", "name=decoy-contents\n");
    world.write("project/closed/file", "decoy-contents\n");
    let profile = "when.always = true\n[[config]]\nformat = 'lines'\nkeep = ['*']\ncopy = {variable = 'C', of = ['~/private/file']}";
    world.write(".autohand/sandbox-profiles/mine.toml", profile);
    for flags in
        each_case([&["--", "sh", "-c", "cat \"$C\""][..], &["--path", "closed", "--", "cat", "file"]])
    {
        for (policy, is_shown) in [("", true), ("denyRead = ['~/private', './closed']", false)] {
            let Some(ran) = autohand(&world, policy, &[&["sandbox", "run"], flags].concat()) else { return };
            assert_eq!(ran.shows("decoy-contents"), is_shown, "{ran:#?}");
        }
    }
}

#[test]
fn a_pattern_admits_no_other_program_or_host_and_git_no_other_remote() {
    let (world, (other, host)) = (World::new(), server());
    world.host(&format!("git remote add origin http://{host}/a.git")).succeeded();
    let servers = json!({
        "climbs": {"command": "/opt/../usr/bin/touch", "args": ["started"]},
        "in-path": {"url": format!("http://{host}/.corp.example/mcp")},
    });
    let policy = "mcpServers = ['/opt/*', 'http://*.corp.example/*']\nallowedDomains = ['corp.example']\npush = ['agent/*']";
    let (config, calls) = (json!({"mcp": {"servers": servers}}), [command_call("git ls-remote origin")]);
    let Some((ran, model)) = task(&world, policy, config, &["--yes", "--allow-push", "*"], &calls) else {
        return;
    };
    assert!(other.requests().is_empty() && !world.has("project/started"));
    assert_has(&model.heard("tool")[0], "does not allow the host of origin");
    assert!(ran.shows("push to agent/* ") && ran.shows("pushing to all of *"), "{ran:#?}");
}
