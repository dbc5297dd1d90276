//! Where Seatbelt goes its own way. Its policy can be made on any system, and its jail only on a Mac.

use std::net::TcpListener;

use serde_json::Value;

use crate::support::runner::{Runner, holds, python};
use crate::support::{Ran, SECRET, World, each_case, on_macos, skip};

const JAIL: Runner = Runner::Jail("seatbelt");

fn policy(world: &World) -> Ran {
    Ran::of(world.autohand().args(["sandbox", "policy", "--json", "--sandbox-backend", "seatbelt"]))
}

fn access_to(world: &World, name: &str) -> Vec<String> {
    let policy: Value = serde_json::from_str(&policy(world).succeeded().stdout).unwrap();
    let rules = policy["rules"].as_array().unwrap().iter();
    let own = rules.filter(|rule| rule["path"].as_str() == world.home.join(name).to_str());
    own.map(|rule| rule["access"].as_str().unwrap().into()).collect()
}

#[test]
fn a_token_in_the_repositorys_config_stops_the_start_with_the_remedy() {
    for setting in each_case([
        "remote.origin.url https://ci:$SECRET@example.com/a.git",
        "http.https://example.com/.extraheader \"AUTHORIZATION: basic $SECRET\"",
        "credential.helper \"!echo password=$SECRET\"",
    ]) {
        let world = World::new();
        world.host(&format!("SECRET={SECRET}; git config {setting}")).succeeded();
        let ran = Ran::of(&mut world.jail_command("seatbelt", &[], "cat .git/config"));
        assert!(ran.code == 125 && ran.shows("persist-credentials: false") && !ran.shows(SECRET), "{ran:?}");
    }
}

#[test]
fn a_config_without_a_token_stays_readable() {
    let world = World::new();
    let prepare = "git config credential.helper osxkeychain; git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib
        git -c protocol.file.allow=always submodule -q add ../lib lib";
    world.host(prepare).succeeded();
    for config in each_case(["project/.git/config", "project/.git/modules/lib/config"]) {
        assert_eq!(access_to(&world, config), ["read-only"]);
    }
}

#[test]
fn a_tools_config_is_shown_as_it_is_or_not_at_all() {
    let world = World::new();
    world.write("project/Cargo.toml", "");
    world.write(".cargo/config.toml", "[alias]\nwho = ['version']\n");
    assert_eq!(
        (access_to(&world, ".cargo/config.toml"), policy(&world).stderr),
        (vec!["read".into()], "".into())
    );

    world
        .write(".cargo/config.toml", format!("[alias]\nwho = ['version']\n[registry]\ntoken = '{SECRET}'\n"));
    assert_eq!(access_to(&world, ".cargo/config.toml"), ["stand-in"]);
    assert!(policy(&world).stderr.contains("does without the settings in"));
}

#[test]
fn the_profiles_rules_for_macos_apply_there_alone() {
    let world = World::new();
    world.write("project/pyproject.toml", "");
    world.write("Library/Python/3.13/lib/x", "");
    assert_eq!(access_to(&world, "Library/Python"), ["read"]);
    let elsewhere = Ran::of(world.autohand().args(["sandbox", "policy", "--sandbox-backend", "landlock"]));
    assert!(!elsewhere.succeeded().shows("Library/Python"));
}

#[test]
fn why_knows_what_seatbelt_does_with_ports_and_dotenv_files() {
    let world = World::new();
    world.write("project/.env", SECRET);
    let why = |network: &str, question: [&str; 2]| {
        world.write(".autohand/config.json", format!(r#"{{"sandbox": {{"network": {{{network}}}}}}}"#));
        Ran::of(world.autohand().args(["sandbox", "why", "--sandbox-backend", "seatbelt"]).args(question))
    };
    let connect = ["connect", "localhost:3000"];
    assert!(why("", connect).shows("own servers need sandbox.network.publishPorts"));
    why(r#""publishPorts": [3000]"#, connect).succeeded();
    why(r#""sharedLoopback": true"#, connect).succeeded();
    assert!(why("", ["read", ".env"]).shows("it is hidden"));

    world.write("project/.autohand/settings.json", r#"{"sandbox": {"network": {"sharedLoopback": true}}}"#);
    assert_eq!(why("", connect).code, 1, "an untrusted project opened the host's ports");
}

#[test]
fn the_jails_servers_need_their_port_named_or_the_loopback_shared() {
    if !on_macos() {
        return skip("it needs macOS");
    }
    let world = World::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let serves = |network: &str| {
        world.write(".autohand/config.json", format!(r#"{{"sandbox": {{"network": {{{network}}}}}}}"#));
        let program = format!(
            "from socket import *\ns = create_server(('127.0.0.1', {port})); create_connection(('localhost', {port}))"
        );
        JAIL.run(&world, &python(&program)).code == 0
    };
    assert!(
        !serves("") && serves(&format!(r#""publishPorts": [{port}]"#)) && serves(r#""sharedLoopback": true"#)
    );
}

#[test]
fn git_works_beside_a_denied_dotenv_file_and_does_not_take_it_for_deleted() {
    if !on_macos() {
        return skip("it needs macOS");
    }
    let world = World::new();
    world
        .host(&format!(
            "echo A=1 > .env; git add .env; git commit -qm env; echo {SECRET} | tee .env .env.local"
        ))
        .succeeded();
    JAIL.run(&world, "set -e; git status; echo x > f; git add -A; git commit -qam f").succeeded();
    assert_eq!(world.host("git show HEAD:.env HEAD:f").stdout, "A=1\nx\n");
}

#[test]
fn a_limit_that_comes_too_late_for_a_command_ends_the_jail() {
    if !on_macos() {
        return skip("it needs macOS");
    }
    let world = World::new();
    let paused = JAIL.pause_between(&world, "", "sleep 30; cat .e*");
    world.write("project/.env", SECRET);
    let ran = paused.resume();
    assert!(ran.shows("Seatbelt cannot change the rules") && !ran.shows(SECRET));
}

#[test]
fn a_plant_cannot_be_locked_in_place() {
    if !on_macos() {
        return skip("it needs macOS");
    }
    for lock in each_case(["chflags uchg $hook ${hook%/*}", "/bin/chmod +a 'everyone deny delete' $hook"]) {
        holds(|world, runner| {
            runner.run(
                world,
                &format!("git init -q new; hook=new/.git/hooks/pre-push; echo x > $hook; {lock}"),
            );
            let is_planted = world.has("project/new/.git/hooks/pre-push");
            world.host("chflags -R nouchg new; /bin/chmod -RN new");
            is_planted
        });
    }
}

#[test]
fn apples_own_tools_find_a_temp_folder() {
    if !on_macos() {
        return skip("it needs macOS");
    }
    let script =
        "set -e; PATH=/usr/bin:/bin; cd $(mktemp -d); git init -q; echo 'int main(){}' > a.c; make a; ./a";
    assert_eq!(JAIL.run(&World::new(), script).succeeded().stderr, "");
}

#[test]
fn a_folder_with_a_hosts_socket_cannot_be_moved() {
    let world = World::new();
    world.write("project/run/pid", "");
    let _socket = std::os::unix::net::UnixListener::bind(world.home.join("project/run/s")).unwrap();
    assert_eq!(access_to(&world, "project/run"), ["pinned"]);
}
