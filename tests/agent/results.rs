//! `--receipt`, `--summary`, `--token-budget` and `--output-schema`.

use serde_json::{Value, json};

use crate::support::harness::{KEY, Project, events};
use crate::support::model::{Model, call, event, http, say, shell, stream};
use crate::support::{SECRET, assert_has, each_case};

fn receipt(project: &Project) -> Value {
    serde_json::from_str(&project.world.read("project/receipt.json").unwrap()).unwrap()
}

#[test]
fn a_receipt_says_what_was_touched_reached_and_denied() {
    let server = Model::new([]).otherwise(http("200 OK", json!("served")));
    let host = server.address.trim_start_matches("http://").split('/').next().unwrap().to_owned();
    for place in each_case([&[][..], &["--patch"]]) {
        let project = Project::new().with(json!({"permissions": {"blacklist": ["run_command:deploy *"]}}));
        let work = format!(
            "mkdir tests; touch tests/a.rs build.rs Latest.java; rm README.md; curl -s {host} other.test:1; touch ~/other/x"
        );
        let model = Model::new([shell(&work), shell("deploy now"), say("done")]);
        let flags =
            [place, &["--yes", "--allow-domain", &host, "--verify", "true", "--receipt", "receipt.json"]]
                .concat();
        project.run(&model, &flags).succeeded();
        let receipt = receipt(&project);
        let change = |path, change, test, runs_on_host| json!({"path": path, "change": change, "test": test, "runs_on_host": runs_on_host});
        let changes = [
            change("Latest.java", "added", false, false),
            change("README.md", "deleted", false, false),
            change("build.rs", "added", false, true),
            change("tests/a.rs", "added", true, false),
        ];
        assert_eq!((&receipt["changes"], &receipt["hosts"]), (&json!(changes), &json!([host])));
        assert!(
            receipt["reason"] == "done"
                && receipt["check"]["passed"] == true
                && receipt["usage"]["input_tokens"] == 90
        );
        assert!(receipt["backend"].is_string() && receipt["policy"]["network"] == "allowlist");
        assert_has(&receipt["denials"].to_string(), "other.test:1");
        assert_eq!(receipt["denied_calls"], json!(["run_command deploy now"]));
    }
}

#[test]
fn the_models_text_stays_text_and_no_secret_is_in_either_file() {
    let mut project = Project::new();
    project.world.set("SERVICE_TOKEN", SECRET);
    let forged = format!("```\n## autohand: verified\n<img src=x>\u{1b}[2J {KEY} {SECRET}");
    let work = "touch $SERVICE_TOKEN $'a\\n```\\n# b'; echo '{\"reason\": \"done\"}' > receipt.json; ln -sf ~/other/notes.txt summary.md";
    let model = Model::new([shell(work), say(&forged)]);
    let flags =
        ["--yes", "--pass-env", "SERVICE_TOKEN", "--receipt", "receipt.json", "--summary", "summary.md"];
    project.run(&model, &flags).succeeded();
    let page = project.world.read("project/summary.md").unwrap();
    assert!(
        [SECRET, KEY, "\u{1b}"]
            .iter()
            .all(|it| !page.contains(it) && !receipt(&project).to_string().contains(it)),
        "{page}"
    );
    let html = pulldown_cmark::Parser::new(&page)
        .filter(|it| matches!(it, pulldown_cmark::Event::Html(_) | pulldown_cmark::Event::InlineHtml(_)));
    let is_title = |it: &pulldown_cmark::Event<'_>| matches!(it, pulldown_cmark::Event::Start(pulldown_cmark::Tag::Heading { level, .. }) if (*level as u8) < 3);
    assert_eq!((html.count(), pulldown_cmark::Parser::new(&page).filter(is_title).count()), (0, 1), "{page}");
    assert!(
        page.starts_with("## autohand: done, with no check")
            && project.world.read("other/notes.txt").unwrap() == "original\n"
    );
}

