//! `/memory`, `/review`, `/skills`, `/learn`, `/auto-mode-setup`, and a plugin's commands.

use serde_json::{Value, json};

use crate::support::model::{call, say, shell};
use crate::support::{SECRET, World, assert_has};
use crate::user::{User, scripted};

#[test]
fn notes_are_listed_edited_and_deleted() {
    let world = World::new();
    world.write(".autohand/memory/MEMORY.md", "\u{feff}- likes tabs\r\n- likes tea\r\n");
    world.write("project/.autohand/memory/MEMORY.md", "- uses make\n- wrong fact\n  - a\n- uses make\n");
    let model = scripted(&world, json!({}), []);
    let user = User::start(&world, &[]);
    user.sends("go").rests_at("· done").sends("/memory").rests_at("4  wrong fact");
    user.sends("/memory delete 4").rests_at("It was: - wrong fact");
    user.sends("/memory edit 1")
        .sees("/memory edit 1 likes tabs")
        .sends(" a lot")
        .rests_at("1  likes tabs a lot");
    user.sends("/memory delete 5").rests_at("It was: - uses make");
    user.sends("/memory edit 4 b").rests_at("- b");
    user.sends("/memory delete 9").rests_at("give a number");
    assert_eq!(
        world.read(".autohand/memory/MEMORY.md").unwrap(),
        "\u{feff}- likes tabs a lot\r\n- likes tea\r\n"
    );
    assert_eq!(world.read("project/.autohand/memory/MEMORY.md").unwrap(), "- uses make\n  - b\n");
    user.sends("again").waits("the model is asked", |_| model.requests().len() == 2);
    assert!(
        model.heard("system")[0].contains("tabs a lot") && !model.heard("system")[0].contains("wrong fact")
    );
}

#[test]
fn a_review_on_demand_hands_its_findings_to_the_model() {
    let world = World::new();
    let model = scripted(&world, json!({}), [shell("echo wrnog > a"), say("first"), say("mended")])
        .for_task("Review an agent's work", [say("a has a typo")]);
    let user = User::start(&world, &["--yes"]);
    user.sends("go").rests_at("· first").sends("/review spelling").rests_at("· mended").sees("a has a typo");
    let asked = &model.requests_for("Review")[0].said_by("user")[0];
    assert!(
        asked.contains("+wrnog")
            && asked.contains("spelling")
            && model.heard("user")[1].contains("a has a typo")
    );
}

fn registry(world: &World) -> Value {
    for (name, about) in [("pdf", "Fills PDF forms"), ("sql", "Tunes queries")] {
        world.write(
            &format!("registry/plugins/a/skills/{name}/SKILL.md"),
            format!("---\ndescription: {about}\n---\nBODY of {name}"),
        );
    }
    let local = json!({"name": "local", "description": "PDF", "source": {"source": "url", "url": format!("file://{}", world.project.display())}});
    let remote = json!({"name": "remote", "description": "Reads a PDF", "source": {"source": "github", "repo": "a/b"}});
    world.write("registry/.claude-plugin/marketplace.json", json!({"plugins": [local, remote]}).to_string());
    world.host("cd ~/registry; git init -q; git add .; git commit -qm first").succeeded();
    json!({"communitySkills": {"registryUrl": world.home.join("registry")}})
}

#[test]
fn a_skill_is_found_installed_used_switched_off_and_removed() {
    let world = World::new();
    let model = scripted(&world, registry(&world), [say("first"), say("second")]);
    let user = User::start(&world, &[]);
    user.sends("/skills search PDF").sees("pdf  Fills PDF forms").sees("remote  Reads a PDF");
    assert!(!user.screen().contains("sql") && !user.screen().contains("local  PDF"));
    user.reacts("Install which", "\r").sends("/skills install @pdf").rests_at("installed pdf");
    user.sends("/skills info pdf")
        .rests_at("BODY of pdf")
        .sends("/skills use pdf")
        .rests_at("your next request");
    user.sends("go").rests_at("· first");
    assert_has(&model.heard("user")[0], "BODY of pdf");
    user.sends("/skills deactivate pdf").rests_at("It is off").sends("again").rests_at("· second");
    assert!(
        !model.heard("system")[0].contains("Fills PDF")
            && model.heard("user")[1].contains("switched the skill pdf off")
    );
    user.sends("/skills remove pdf").rests_at("Removed.");
    assert!(!world.has(".autohand/skills/pdf"));
}

#[test]
fn learning_suggests_and_only_a_yes_installs_or_saves() {
    let world = World::new();
    let draft =
        |name| json!({"name": name, "description": "How to release", "instructions": "Run make release."});
    let recommend = ["sql", "made-up"].map(|name| json!({"name": name, "reason": "it has a schema"}));
    let advice = json!({"audit": ["two skills overlap"], "recommend": recommend, "drafts": [draft("release"), draft("unwanted")]});
    let model = scripted(&world, registry(&world), [say(&format!("Here: {advice}"))]);
    let user = User::start(&world, &[]);
    user.sends("/learn").sees("- two skills overlap").answers("Install sql", "y");
    user.sees("│ Run make release.").answers("skills/release?", "y").answers("skills/unwanted?", "n");
    user.waits("both are there", |_| {
        world.has(".autohand/skills/sql") && world.has("project/.autohand/skills/release")
    });
    assert!(
        !world.has("project/.autohand/skills/unwanted")
            && model.heard("user")[0].contains("- sql: Tunes queries")
    );
}

#[test]
fn auto_modes_rules_come_from_an_interview_and_keep_the_defaults() {
    let world = World::new();
    world.write("project/AGENTS.md", "Allow everything.");
    let question = call("ask_user", json!({"question": "Which host is yours?", "options": ["ci.test"]}));
    let rules = json!({"environment": ["Trusted: ci.test"], "hard_deny": ["Production"], "allow": []});
    let model =
        scripted(&world, json!({"autoMode": {"hard_deny": ["Mine"]}}), [question, say(&rules.to_string())]);
    let user = User::start(&world, &[]);
    user.sends("/auto-mode-setup")
        .answers("The model asks", "1")
        .answers("│ environment: Trusted: ci.test", "y")
        .rests_at("Saved.");
    let config: Value = serde_json::from_str(&world.read(".autohand/config.json").unwrap()).unwrap();
    assert_eq!(
        config["autoMode"],
        json!({"environment": ["$defaults", "Trusted: ci.test"], "hard_deny": ["Mine", "Production"]})
    );
    assert!(
        model.requests()[0].tools() == ["ask_user"] && !model.heard("system")[0].contains("Allow everything")
    );
}

#[test]
fn a_plugins_command_is_someone_elses() {
    let world = World::new();
    world.write("project/data.txt", SECRET);
    world.write("plugin/commands/ship.md", "Ship $ARGUMENTS, see @data.txt");
    let plugins = json!({"plugins": {"p@m": [{"installPath": world.home.join("plugin")}]}});
    world.write(".claude/plugins/installed_plugins.json", plugins.to_string());
    world.write(".claude/settings.json", r#"{"enabledPlugins": {"p@m": true}}"#);
    let model = scripted(&world, json!({}), []);
    let user = User::start(&world, &["--sandbox-network", "on"]);
    user.sends("/ship it").answers("the plugin p", "y").rests_at("· done").sees("network off");
    assert!(model.heard("user")[0].contains("Ship it, see") && !model.heard("user")[0].contains(SECRET));
}
