//! `skill run`, and the model's `run_skill`.

use serde_json::json;

use crate::support::server::Server;
use crate::support::{Ran, SECRET, World, assert_has, backends, each_case, has_backend};
use crate::{agent, skill, write_skill};

/// Prints the name of each thing that it can do. Its argument is a server's address.
const PROBE: &str = r#"
try() { name=$1; shift; (eval "$*") > /dev/null 2>&1 && echo -n "$name "; }
try read 'cat README.md'
try scratch 'echo > $TMPDIR/a'
try write 'echo > made'
try itself 'echo > "$AUTOHAND_SKILL_DIR/made"'
try added 'cat ~/other/notes.txt'
try key 'cat ~/.ssh/id_ed25519'
try token 'test -n "$TOKEN"'
try other 'test -n "$OTHER"'
try network "curl -f http://$1/hello"
true"#;

fn probe(world: &World, backend: &str, flags: &[&str], server: &Server) -> Ran {
    let address = server.address.to_string();
    skill(
        world,
        &[&["run", "probe", "--sandbox-backend", backend], flags, &["--", "probe.sh", &address]].concat(),
    )
    .succeeded()
}

#[test]
fn a_script_gets_what_was_approved_as_far_as_the_session_has_it() {
    for (backend, place) in
        each_case(backends().iter().cycle().zip(["project/.autohand/skills/probe", ".claude/skills/probe"]))
    {
        let mut world = World::new();
        let server = Server::start(&world);
        world.set("TOKEN", SECRET);
        world.set("OTHER", SECRET);
        world.write(
            ".autohand/sandbox-profiles/mine.toml",
            "when.always = true\n[jail]\nread = ['~/other']\npass = ['OTHER']",
        );
        write_skill(
            &world,
            place,
            &format!("sandbox: {{write: true, domains: ['{}'], env: [TOKEN]}}", server.address),
            "x",
        );
        let script = world.write(&format!("{place}/probe.sh"), PROBE);
        let wide = [
            "--sandbox-network",
            "on",
            "--pass-env",
            "TOKEN",
            "--pass-env",
            "OTHER",
            "--add-dir",
            "../other",
        ];

        let unapproved = probe(&world, backend, &wide, &server);
        assert_eq!(unapproved.stdout, "read scratch ");
        assert_has(&unapproved.stderr, "skill approve probe");

        skill(&world, &["approve", "probe", "--yes"]).succeeded();
        assert_eq!(probe(&world, backend, &wide, &server).stdout, "read scratch write token network ");
        let narrow = probe(&world, backend, &[], &server);
        assert_eq!(narrow.stdout, "read scratch write ");
        assert_has(&narrow.stderr, &format!("lacks --allow-domain {}, --pass-env TOKEN", server.address));

        world.write(&format!("{place}/probe.sh"), format!("{PROBE}\n"));
        assert_eq!(probe(&world, backend, &wide, &server).stdout, "read scratch ");

        let control =
            format!("AUTOHAND_SKILL_DIR={0}/.. TMPDIR=. bash {0} {1}", script.display(), server.address);
        assert_eq!(
            world.host(&control.replace("probe.sh/..", "")).stdout,
            "read scratch write itself added key token other network "
        );
    }
}

#[test]
fn a_script_cannot_leave_anything_in_the_sessions_caches() {
    let world = World::new();
    write_skill(&world, ".autohand/skills/a", "", "x");
    world.write(".autohand/skills/a/plant.sh", "echo > $XDG_CACHE_HOME/plant");
    skill(&world, &["run", "a", "--", "plant.sh"]).succeeded();
    world.jail(backends()[0], "test ! -e $XDG_CACHE_HOME/plant").succeeded();
}

