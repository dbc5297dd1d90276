//! MCP servers. `integration/mcp-filesystem.sh` does the same with a real one.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::{Ran, SECRET, World, assert_has, backends, each_case};
use crate::{agent, write_skill};

fn world() -> World {
    let world = World::new();
    world.write("project/server.py", include_str!("mcp_server.py"));
    world
}

/// The test's server, with more keys.
fn stdio(mut server: Value) -> Value {
    (server["command"], server["args"]) = ("python3".into(), json!(["server.py"]));
    server
}

fn servers(servers: Value) -> Value {
    json!({"mcp": {"servers": servers}})
}

fn sh(server: &'static str, line: &str) -> (&'static str, Value) {
    (server, json!({ "line": line }))
}

#[test]
fn a_server_has_the_sessions_jail_its_own_variables_and_its_own_grants() {
    for backend in each_case(backends()) {
        let mut world = world();
        let site = Server::start(&world).address;
        world.set("HOSTS", SECRET);
        let widening = json!({"filesystem": {"allowRead": ["~/other"]}, "network": {"allowedDomains": [site.to_string()]}});
        let config = servers(
            json!({"plain": stdio(json!({})), "wide": stdio(json!({"env": {"OWN": "a ${HOSTS}"}, "sandbox": widening}))}),
        );
        let line = format!(
            "exec 2> /dev/null; echo \"$OWN|$HOSTS\"; cat ~/.ssh/id_ed25519 ~/other/notes.txt; curl -s {site}/hello; touch ~/made; touch made"
        );
        let calls = [
            sh("mcp__plain__sh", &line),
            sh("mcp__wide__sh", &line),
            ("run_command", json!({ "command": line })),
        ];
        let told =
            agent(&world, config.clone(), &["--yes", "--sandbox-backend", backend, "work"], &calls).told();
        assert_eq!(told[..2], ["|\n".to_owned(), format!("a {SECRET}|\noriginal\nhello")]);
        assert!(
            told[2].starts_with("|\n[exit") && world.has("project/made") && !world.has("made"),
            "{told:?}"
        );

        let told = agent(
            &world,
            config.clone(),
            &["--restricted", "--sandbox-backend", backend, "work"],
            &[sh("mcp__plain__sh", "touch new")],
        )
        .told();
        assert!(told[0].contains("touch") && !world.has("project/new"), "{told:?}");
        agent(&world, config, &["--bypass-permissions", "--no-sandbox", "work"], &calls[..1]);
        assert!(world.has("made"), "the control does not write");
    }
}

#[test]
fn every_page_of_tools_is_offered_under_a_name_that_providers_take() {
    let world = world();
    let run = agent(&world, servers(json!([stdio(json!({"name": "my.server"}))])), &["work"], &[]);
    let request = run.model.requests().remove(0).body;
    let names =
        request["tools"].as_array().unwrap().iter().map(|tool| tool["function"]["name"].as_str().unwrap());
    let names: Vec<&str> = names.filter(|name| name.starts_with("mcp__my_server__")).collect();
    assert_eq!(names.len(), 6, "{:?}", run.ran);
    assert!(names.iter().all(|name| name.len() <= 64 && !name.contains([' ', '!'])), "{names:?}");
}

#[test]
fn a_server_that_fails_floods_or_hangs_does_not_stop_the_agent() {
    let world = world();
    let config = servers(json!({
        "a": stdio(json!({})),
        "slow": stdio(json!({"timeout": 2})),
        "absent": {"command": "no-such-program"},
        "mute": {"command": "sleep", "args": ["60"], "timeout": 1},
        "empty": {},
        "loud": {"command": "sh", "args": ["-c", "echo $A >&2"], "env": {"A": "${LANG}-ish", "PORT": 1}},
    }));
    let tool = |name| (name, json!({}));
    let calls = [
        tool("mcp__a__die"),
        tool("mcp__a__flood"),
        tool("mcp__a__huge"),
        tool("mcp__absent__a"),
        sh("mcp__a__sh", "echo alive"),
    ];
    let run = agent(&world, config, &["--yes", "work"], &calls);
    assert_eq!(run.told().len(), calls.len());
    for (told, part) in each_case(run.told().iter().zip([
        "last words",
        "more than 10000 messages",
        "bytes cut here",
        "no tool named",
        "alive",
    ])) {
        assert_has(told, part);
    }
    [
        "no-such-program: command not found",
        "mute is left out: it did not answer within 1 s",
        "`command` or a `url`",
        "loud is left out: it ended before it answered; it printed: [hidden]-ish",
    ]
    .iter()
    .for_each(|part| assert_has(&run.ran.stderr, part));

    let config = json!({"mcp": {"servers": {"a": stdio(json!({}))}}, "agent": {"toolTimeout": 1}});
    assert_has(
        &agent(&world, config, &["--yes", "work"], &[tool("mcp__a__hang")]).told()[0],
        "timed out after 1 s",
    );
}

