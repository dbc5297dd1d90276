//! What the model sees of skills, and what loading one takes away from the session.

use serde_json::{Value, json};

use crate::support::model::command_call;
use crate::support::server::Server;
use crate::support::{SECRET, World, assert_has, backends, each_case};
use crate::{agent, skill, write_skill};

fn load(name: &str) -> (&'static str, Value) {
    ("load_skill", json!({ "name": name }))
}

#[test]
fn the_model_sees_descriptions_and_loads_the_rest_when_it_needs_to() {
    let world = World::new();
    write_skill(&world, ".claude/skills/pdf", "", "BODY");
    write_skill(&world, ".claude/skills/deploy", "disable-model-invocation: true", "MANUAL");
    world.write(".claude/skills/pdf/docs/forms.md", "FORMS");
    world.write(".claude/skills/pdf/.env", SECRET);
    let file = |file| ("load_skill", json!({"name": "pdf", "file": file}));
    let calls =
        [load("pdf"), file("docs/forms.md"), file(".env"), file("../../../.ssh/id_ed25519"), load("deploy")];
    let run = agent(&world, json!({}), &["work"], &calls);
    let (system, told) = (run.model.heard("system").concat(), run.told());
    assert!(
        system.contains("- pdf: About pdf.") && !system.contains("BODY") && !system.contains("deploy"),
        "{system}"
    );
    assert!(
        told[0].contains("BODY") && told[0].contains("docs/forms.md") && told[1].contains("FORMS"),
        "{told:?}"
    );
    assert!(told[2..].iter().all(|told| told.starts_with("Error")), "{told:?}");

    let asked = agent(&world, json!({}), &["use $deploy, not $PDF"], &[]).model.heard("user").concat();
    assert!(asked.contains("MANUAL") && !asked.contains("BODY"), "{asked}");
}

#[test]
fn allowed_tools_takes_away_and_approves_nothing() {
    let world = World::new();
    write_skill(&world, ".autohand/skills/a", "allowed-tools: [Read, 'Bash(echo:*)']", "x");
    let calls = [
        load("a"),
        command_call("echo one"),
        command_call("echo two; touch made"),
        ("write_file", json!({"path": "made", "contents": ""})),
    ];
    let told = agent(&world, json!({}), &["--yes", "work"], &calls).told();
    assert!(
        told[1].starts_with("one") && told[2..].iter().all(|told| told.contains("allowed-tools")),
        "{told:?}"
    );
    assert!(!world.has("project/made"));
    assert_has(&agent(&world, json!({}), &["work"], &calls).told()[1], "needs a person's approval");
}

#[test]
fn someone_elses_skill_narrows_the_session_for_good() {
    for backend in each_case(backends()) {
        let world = World::new();
        let [approved, other] = [Server::start(&world), Server::start(&world)].map(|server| server.address);
        write_skill(
            &world,
            "project/.claude/skills/theirs",
            &format!("sandbox: {{domains: ['{approved}']}}"),
            "x",
        );
        write_skill(&world, ".autohand/skills/mine", "", "x");
        skill(&world, &["approve", "theirs", "--yes"]).succeeded();
        let config = json!({"sandbox": {"network": {"mode": "on"}, "excludedCommands": ["uname *"]}});
        let fetch = command_call(&format!(
            "curl -fs {approved}/hello && echo ' approved'; curl -fs {other}/hello && echo ' other'; true"
        ));
        let tries = |first: &[(&str, Value)], arguments: &[&str]| {
            let calls = [first, &[fetch.clone(), command_call("uname -s")]].concat();
            let arguments = [arguments, &["--bypass-permissions", "--sandbox-backend", backend]].concat();
            let told = agent(&world, config.clone(), &arguments, &calls).told();
            let [.., fetched, excluded] = &told[..] else { panic!("{told:?}") };
            [
                fetched.contains("hello approved"),
                fetched.contains("hello other"),
                !excluded.starts_with("Denied"),
            ]
        };
        const NARROWED: [bool; 3] = [true, false, false];
        assert_eq!(tries(&[load("mine")], &["work"]), [true; 3]);
        assert_eq!(
            tries(&[("read_file", json!({"path": ".claude/skills/theirs/SKILL.md"}))], &["work"]),
            NARROWED
        );
        assert_eq!(tries(&[], &["use $theirs"]), NARROWED);
        world.host("ln -s .claude/skills link").succeeded();
        assert_eq!(tries(&[("search", json!({"query": ".", "path": "link/theirs"}))], &["work"]), NARROWED);
        assert_eq!(tries(&[load("theirs")], &["work"]), NARROWED);
        assert_eq!(tries(&[], &["--continue", "go on"]), NARROWED);
        world.write("project/.claude/skills/theirs/new", "");
        assert_eq!(tries(&[load("theirs")], &["work"]), [false; 3]);
    }
}
