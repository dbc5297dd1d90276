//! `autohand kb`, and the `recall` tool.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::harness::{JAILED, Project, on_every_backend};
use crate::support::model::{Model, call, say, shell};
use crate::support::{Ran, SECRET, assert_has, each_case, wait_until};

fn add(project: &Project) -> Ran {
    project.world.let_file_times_advance(Duration::from_millis(30));
    project.autohand(&["kb", "add", "Notes", "../notes"]).succeeded()
}

/// Each hit's name below the folder, and its line.
fn found(project: &Project, query: &str) -> Vec<String> {
    let ran = project.autohand(&["kb", "search", "--json", "--", query]);
    assert!(ran.code < 2, "{ran:#?}");
    let hits = ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    hits.map(|hit| {
        format!("{}:{}", hit["path"].as_str().unwrap().rsplit("notes/").next().unwrap(), hit["line"])
    })
    .collect()
}

fn recalled(project: &Project, query: &str) -> String {
    project.results(&[], [call("recall", json!({ "query": query }))]).remove(0)
}

#[test]
fn a_search_cites_file_and_line_in_any_language_and_follows_changes() {
    let project = Project::new();
    let text = "# Intro\n\nNothing here.\n\n# Releases\nWe deploy on Fridays.\n";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    project.world.write("notes/a.md", text);
    project.world.write("notes/b/saved.TXT", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    project.world.write("notes/c.txt", utf16);
    project.world.write("notes/中文.md", "# 简介\n今天天气很好。\n# 安全\n沙箱会隐藏你的密钥。\n");
    project.world.write("notes/other.md", "箱子里有沙子。Zu\u{308}rich");
    assert_has(&add(&project).stdout, "notes: 5 files are indexed");
    let mut all = found(&project, "when is DEPLOYING done?");
    all.sort();
    assert_eq!(all, ["a.md:5", "b/saved.TXT:5", "c.txt:5"]);
    assert_eq!(found(&project, "沙箱如何保护密钥")[0], "中文.md:3");
    assert_eq!(found(&project, "Zürich"), ["other.md:1"]);
    assert_eq!(found(&project, r#"" OR NEAR(x* -"#), [""; 0]);

    project
        .world
        .host("cd ~/notes; rm -r b c.txt; sed -i 's/deploy/launch/' a.md; echo deploy > new.md")
        .succeeded();
    assert_eq!(
        (found(&project, "deploy"), found(&project, "launch")),
        (vec!["new.md:1".into()], vec!["a.md:5".into()])
    );
    assert_has(&recalled(&project, "launch"), "notes/a.md:5\n    # Releases\n    We launch on Fridays.");
    project.autohand(&["kb", "remove", "notes"]).succeeded();
    assert!(project.autohand(&["kb", "list"]).stdout.is_empty() && project.world.has("notes/a.md"));
}

#[test]
fn nothing_that_a_jail_hides_is_indexed_or_shown() {
    on_every_backend(|project| {
        let settings = |denied: &[&str]| json!({"sandbox": {"backend": project.backend, "filesystem": {"denyRead": denied}}});
        let (before, after) =
            (settings(&["~/notes/closed"]), settings(&["~/notes/closed", "~/notes/later.md"]));
        for name in [".env", ".env.txt", "closed/a.md", "later.md", "ruled.md"] {
            project.world.write(&format!("notes/{name}"), format!("token={SECRET}{}\n", name.len()));
        }
        project.world.write("notes/open.md", "token talk");
        project.world.host("ln -s ~/.ssh/id_ed25519 ~/notes/key.md; ln -s ~/.ssh ~/notes/keys").succeeded();
        let project = project.with(before);
        project.configure(&Model::new([]));
        assert_has(&add(&project).stdout, "3 files are indexed, and 1 left out");
        assert_eq!(found(&project, "token").len(), 3);
        let project =
            project.with(after).with(json!({"permissions": {"blacklist": ["read_file:~/notes/ruled.md"]}}));
        let shown = recalled(&project, "token");
        assert!(shown.contains("token talk") && !shown.contains(SECRET), "{shown}");
        assert_eq!(found(&project, "token"), ["open.md:1"]);
    });
}

#[test]
fn a_projects_own_rules_hold_for_its_files_and_a_missing_folder_hides_no_other() {
    let project = Project::new();
    let rules = json!({"permissions": {"denyList": ["read_file:ruled.md"]}}).to_string();
    for folder in ["notes", "notes/inner"] {
        project.world.write(&format!("{folder}/.autohand/settings.json"), &rules);
        project.world.write(&format!("{folder}/ruled.md"), "token");
    }
    project.world.write("notes/open.md", "token");
    let ran = add(&project);
    assert!(ran.shows("a rule for read_file") && ran.shows("inner has settings of its own"), "{ran:#?}");
    project.world.write("gone/a.md", "token");
    project.autohand(&["kb", "add", "gone", "../gone"]).succeeded();
    project.world.host("rm -r ~/gone").succeeded();
    assert_eq!(found(&project, "token"), ["open.md:1"]);
}

#[test]
fn what_was_rewound_is_not_recalled() {
    let project = Project::new();
    let task = |text: &str| json!({"type": "task", "text": text});
    let workspace = project.home.join("project").canonicalize().unwrap();
    let entries = [
        json!({ "workspace": workspace, "type": "session" }),
        task("zebra kept"),
        task("zebra taken back"),
        json!({"type": "reply", "text": "zebra too"}),
        json!({"type": "rewind", "task": 1}),
        task("zebra instead"),
    ];
    project.world.write(".autohand/sessions/old.jsonl", entries.map(|it| format!("{it}\n")).concat());
    let shown = recalled(&project, "zebra");
    assert!(
        shown.contains(":2\n") && shown.contains(":6\n") && shown.matches("zebra").count() == 2,
        "{shown}"
    );
}

#[test]
fn memory_and_this_projects_earlier_words_are_recalled() {
    let project = Project::new();
    project.world.write(".autohand/memory/MEMORY.md", "- other\n- The zebra is called Tom\n");
    project.run(&Model::new([shell("echo zebra output"), say("Zebras were counted")]), JAILED).succeeded();
    project.run(&Model::new([say("zebra elsewhere")]), &["--path", "../other"]).succeeded();
    project.write(".claude/skills/theirs/SKILL.md", "---\ndescription: x\n---\nGo.");
    project
        .run(&Model::new([call("load_skill", json!({"name": "theirs"})), say("zebra orders")]), &[])
        .succeeded();
    let shown = recalled(&project, "zebra");
    let lines = Vec::from_iter(shown.lines().map(|line| line.rsplit(['/', '.']).next().unwrap()));
    assert_eq!(
        lines,
        ["md:2", "    - The zebra is called Tom", "jsonl:5", "    The agent: Zebras were counted"]
    );
}

#[test]
fn an_index_survives_a_kill_and_damage_and_bad_input_is_named() {
    let project = Project::new();
    for number in 0..4000 {
        project.world.write(
            &format!("notes/{}/{number}.md", number / 100),
            format!("word{number} {}", "filler ".repeat(200)),
        );
    }
    let mut child = project.world.autohand().args(["kb", "add", "notes", "../notes"]).spawn().unwrap();
    let index = project.home.join(".autohand/knowledge/notes.index");
    wait_until("a batch is being written", || index.metadata().is_ok_and(|it| it.len() > 100_000));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(found(&project, "filler word3999"), ["39/3999.md:1"]);

    project.world.host("cd ~/notes; rm -r 1* 2* 3*").succeeded();
    let whole = std::fs::read(&index).unwrap();
    for (_, damaged) in each_case(["replaced", "cut short"]).zip([&b"no database at all"[..], &whole[..8192]])
    {
        std::fs::write(&index, damaged).unwrap();
        let ran = project.autohand(&["kb", "search", "word7"]).succeeded();
        assert!(ran.shows("notes.index is damaged") && ran.shows("0/7.md:1"), "{ran:#?}");
    }
    project.world.write(".autohand/knowledge/broken.json", "{");
    assert!(project.autohand(&["kb", "search", "word7"]).succeeded().shows("broken.json"));
    for (words, cause) in each_case([
        (["add", "home", ".."], "home"),
        (["add", "../x", "."], "a name has"),
        (["add", "notes", "."], "remove it first"),
        (["search", "?", "!"], "a query has a word"),
    ]) {
        let ran = project.autohand(&[&["kb"], &words[..]].concat());
        assert!(ran.code == 2 && ran.shows(cause), "{ran:#?}");
    }
}

#[test]
fn embeddings_add_similarity_and_another_models_are_never_mixed_in() {
    let project = Project::new();
    project.write("topics", "cat feline model\ncar vehicle");
    let mut server = project.world.command("python3");
    let mut server = server
        .args(["-c", include_str!("embeddings.py")])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let providers = json!({"local": {"baseUrl": format!("http://127.0.0.1:{port}")}});
    let project =
        project.with(json!({"providers": providers, "embeddings": {"provider": "local", "model": "m"}}));
    project.configure(&Model::new([]));
    project.world.write("notes/cats.md", "The cat sleeps.");
    project.world.write("notes/cars.md", "The car starts.");
    project.world.write("notes/odd.md", "unembeddable");
    assert!(add(&project).shows("odd.md is indexed by words alone"));
    let times_embedded = || project.world.read("project/embedded").unwrap().matches("sleeps").count();
    assert!(
        found(&project, "feline")[0] == "cats.md:1"
            && found(&project, "vehicle")[0] == "cars.md:1"
            && times_embedded() == 1
    );

    project.write("topics", "car vehicle\ncat feline model");
    assert!(project.autohand(&["kb", "search", "x"]).shows("is from another model"));
    assert!(found(&project, "feline")[0] == "cats.md:1" && times_embedded() == 2);

    server.kill().and_then(|()| server.wait()).unwrap();
    let ran = project.autohand(&["kb", "search", "sleeps"]).succeeded();
    assert!(ran.shows("by words alone") && ran.shows("cats.md:1"));
}

#[test]
fn a_folder_that_cannot_be_indexed_is_not_added() {
    let project = Project::new();
    project.world.write(&format!("notes/{}a.md", "deep/".repeat(80)), "text");
    assert_has(&project.autohand(&["kb", "add", "notes", "../notes"]).stderr, "levels of folders");
    assert_eq!(project.autohand(&["kb", "list"]).succeeded().stdout, "");
}