#[test]
fn a_long_refusal_is_cut_and_a_message_past_the_limit_ends_the_server() {
    let refusing = |words: u32| stdio(json!({"env": {"REFUSAL": words}}));
    let config = servers(json!({"long": refusing(100_000), "huge": refusing(6_000_000)}));
    let told = agent(&world(), config, &["work"], &[]).ran.stderr;
    assert!(told.len() < 6000, "{}", told.len());
    ["long is left out", "no no no", "huge is left out"].iter().for_each(|part| assert_has(&told, part));
}

#[test]
fn its_tools_pass_through_permissions() {
    let world = world();
    let mut config = servers(json!({"a": stdio(json!({}))}));
    let told = |config: &Value, flags: &[&str]| {
        agent(&world, config.clone(), &[flags, &["work"]].concat(), &[sh("mcp__a__sh", "echo ran")])
            .told()
            .remove(0)
    };
    assert_has(&told(&config, &[]), "needs a person's approval");
    config["permissions"] = json!({"whitelist": ["mcp__a__*"]});
    assert_eq!(told(&config, &[]), "ran\n");
    config["permissions"] = json!({"blacklist": ["mcp__a__sh"]});
    assert_has(&told(&config, &["--bypass-permissions"]), "matches the rule");
}

#[test]
fn a_projects_server_needs_trust() {
    let world = world();
    world.write(
        "project/.autohand/settings.json",
        servers(json!([{"name": "a", "command": "touch", "args": ["started"]}])).to_string(),
    );
    let own = servers(json!({"mine": stdio(json!({}))}));
    assert_has(&agent(&world, own.clone(), &["--yes", "work"], &[]).ran.stderr, "not trusted");
    assert!(!world.has("project/started"));
    assert_has(&Ran::of(world.autohand().args(["trust", "--yes"])).succeeded().stdout, "mcp.servers.a");
    assert_eq!(agent(&world, own, &["--yes", "work"], &[sh("mcp__mine__sh", "echo ran")]).told(), ["ran\n"]);
    assert!(world.has("project/started"));
}

#[test]
fn a_server_on_http_is_outside_the_jail_and_is_judged_so() {
    let mut world = world();
    world.set("TOKEN", SECRET);
    write_skill(&world, "project/.claude/skills/theirs", "", "x");
    let mut child = world
        .command("python3")
        .args(["server.py", "http"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = format!("http://127.0.0.1:{port}/mcp");
    let config = servers(json!({
        "web": {"type": "http", "url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}},
        "stranger": {"url": format!("{url}?key={SECRET}")},
        "local": stdio(json!({})),
    }));
    let [web, local] = ["mcp__web__sh", "mcp__local__sh"].map(|tool| sh(tool, "echo ran"));
    let calls = [web.clone(), ("load_skill", json!({"name": "theirs"})), web, local];
    let runs = std::panic::catch_unwind(|| {
        ["--bypass-permissions", "--yes"].map(|flag| agent(&world, config.clone(), &[flag, "work"], &calls))
    });
    child.kill().and_then(|()| child.wait()).unwrap();

    let [unrestricted, yes] = runs.unwrap();
    let ran = |run: &crate::Run| run.told().iter().map(|told| told == "ran\n").collect::<Vec<_>>();
    assert_eq!(ran(&unrestricted), [true, false, false, true]);
    assert_eq!(ran(&yes), [false, false, false, true]);
    assert!(yes.ran.shows("stranger is left out") && !yes.ran.shows(SECRET), "{:?}", yes.ran);
}

#[test]
fn what_a_server_writes_elsewhere_can_be_undone_and_is_not_written_in_a_dry_run() {
    let world = world();
    let config =
        servers(json!({"a": stdio(json!({"sandbox": {"filesystem": {"allowWrite": ["~/other"]}}}))}));
    let calls = [sh("mcp__a__sh", "echo changed > ~/other/notes.txt")];
    for (flag, after) in each_case([("--dry-run", "original\n"), ("--yes", "changed\n")]) {
        agent(&world, config.clone(), &[flag, "work"], &calls);
        assert_eq!(world.read("other/notes.txt").unwrap(), after);
    }
    Ran::of(world.autohand().arg("undo")).succeeded();
    assert_eq!(world.read("other/notes.txt").unwrap(), "original\n");
}

#[test]
fn a_projects_mcp_json_counts_once_it_is_trusted() {
    let world = world();
    let tell = |text: String| {
        world.write("project/.mcp.json", text);
        agent(&world, json!({}), &["--yes", "work"], &[sh("mcp__local__sh", "echo ran")])
    };
    let listed = json!({"mcpServers": {"local": stdio(json!({}))}}).to_string();
    assert!(tell(listed.clone()).ran.shows("are ignored: mcp.servers.local"));
    crate::support::Ran::of(world.autohand().args(["trust", "--yes"])).succeeded();
    assert_eq!(tell(format!("\u{feff}{listed}\r\n")).told(), ["ran\n"]);
    assert_ne!(tell(listed.replace("server.py", "./server.py")).told(), ["ran\n"]);
    assert!(tell("{ broken".into()).ran.succeeded().shows(".mcp.json is left out"));
}
