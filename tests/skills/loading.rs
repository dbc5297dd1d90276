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
fn allowed_tools_approves_for_a_trusted_skill_and_restricts_none() {
    let world = World::new();
    let tools = "allowed-tools: [Read, 'Bash(echo:*)', 'Bash(uname *)']";
    [".autohand/skills/mine", ".claude/skills/theirs"]
        .iter()
        .for_each(|it| write_skill(&world, it, tools, "x"));
    let ran = |name, flags: &[&str]| {
        let calls =
            [load(name), command_call("echo one"), command_call("echo two; true"), command_call("uname -s")];
        let config = json!({"sandbox": {"excludedCommands": ["uname *"]}});
        let told = agent(&world, config, &[flags, &["work"]].concat(), &calls).told();
        [1, 2, 3].map(|call| !told[call].starts_with("Denied"))
    };
    assert_eq!(ran("mine", &[]), [true, false, false]);
    assert_eq!(ran("theirs", &[]), [false; 3]);
    assert_eq!(ran("theirs", &["--yes"]), [true, true, false]);
    assert_has(
        &skill(&world, &["approve", "theirs", "--trust", "--yes"]).stdout,
        "have run_command:echo * run unasked",
    );
    assert_eq!(ran("theirs", &[]), [true, false, false]);
    assert_eq!(ran("theirs", &["--bypass-permissions"]), [true; 3]);
    world.write(".claude/skills/theirs/new", "");
    assert_eq!(ran("theirs", &[]), [false; 3]);
}

#[test]
fn a_skills_own_lines_run_in_the_session_and_leave_their_results_there() {
    for (backend, folder) in
        each_case(backends().iter().flat_map(|&it| [(it, ".claude"), (it, "project/.agents")]))
    {
        let world = World::new();
        write_skill(&world, &format!("{folder}/skills/pdf"), "", "Run ${CLAUDE_SKILL_DIR}/scripts/fill.py");
        let script = "import sys\nfrom scripts import helper\nopen(sys.argv[1], 'w').write(helper.TEXT)";
        for (name, text) in
            [("scripts/fill.py", script), ("scripts/helper.py", "TEXT = 'filled'"), (".env", SECRET)]
        {
            world.write(&format!("{folder}/skills/pdf/{name}"), text);
        }
        let calls = [
            load("pdf"),
            command_call(
                "python3 -B scripts/fill.py out && timeout 20 python3 -B ./scripts/fill.py $TMPDIR/out; \
                 python3 -Bu -m scripts.fill more; cat out $TMPDIR/out more",
            ),
            command_call("cat $AUTOHAND_SKILLS/pdf/.env; touch $AUTOHAND_SKILLS/pdf/x && echo WROTE"),
            command_call(
                "mkdir -p a/scripts; cd a; echo 'print(1 + 1)' > scripts/fill.py; python3 scripts/fill.py",
            ),
        ];
        let flags = ["--yes", "--sandbox-network", "on", "--sandbox-backend", backend, "work"];
        let told = agent(&world, json!({}), &flags, &calls).told();
        assert!(
            told[0].contains("/pdf/scripts/fill.py") && told[1].starts_with("filledfilledfilled"),
            "{told:?}"
        );
        assert!(
            !told[2].contains(SECRET) && !told[2].contains("WROTE") && told[3].starts_with('2'),
            "{told:?}"
        );
    }
}

#[test]
fn an_allowlist_is_narrowed_without_ending_the_jobs() {
    for backend in each_case(backends()) {
        let world = World::new();
        let address = Server::start(&world).address;
        write_skill(&world, ".claude/skills/theirs", "", "x");
        let fetch = command_call(&format!("curl -fs {address}/hello"));
        let job = ("run_command", json!({"command": "sleep 600", "background": true}));
        let calls = [job, fetch.clone(), load("theirs"), fetch, ("job_output", json!({"id": 1}))];
        let flags = ["--yes", "--allow-domain", &address.to_string(), "--sandbox-backend", backend, "work"];
        let told = agent(&world, json!({}), &flags, &calls).told();
        assert!(told[1].starts_with("hello") && !told[3].starts_with("hello"), "{told:?}");
        assert!(
            told[2].contains("the network was narrowed") && told[4].contains("still running"),
            "{told:?}"
        );
    }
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
