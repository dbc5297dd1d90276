//! What a project's settings do to the jail.

use std::fs;

use crate::support::{Ran, SECRET, World, assert_has, backends, binary, each_case};
use crate::{HIDES_PLAN, LOCAL, SHARED, SHOWS_KEYS, autohand, reads_key, trust};

const KEPT: &str = "no longer have these restrictions";

fn with_plan() -> World {
    let world = World::new();
    world.write("project/plan.txt", SECRET);
    world
}

#[test]
fn what_tightens_applies_and_what_loosens_waits_for_trust() {
    let settings = r#"{"sandbox": {"passEnv": ["TOKEN"], "filesystem": {
        "denyRead": ["plan.txt"], "allowRead": ["~/.ssh"], "allowWrite": ["~/other"]}}}"#;
    let script = "sed s/^/plan:/ plan.txt; sed s/^/key:/ ~/.ssh/id_ed25519; echo $TOKEN; touch ~/other/new";
    for backend in each_case(backends()) {
        let mut world = with_plan();
        world.set("TOKEN", "passed");
        assert!(world.jail(backend, script).shows("plan:decoy"));

        world.write(SHARED, settings);
        let ran = world.jail(backend, script);
        assert!(!ran.shows(SECRET) && !ran.shows("passed") && !world.has("other/new"), "{ran:?}");
        let keys = "sandbox.filesystem.allowRead, sandbox.filesystem.allowWrite, sandbox.passEnv";
        assert_has(&ran.stderr, &format!("ignored: {keys}. Run `autohand trust`"));

        trust(&world);
        let ran = world.jail(backend, script);
        assert!(ran.shows("key:decoy") && ran.shows("passed") && world.has("other/new"), "{ran:?}");
        assert!(!ran.shows("plan:decoy") && !ran.shows("autohand trust"), "{ran:?}");
    }
}

#[test]
fn any_change_to_either_file_lapses_the_trust() {
    let world = World::new();
    world.write(SHARED, SHOWS_KEYS);
    trust(&world);
    world.write(SHARED, format!("{SHOWS_KEYS} "));
    assert!(!reads_key(&world));
    world.write(SHARED, SHOWS_KEYS);
    assert!(reads_key(&world));
    world.write(LOCAL, "{}");
    assert!(!reads_key(&world));
}

#[test]
fn trust_is_for_one_workspace_and_can_be_revoked() {
    let mut world = World::new();
    world.write(SHARED, SHOWS_KEYS);
    trust(&world);
    world.host("cp -r . ../copy").succeeded();
    world.cwd = world.home.join("copy");
    assert!(!reads_key(&world));

    world.cwd = world.project.join(".autohand");
    assert!(reads_key(&world));
    assert_has(&autohand(&world, &["trust", "--revoke"]).succeeded().stdout, "no longer trusted");
    assert!(!reads_key(&world));
}

#[test]
fn the_flag_trusts_for_one_run() {
    let world = World::new();
    world.write(SHARED, SHOWS_KEYS);
    assert!(world.jail_with("auto", &["--trust-project"], "cat ~/.ssh/id_ed25519").shows(SECRET));
    assert!(!reads_key(&world));
}

#[test]
fn a_rule_that_the_jail_removes_applies_until_the_user_agrees() {
    for backend in each_case(backends()) {
        for removal in each_case(["rm .autohand/settings.json", "mv .autohand away"]) {
            let world = with_plan();
            world.write(SHARED, HIDES_PLAN);
            world.host("git add .autohand && git commit -qm settings").succeeded();
            world.jail(backend, removal).succeeded();
            assert_eq!(world.read(SHARED).unwrap_or_default(), "", "{backend}: {removal}");

            let ran = world.jail(backend, "cat plan.txt");
            assert!(!ran.shows(SECRET) && ran.shows(KEPT) && ran.shows("./plan.txt"), "{ran:?}");
            assert_has(
                &trust(&world).stdout,
                "trust drops them:\n  sandbox.filesystem.denyRead += \"./plan.txt\"",
            );
            let ran = world.jail(backend, "cat plan.txt");
            assert!(ran.shows(SECRET) && !ran.shows(KEPT), "{ran:?}");
        }
    }
}

