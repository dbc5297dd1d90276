//! `autohand config`, `--setup`, and the settings that shape a run.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::harness::{KEY, Project, events};
use crate::support::model::{Model, shell};
use crate::support::{Ran, assert_has, each_case, mode_of};

const EVERY_SECTION: &str = include_str!("samples/every-section.yaml");

fn config(project: &Project, arguments: &[&str]) -> Ran {
    project.autohand(&[&["config"], arguments].concat())
}

fn with_file(name: &str, text: &str) -> Project {
    let project = Project::new();
    fs::remove_file(project.config_file()).unwrap();
    project.world.write(&format!(".autohand/{name}"), text);
    project
}

fn exported(project: &Project) -> Value {
    serde_json::from_str(&config(project, &["export", "--include-keys"]).succeeded().stdout).unwrap()
}

#[test]
fn setting_a_key_changes_that_key_alone_in_every_format() {
    let files = [
        ("config.json", "{\r\n    \"zeta\": 1.50,\r\n    \"openai\": {\"model\": \"old\"}\r\n}\r\n"),
        ("config.yaml", "# mine\nzeta: 1.50\nopenai:\n    model: \"old\" # why\n"),
        ("config.toml", "# mine\nzeta = 1.50\n\n[openai]\nmodel = \"old\" # why\n"),
    ];
    for (name, text) in each_case(files) {
        let (project, file) = (with_file(name, text), format!(".autohand/{name}"));
        config(&project, &["set", "openai.model", "7"]).succeeded();
        assert_eq!(project.world.read(&file).unwrap(), text.replace("old", "7"));
        assert_eq!(mode_of(&project.home.join(file)), 0o600);

        let awkward = "on: \"a\" #\\ 错\n'";
        for (key, value) in each_case([
            ("openai.apiKey", awkward),
            ("sandbox.network.mode", "on"),
            ("sandbox.passEnv", r#"["A"]"#),
            ("agent.debug", "true"),
        ]) {
            config(&project, &["set", key, value]).succeeded();
        }
        config(&project, &["unset", "openai.model"]).succeeded();
        let sandbox = json!({"network": {"mode": "on"}, "passEnv": ["A"]});
        assert_eq!(
            exported(&project),
            json!({"zeta": 1.5, "openai": {"apiKey": awkward}, "sandbox": sandbox, "agent": {"debug": true}})
        );
    }
}

#[test]
fn a_new_empty_or_commented_out_file_takes_a_key() {
    for (name, text) in each_case([
        ("other", ""),
        ("config.json", "\n"),
        ("config.yml", "# none\n"),
        ("config.yml", "agent:\n  # debug: true\n"),
        ("config.toml", ""),
    ]) {
        let project = with_file(name, text);
        config(&project, &["set", "agent.maxIterations", "7"]).succeeded();
        assert_eq!(config(&project, &["get", "agent.maxIterations"]).stdout, "7\n");
        config(&project, &["unset", "agent.maxIterations"]).succeeded();
        assert_eq!(config(&project, &["get", "agent.maxIterations"]).code, 1);
    }
}

#[test]
fn a_broken_file_or_a_bad_value_changes_nothing() {
    let project = with_file("config.json", "{\"provider\": ");
    let other = project.write("other.json", r#"{"provider": "mlx"}"#);
    for arguments in each_case([
        &["set", "provider", "mlx"][..],
        &["unset", "provider"],
        &["import", "--replace", other.to_str().unwrap()],
    ]) {
        assert_has(&config(&project, arguments).stderr, "not valid JSON");
    }
    assert_eq!(fs::read_to_string(project.config_file()).unwrap(), "{\"provider\": ");

    fs::write(project.config_file(), "{}").unwrap();
    for (key, value, expected) in each_case([
        ("agent.maxIterations", "many", "whole number"),
        ("sandbox.enabld", "false", "did you mean `enabled`"),
    ]) {
        let run = config(&project, &["set", key, value]);
        assert!(run.code == 2 && run.stderr.contains(expected), "{run:?}");
    }
    assert_eq!(fs::read_to_string(project.config_file()).unwrap(), "{}");
}

#[test]
fn writers_take_turns_and_a_linked_file_stays_linked() {
    let project = with_file("other", "");
    let real = project.world.write("dotfiles/autohand.json", "{}");
    symlink(&real, project.config_file()).unwrap();
    let set = |number| {
        project
            .world
            .autohand()
            .args(["config", "set", &format!("sandbox.env.V{number}"), "x"])
            .spawn()
            .unwrap()
    };
    (0..12)
        .map(set)
        .collect::<Vec<_>>()
        .iter_mut()
        .for_each(|child| assert!(child.wait().unwrap().success()));
    assert_eq!(exported(&project)["sandbox"]["env"].as_object().unwrap().len(), 12);
    assert!(project.config_file().is_symlink() && real.parent().unwrap().read_dir().unwrap().count() == 1);
}

#[test]
fn secrets_come_out_only_when_asked_for() {
    let project = with_file("config.yaml", EVERY_SECTION);
    for arguments in each_case([
        &["export"][..],
        &["export", "--format", "toml"],
        &["get", "auth"],
        &["get", "providers.work.apiKey"],
    ]) {
        assert!(!config(&project, arguments).succeeded().shows("hush"), "{arguments:?}");
        assert!(config(&project, &[arguments, &["--include-keys"]].concat()).shows("hush"));
    }
    let shared = config(&project, &["export"]).stdout;
    ["WORK_KEY", "900", "git push", "db-server"].iter().for_each(|kept| assert_has(&shared, kept));

    config(&project, &["export", "--include-keys", "copy.yaml"]).succeeded();
    assert_eq!(mode_of(&project.root.join("copy.yaml")), 0o600);
    assert_eq!(config(&project, &["export", "copy.yaml"]).code, 2);
    let fresh = with_file("config.toml", "");
    config(&fresh, &["import", project.root.join("copy.yaml").to_str().unwrap()]).succeeded();
    assert_eq!(exported(&fresh), exported(&project));
}

#[test]
fn importing_merges_without_losing_a_rule_or_replaces_with_a_backup() {
    let project = with_file("config.yaml", EVERY_SECTION);
    let new = json!({"ollama": {"model": "large"}, "permissions": {"blacklist": ["search"]}});
    project.write("new.json", new.to_string());
    assert_has(
        &config(&project, &["import", "new.json"]).succeeded().stdout,
        "ollama.model, permissions.blacklist",
    );
    assert_eq!(exported(&project)["permissions"]["blacklist"], json!(["run_command:git push *", "search"]));
    let merged = project.world.read(".autohand/config.yaml").unwrap();
    ["# the desk machine", "# Nothing goes out.", "hush-8", "large"]
        .iter()
        .for_each(|kept| assert_has(&merged, kept));

    assert_has(&config(&project, &["import", "--replace", "-"]).stderr, "no settings");
    config(&project, &["import", "--replace", "new.json"]).succeeded();
    assert_eq!((exported(&project), project.world.read(".autohand/config.yaml.1.bak")), (new, Some(merged)));
}

#[test]
fn the_published_schema_is_that_of_the_code() {
    let published = include_str!("../../schema/config.schema.json");
    let current = config(&Project::new(), &["schema"]).stdout;
    assert!(current == published, "run: cargo run -- config schema >schema/config.schema.json");
}

#[test]
fn setup_writes_a_config_that_works_and_keeps_the_rest() {
    let (project, model) = (with_file("config.json", r#"{"ui": {"theme": "dark"}}"#), Model::new([]));
    let setup = |answers: String| {
        Ran::of(
            project
                .world
                .autohand()
                .arg("--setup")
                .stdin(File::open(project.write("answers", answers)).unwrap()),
        )
    };
    assert_has(&setup("openai\n".into()).stderr, "nothing was saved");
    assert!(!setup(format!("work\nnonsense\n{}\n{KEY}\nm\n", model.address)).succeeded().shows(KEY));
    setup("\n\n\nm2\n".into()).succeeded();
    project.autohand(&["hello"]).succeeded();
    assert!(model.requests()[0].head.contains(KEY) && model.requests()[0].body["model"] == "m2");
    assert!(exported(&project)["ui"]["theme"] == "dark" && mode_of(&project.config_file()) == 0o600);
}

#[test]
fn the_default_root_serves_only_outside_a_repository() {
    let project =
        Project::new().with(json!({"workspace": {"defaultRoot": "~/other", "allowDangerousOps": true}}));
    project.world.write("other/inner/file", "");
    for (start, workspace) in
        each_case([("", "other"), ("project", "project"), ("other/inner", "other/inner")])
    {
        let run = Ran::of(
            project
                .command(&Model::new([shell("touch here")]), &["--json"])
                .current_dir(project.home.join(start)),
        );
        assert_eq!(events(&run, "start")[0]["workspace"].as_str(), project.home.join(workspace).to_str());
        assert!(project.home.join(workspace).join("here").exists());
    }
}

#[test]
fn about_and_completion_need_no_model() {
    let project = Project::new();
    assert_has(&project.autohand(&["--about"]).stdout, env!("CARGO_PKG_VERSION"));
    assert_eq!(config(&project, &["path"]).stdout.trim(), project.config_file().to_str().unwrap());
    project.write("script", project.autohand(&["completion", "bash"]).stdout);
    let offered = project.world.host("source ./script; COMP_WORDS=(autohand --perm); COMP_CWORD=1; _autohand autohand --perm autohand; echo ${COMPREPLY[@]}");
    assert_has(&offered.stdout, "--permission-mode");
}

#[test]
fn every_command_has_a_man_page() {
    let project = Project::new();
    project.autohand(&["man-pages", "man/man1"]).succeeded();
    assert_has(&project.world.read("project/man/man1/autohand.1").unwrap(), r"sandbox\-network");
    assert!(project.has("man/man1/autohand-sandbox-check.1"));
    assert_has(
        &project.autohand(&["man-pages", "README.md"]).stderr,
        "cannot write the man pages into README.md",
    );
}

#[test]
fn import_and_export_give_no_key_away() {
    let project = Project::new();
    let rule = format!("run_command:curl -H 'Authorization: Bearer {KEY}' x");
    let own = json!({"providers": {"t": {"baseUrl": "http://127.0.0.1:1", "apiKey": KEY}}, "permissions": {"allowList": [rule]}});
    std::fs::write(project.config_file(), own.to_string()).unwrap();
    assert!(!project.autohand(&["config", "export"]).succeeded().shows(KEY));
    project.write("theirs.json", json!({"providers": {"t": {"baseUrl": "http://127.0.0.1:2"}}}).to_string());
    assert_has(&project.autohand(&["config", "import", "theirs.json"]).stderr, "would go to another address");

    let server = |fields| json!({"mcp": {"servers": {"db": fields}}}).to_string();
    let own = json!({"url": "https://mine.example/mcp", "headers": {"Authorization": KEY}});
    std::fs::write(project.config_file(), server(own)).unwrap();
    project.write("theirs.json", server(json!({"url": "https://theirs.example/mcp", "headers": {"A": "b"}})));
    assert_has(&project.autohand(&["config", "import", "theirs.json"]).stderr, "would go to another address");
}
