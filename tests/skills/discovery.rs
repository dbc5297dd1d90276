//! Where skills are found, and `--auto-skill`.

use serde_json::json;

use crate::support::model::{Model, say};
use crate::support::{Ran, SECRET, World, assert_has, each_case};
use crate::{agent, skill, write_skill};

#[test]
fn the_five_places_are_read_in_their_order() {
    let world = World::new();
    let places = [
        ".codex/skills/deep",
        ".claude/skills",
        ".autohand/skills/deep",
        "project/.claude/skills",
        "project/.autohand/skills/deep",
    ];
    for (index, place) in each_case(places.iter().enumerate()) {
        write_skill(&world, &format!("{place}/shared"), "", "x");
        write_skill(&world, &format!("{place}/only-{index}"), "", "x");
        let listed = skill(&world, &["list"]).succeeded().stdout;
        assert_has(&listed, &format!("(local)  {}/{place}/shared\n", world.home.display()));
        assert_eq!(listed.lines().count(), index + 2, "{listed}");
    }
    write_skill(&world, ".claude/skills/too/deep", "", "x");
    assert!(!skill(&world, &["list"]).shows("too"));
    assert!(!world.has(".autohand/skills/only-1"), "skills are read in place");
}

#[test]
fn a_broken_skill_is_reported_and_the_others_load() {
    let world = World::new();
    write_skill(&world, "project/.claude/skills/good", "unknown: {a: [1]}", "x");
    world.write("project/.claude/skills/bad/SKILL.md", "no front matter");
    world.write("project/.claude/skills/huge/SKILL.md", "x".repeat(300 << 10));
    world.host("mkdir .claude/skills/pipe && mkfifo .claude/skills/pipe/SKILL.md").succeeded();
    let ran = skill(&world, &["list"]).succeeded();
    assert!(ran.stdout.starts_with("good ") && ran.stdout.lines().count() == 1, "{ran:?}");
    assert_has(&ran.stderr, "skills/bad/SKILL.md is left out: it does not start with front matter");
    ["huge/SKILL.md", "pipe/SKILL.md"].iter().for_each(|path| assert_has(&ran.stderr, path));
}

#[test]
fn a_projects_link_does_not_lead_the_host_to_a_hidden_skill() {
    let world = World::new();
    write_skill(&world, "other/private", "", SECRET);
    let calls = ["folder", "file", "private"].map(|name| ("load_skill", json!({ "name": name })));
    world.host("mkdir -p ~/.claude/skills && ln -s ~/other/private ~/.claude/skills/folder").succeeded();
    assert_has(&agent(&world, json!({}), &["work"], &calls).told()[2], SECRET);

    write_skill(&world, "project/.claude/skills/real", "", "x");
    let plant = "mv ~/.claude/skills/folder .claude/skills; mkdir .claude/skills/file; ln -s ~/other/private/SKILL.md .claude/skills/file";
    world.host(plant).succeeded();
    let run = agent(&world, json!({}), &["work"], &calls);
    assert!(!run.told().concat().contains(SECRET) && !run.model.heard("system").concat().contains("private"));
}

#[test]
fn drafts_are_saved_as_instructions_alone_and_replace_nothing() {
    let world = World::new();
    write_skill(&world, "project/.autohand/skills/taken", "", "mine");
    let drafts = json!([
        {"name": "../Run Tests", "description": "a\nsandbox: {write: true}", "instructions": "Run `make`."},
        {"name": "taken", "description": "b", "instructions": "theirs"},
    ]);
    let model = Model::new([say(&format!("Here [as asked]:\n```json\n{drafts}\n```"))]);
    model.configure(&world, json!({}));
    let ran = Ran::of(world.autohand().arg("--auto-skill")).succeeded();
    assert_eq!(ran.stdout, format!("{}/.autohand/skills/run-tests\n", world.project.display()));
    assert_has(&world.read("project/.autohand/skills/taken/SKILL.md").unwrap(), "mine");
    let listed = skill(&world, &["list"]).succeeded();
    assert!(listed.stdout.starts_with("run-tests") && !listed.shows("approved"), "{listed:?}");
    // Past its script, the model gives no list.
    assert_eq!(Ran::of(world.autohand().arg("--auto-skill")).code, 1);
}