#[test]
fn going_back_to_trusted_content_does_not_drop_a_later_rule() {
    let world = with_plan();
    world.write(SHARED, SHOWS_KEYS);
    trust(&world);
    world.write(LOCAL, HIDES_PLAN);
    world.jail("auto", "true");
    fs::remove_file(world.home.join(LOCAL)).unwrap();
    assert!(reads_key(&world) && !world.jail("auto", "cat plan.txt").shows(SECRET));
    trust(&world);
    assert!(world.jail("auto", "cat plan.txt").shows(SECRET));
}

#[test]
fn the_jail_cannot_trust_for_the_user() {
    for backend in each_case(backends()) {
        let world = World::new();
        world.write(SHARED, SHOWS_KEYS);
        Ran::of(world.command("cp").arg(binary()).arg("autohand")).succeeded();
        world.jail(backend, "./autohand --version").succeeded();
        assert_eq!(world.jail(backend, "./autohand trust --yes").code, 2);
        assert!(!reads_key(&world));
        world.host("./autohand trust --yes").succeeded();
        assert!(reads_key(&world));
    }
}

#[test]
fn a_project_cannot_hide_git_from_the_guard() {
    let git = which::which("git").unwrap();
    let settings = serde_json::json!({"sandbox": {"filesystem": {"denyRead": [git]}}});
    for backend in each_case(backends()) {
        let world = World::new();
        world.write(SHARED, settings.to_string());
        world.write("project/.env", SECRET);
        world.host("cp \"$(command -v git)\" git").succeeded();
        let ran = world.jail(backend, "./git -c core.attributesFile=/dev/null add -f .env").succeeded();
        assert!(ran.shows("ignored: sandbox.filesystem.denyRead") && ran.shows("It was taken out again"));
        assert!(!world.host("git ls-files").shows(".env"));
    }
}

#[test]
fn every_sandbox_command_reads_the_project() {
    let world = World::new();
    world.write(SHARED, HIDES_PLAN);
    world.write(LOCAL, r#"{"sandbox": {"enabled": false}}"#);
    let policy = autohand(&world, &["sandbox", "policy"]).succeeded();
    assert_has(&policy.stdout, "project/plan.txt");
    for ran in each_case([policy, autohand(&world, &["sandbox", "check"]).succeeded()]) {
        assert_has(&ran.stderr, "ignored: sandbox.enabled.");
    }
    assert_has(
        &autohand(&world, &["sandbox", "check", "--trust-project"]).stdout,
        "sandbox.enabled is false",
    );
}

#[test]
fn a_wildcard_in_the_workspace_needs_no_trust_and_leaves_git_alone() {
    let settings =
        r#"{"sandbox": {"filesystem": {"denyRead": ["**/*.txt", ".g*"], "denyWrite": ["**/*.lock"]}}}"#;
    for backend in each_case(backends()) {
        let world = with_plan();
        world.write(SHARED, settings);
        world.host("touch Cargo.lock .gitignore; ln -s \"$(command -v git)\" git.txt").succeeded();
        let ran = world.jail(backend, "cat plan.txt; git commit -q --allow-empty -m jail").succeeded();
        assert!(!ran.shows(SECRET) && !ran.shows("autohand trust"), "{ran:?}");
        for reaching in each_case(["{.git,a}", "~/*", "*/../../x", "**/.git/config"]) {
            world.write(
                SHARED,
                serde_json::json!({"sandbox": {"filesystem": {"denyRead": [reaching]}}}).to_string(),
            );
            assert_has(&world.jail(backend, "true").stderr, "ignored: sandbox.filesystem.denyRead");
        }
    }
}