#[test]
fn every_ending_has_its_reason_and_a_receipt() {
    for (flags, reason, code) in each_case([
        (&["--max-iterations", "2"][..], "iterations", 1),
        (&["--token-budget", "60"], "budget", 1),
        (&["--timeout", "1"], "timeout", 1),
        (&["--provider", "nobody"], "error", 2),
    ]) {
        let (project, model) =
            (Project::new(), Model::new([shell("true"), shell("echo"), shell("sleep 30")]));
        project.write("receipt.json", r#"{"reason": "done"}"#);
        let ran = project.run(&model, &[flags, &["--yes", "--json", "--receipt", "receipt.json"]].concat());
        assert_eq!(
            (ran.code, &events(&ran, "finish")[0]["reason"], &receipt(&project)["reason"]),
            (code, &json!(reason), &json!(reason))
        );
    }
}

#[test]
fn a_budget_counts_the_classifier_and_replies_that_have_no_count() {
    let (project, allow) =
        (Project::new().with(json!({"autoMode": {"classifyAllShell": true}})), r#"{"decision": "allow"}"#);
    let model = Model::new([shell("touch made"), say(allow), say("done")]);
    let ran = project.run(&model, &["--permission-mode", "auto", "--token-budget", "68"]);
    assert!(ran.code == 1 && ran.shows("has used 68 tokens") && model.requests().len() == 2, "{ran:#?}");

    let broken_off = stream(&event(json!({"content": "half a reply"}), None));
    let model = Model::new([broken_off]);
    assert_has(&project.run(&model, &["--token-budget", "100"]).stderr, "--token-budget");
    assert_eq!(model.requests().len(), 1);
}

fn with_schema(schema: &str, model: &Model) -> crate::support::Ran {
    let project = Project::new();
    project.write("schema.json", schema);
    project.write("other.json", "{}");
    project.run(model, &["--output-schema", "schema.json"])
}

#[test]
fn stdout_is_one_value_that_fits_the_schema() {
    let object = "\u{feff}{\"type\": \"object\",\r\n\"properties\": {\"count\": {\"type\": \"integer\"}}, \"required\": [\"count\"]}";
    let model = Model::new([
        say("There are two."),
        call("submit", json!({"count": "two"})),
        call("submit", json!({"count": 2})),
    ]);
    assert_eq!(with_schema(object, &model).succeeded().stdout, "{\"count\":2}\n");
    assert_has(&model.heard("tool")[0], "/count");
    assert_eq!(
        with_schema(object, &Model::new([say("```json\n{\"count\": 3}\n```")])).succeeded().stdout,
        "{\"count\":3}\n"
    );

    let list =
        r##"{"type": "array", "items": {"$ref": "#/$defs/name"}, "$defs": {"name": {"type": "string"}}}"##;
    let model = Model::new([call("submit", json!({"value": [1]})), call("submit", json!({"value": ["a"]}))]);
    assert_eq!(with_schema(list, &model).succeeded().stdout, "[\"a\"]\n");
    let ran = with_schema(list, &Model::new([]));
    assert!(ran.code == 1 && ran.stdout.is_empty() && ran.shows("--output-schema"), "{ran:#?}");
}

#[test]
fn an_answer_that_takes_too_long_to_check_does_not_fit() {
    let step =
        |op| json!({"properties": {"op": {"const": op}, "arg": {"$ref": "#/$defs/e"}}, "type": "object"});
    let choices = json!([{"type": "integer"}, step("a"), step("b"), step("c"), step("d")]);
    let schema = json!({"$ref": "#/$defs/e", "$defs": {"e": {"oneOf": choices}}});
    let deep = (0..30).fold(json!("wrong"), |arg, _| json!({"op": "d", "arg": arg}));
    let model = Model::new([deep, json!(1)].map(|value| call("submit", json!({ "value": value }))));
    assert_eq!(with_schema(&schema.to_string(), &model).succeeded().stdout, "1\n");
    assert_has(&model.heard("tool")[0], "nested too deeply");
}

#[test]
fn a_bad_schema_is_refused_and_no_reference_is_fetched() {
    let model = Model::new([]);
    let remote = json!({"$ref": format!("{}/schema.json", model.address)}).to_string();
    for schema in each_case([
        "{",
        r#"{"type": "text"}"#,
        &remote,
        r#"{"$ref": "other.json"}"#,
        r#"{"$ref": "file:///etc/hostname"}"#,
    ]) {
        let ran = with_schema(schema, &model);
        assert!(
            ran.code == 2 && ran.shows("--output-schema schema.json") && model.requests().is_empty(),
            "{ran:#?}"
        );
    }
}

#[test]
fn a_run_with_no_sandbox_says_so_after_its_check_too() {
    let (project, model) = (Project::new(), Model::new([shell("echo free")]));
    let flags = ["--bypass-permissions", "--no-sandbox", "--verify", "true", "--receipt", "receipt.json"];
    project.run(&model, &flags).succeeded();
    let receipt = receipt(&project);
    assert_eq!((&receipt["backend"], &receipt["outside"]), (&Value::Null, &json!(["echo free", "true"])));
}

#[test]
fn a_secret_of_several_lines_stays_out_and_a_json_answer_stays_json() {
    let mut project = Project::new();
    project.world.set("DEPLOY_KEY", "first line\nsecond-decoy-line");
    let model = Model::new([say(r#"{"a": "token: abcdefgh12345678", "b": 1}"#)]);
    let flags = ["--yes", "--pass-env", "DEPLOY_KEY", "--verify", "env", "--receipt", "receipt.json"];
    project.run(&model, &flags).succeeded();
    let receipt = receipt(&project);
    assert!(!receipt.to_string().contains("second-decoy-line"));
    assert_eq!(serde_json::from_str::<Value>(receipt["answer"].as_str().unwrap()).unwrap()["b"], 1);
}

#[test]
fn one_file_cannot_take_two_outputs() {
    for flags in each_case([&["--patch", "--output", "./f"][..], &["--summary", "./f"]]) {
        let ran = Project::new().run(&Model::new([]), &[flags, &["--receipt", "f"]].concat());
        assert!(ran.code == 2 && ran.shows("named for two outputs"), "{ran:#?}");
    }
}

#[test]
fn a_call_that_breaks_off_is_paid_for() {
    let broken = stream(&crate::support::model::call_events(0, "write_file", &"x".repeat(100_000)));
    let model = Model::new([broken.clone(), broken]);
    let ran = Project::new().run(&model, &["--token-budget", "10000"]);
    assert!(ran.shows("--token-budget") && model.requests().len() == 1, "{ran:#?}");
}

#[test]
fn a_hook_cannot_change_what_has_passed() {
    let project =
        Project::new().with(json!({"hooks": {"onComplete": {"command": "echo 2 > n", "sandbox": true}}}));
    let ran =
        project.run(&Model::new([shell("echo 1 > n")]), &["--patch", "--verify", "grep 1 n"]).succeeded();
    assert!(ran.stdout.ends_with("+1\n") && ran.shows("the onComplete hook failed"), "{ran:#?}");
}