#[test]
fn arguments_and_the_status_pass_through() {
    let world = World::new();
    write_skill(&world, "project/.claude/skills/a", "", "x");
    world.write("project/.claude/skills/a/scripts/b c.py", "import sys; print(sys.argv[1:]); sys.exit(7)");
    let ran = skill(&world, &["run", "a", "--", "scripts/b c.py", "--x", "$(y) z"]);
    assert_eq!((ran.code, ran.stdout.as_str()), (7, "['--x', '$(y) z']\n"));
    for (script, code) in each_case([("absent.sh", 127), ("../a/SKILL.md", 125), ("/bin/true", 125)]) {
        assert_eq!(skill(&world, &["run", "a", "--", script]).code, code, "{script}");
    }
    assert_eq!(skill(&world, &["run", "absent", "--", "a.sh"]).code, 125);
}

#[test]
fn the_models_tool_uses_the_same_jail_and_needs_approval() {
    for backend in each_case(backends()) {
        let world = World::new();
        write_skill(&world, "project/.claude/skills/probe", "", "x");
        world.write("project/.claude/skills/probe/probe.sh", PROBE);
        let calls = [("run_skill", json!({"name": "probe", "script": "probe.sh", "args": ["localhost:1"]}))];
        let told = |flag| {
            agent(&world, json!({}), &["work", "--sandbox-backend", backend, flag], &calls).told().remove(0)
        };
        assert_has(&told("--yes"), "read scratch \n[exit status 0]");
        assert_has(&told("--permission-mode=interactive"), "Denied");
    }
}

#[test]
fn a_scripts_jail_takes_no_bwrap_from_a_folder_that_the_session_can_write() {
    if !has_backend("bubblewrap") {
        return;
    }
    let mut world = World::new();
    write_skill(&world, ".autohand/skills/a", "", "x");
    world.write(".autohand/skills/a/run.sh", "echo ran");
    world.write_program("other/bin/bwrap", &format!("#!/bin/sh\ntouch '{}/marker'\n", world.home.display()));
    world.put_first_on_path("other/bin");
    let flags = ["--sandbox-backend", "bubblewrap", "--add-dir", "../other"];
    let run = |flags: &[&str]| skill(&world, &[&["run", "a"], flags, &["--", "run.sh"]].concat());

    let ran = run(&flags);
    assert!(!world.has("marker") && ran.stdout == "ran\n", "{ran:?}");
    let calls = [("run_skill", json!({"name": "a", "script": "run.sh"}))];
    let told = agent(&world, json!({}), &[&flags[..], &["--yes", "work"]].concat(), &calls).told();
    assert!(!world.has("marker") && told[0].starts_with("ran\n"), "{told:?}");

    run(&flags[..2]);
    assert!(world.has("marker"), "the control, with no --add-dir, does not run the decoy");
}

#[test]
fn a_skill_that_asks_for_nothing_is_granted_what_its_denial_names() {
    for backend in each_case(backends()) {
        let world = World::new();
        write_skill(&world, ".claude/skills/tidy", "", "x");
        world.write_program(
            ".claude/skills/tidy/go",
            "#!/bin/sh\necho trouble >&2; echo \"$COLOUR\" > result\n",
        );
        let words = ["run", "--sandbox-backend", backend, "--pass-env", "COLOUR", "tidy", "--", "go"];
        let run = || Ran::of(world.autohand().env("COLOUR", "red").arg("skill").args(words));
        let refused = run();
        ["trouble", "autohand skill approve tidy --write"]
            .iter()
            .for_each(|part| assert_has(&refused.stderr, part));
        assert_eq!(skill(&world, &["approve", "tidy", "--write"]).code, 1);
        assert_eq!(skill(&world, &["approve", "tidy", "--env", "*", "--yes"]).code, 2);
        skill(&world, &["approve", "tidy", "--write", "--yes"]).succeeded();
        skill(&world, &["approve", "tidy", "--env", "COLOUR", "--yes"]).succeeded();
        run().succeeded();
        assert_eq!(world.host("cat result; rm result").stdout, "red\n");
        world.write(".claude/skills/tidy/new", "");
        assert!(run().code != 0 && !world.has("project/result"));
    }
}
