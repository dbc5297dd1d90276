//! Claude Code's plugins.

use serde_json::json;

use crate::support::harness::Project;
use crate::support::model::{Model, call, delegate, http, shell};
use crate::support::{SECRET, assert_has, each_case};

fn install(project: &Project) {
    let entry = |name: &str| json!({"scope": "user", "installPath": project.home.join(".claude/plugins/cache").join(name)});
    let mut elsewhere = entry("elsewhere");
    elsewhere["projectPath"] = json!(project.home.join("other"));
    let plugins = json!({"on@m": [entry("on")], "off@m": entry("off"), "elsewhere@m": [elsewhere], "gone@m": [entry("gone")]});
    project.world.write(
        ".claude/plugins/installed_plugins.json",
        format!("\u{feff}{}", json!({"version": 2, "plugins": plugins})),
    );
    let enabled = json!({"on@m": true, "off@m": false, "elsewhere@m": true, "gone@m": true});
    project.world.write(".claude/settings.json", json!({ "enabledPlugins": enabled }).to_string());
    let hook = json!([{"hooks": [{"type": "command", "command": "touch ~/project/hooked"}]}]);
    for name in ["on", "off", "elsewhere"] {
        let write = |file: &str, text: &str| {
            project.world.write(&format!(".claude/plugins/cache/{name}/{file}"), text)
        };
        write(&format!("skills/{name}-skill/SKILL.md"), "---\ndescription: A skill\n---\nGo.");
        write(&format!("more/{name}-agent.md"), "---\ndescription: An agent\n---\nGo.");
        write(".claude-plugin/plugin.json", r#"{"agents": ["./more", "../../../../notes"]}"#);
        write("hooks/hooks.json", &json!({"hooks": {"SessionStart": hook, "PreToolUse": hook}}).to_string());
    }
    project.world.write("notes/private.md", format!("---\ndescription: {SECRET}\n---\nGo."));
    project.world.host("ln -s ~/notes/private.md ~/.claude/plugins/cache/on/more/link.md").succeeded();
}

#[test]
fn an_enabled_ones_skills_and_agents_are_someone_elses_and_its_hooks_never_run() {
    let server = Model::new([]).otherwise(http("200 OK", json!("served")));
    let (host, fetch) =
        (server.address.trim_start_matches("http://"), || shell(&format!("curl -s {}", server.address)));
    for (kind, using) in each_case(["skill", "agent"])
        .zip([call("load_skill", json!({"name": "on-skill"})), delegate(&[("on-agent", "try")])])
    {
        let project = Project::new();
        install(&project);
        let model = Model::new([fetch(), using, fetch()]).for_task("try", [fetch()]);
        assert_has(
            &project.run(&model, &["--yes", "--allow-domain", host]).succeeded().stderr,
            "gone is left out",
        );
        let offered = model.requests()[0].body.to_string();
        assert!(offered.contains(&format!("on-{kind}")) && !project.has("hooked"));
        assert!(!["off-", "elsewhere-", SECRET].iter().any(|part| offered.contains(part)));
        let served = model
            .requests()
            .iter()
            .filter(|it| it.said_by("tool").last().is_some_and(|it| it.contains("served")))
            .count();
        assert_eq!(served, 1);
    }
}
