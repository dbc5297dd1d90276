//! Saving, listing and resuming sessions.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::harness::{JAILED, KEY, Project, assert_paired, events};
use crate::support::model::{Model, Step, call_events, reply, say, shell};
use crate::support::{Ran, assert_has, each_case, mode_of, wait_until};

const SAMPLE: &str = include_str!("samples/v1-session.jsonl");
const SAMPLE_FILE: &str = ".autohand/sessions/0123456789ab.jsonl";

fn files(project: &Project) -> Vec<PathBuf> {
    project
        .home
        .join(".autohand/sessions")
        .read_dir()
        .into_iter()
        .flatten()
        .map(|it| it.unwrap().path())
        .collect()
}

/// What the user has said, as the model hears it.
fn history(project: &Project, task: &str, flags: &[&str]) -> Vec<String> {
    let model = Model::new([]);
    Ran::of(project.without_task(&model).arg(task).args(flags)).succeeded();
    assert_paired(&model.requests()[0]);
    model.heard("user")
}

#[test]
fn a_session_of_version_1_keeps_its_meaning() {
    let (project, model) = (Project::new(), Model::new([]));
    project.world.write(SAMPLE_FILE, SAMPLE);
    assert_has(
        &project.autohand(&["ls", "--all"]).stdout,
        "2 tasks  /home/dev/gone  [flaky test] find the flaky test",
    );
    project.run(&model, &["--resume", "flaky test", "--model", "gpt-4o"]).succeeded();
    assert_paired(&model.requests()[0]);
    assert_eq!(
        model.heard("user"),
        ["The flaky test is test_clock.\n\nfix it\n\n<stdin>\n1 failed\n</stdin>", "do the task"]
    );
    assert!(model.heard("tool")[0] == "1\timport time\n" && model.heard("tool")[1].contains("may have run"));
    assert_eq!(model.requests()[0].body["messages"][2]["reasoning_content"], "Look first.");
    assert!(project.world.read(SAMPLE_FILE).unwrap().starts_with(SAMPLE));
}

#[test]
fn sessions_are_found_by_recency_id_and_name_within_their_workspace() {
    let project = Project::new();
    assert_has(&project.run(&Model::new([]), &["-c"]).stderr, "no session to continue");
    history(&project, "one", &["--name", "first"]);
    history(&project, "two", &[]);
    history(&project, "unsaved", &["--no-session"]);
    history(&project, "elsewhere", &["--path", "../other", "--name", "theirs"]);
    assert_eq!(history(&project, "three", &["--continue"]), ["two", "three"]);
    assert_eq!(history(&project, "four", &["--resume", "first", "--name", "renamed"]), ["one", "four"]);

    let listed = project.autohand(&["ls", "--json"]).stdout;
    let listed: Vec<Value> = listed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let rows: Vec<_> = listed.iter().map(|it| json!([it["name"], it["title"], it["tasks"]])).collect();
    assert_eq!(rows, [json!(["renamed", "one", 2]), json!([null, "two", 2])]);
    assert_eq!(
        history(&project, "five", &["-r", &listed[1]["id"].as_str().unwrap()[..8]]),
        ["two", "three", "five"]
    );

    for (wanted, expected) in each_case([
        ("theirs", "belongs to"),
        ("../config", "there is no session"),
        ("", "there is no session"),
    ]) {
        let run = project.run(&Model::new([]), &["--resume", wanted]);
        assert!(run.code == 2 && run.stderr.contains(expected), "{run:?}");
    }
    assert_eq!(files(&project).len(), 3);
}

#[test]
fn a_session_is_private_holds_no_key_and_is_hidden_from_the_jail() {
    let project = Project::new();
    let model = Model::new([shell("cat ~/.autohand/sessions/*"), say(KEY)]);
    let run = project.run(&model, &["--yes", "--json"]);
    let [file] = &files(&project)[..] else { panic!() };
    assert_eq!(file.file_stem().unwrap().to_str(), events(&run, "start")[0]["session"].as_str());
    assert_eq!((mode_of(file), mode_of(file.parent().unwrap())), (0o600, 0o700));
    assert!(
        !fs::read_to_string(file).unwrap().contains(KEY) && !model.heard("tool")[0].contains("do the task")
    );
}

#[test]
fn a_running_session_is_locked_and_resumes_after_kill_9() {
    let project = Project::new();
    let calls = ["echo first", "touch begun; sleep 60", "touch never"].iter().enumerate();
    let calls: String = calls
        .map(|(index, it)| call_events(index, "run_command", &json!({"command": it}).to_string()))
        .collect();
    let mut child = project.command(&Model::new([reply(&calls, "tool_calls")]), JAILED).spawn().unwrap();
    wait_until("the second call runs", || project.has("begun"));
    let second = project.run(&Model::new([]), &["--continue"]);
    assert!(second.code == 2 && second.stderr.contains("another autohand has it open"), "{second:?}");

    child.kill().unwrap();
    child.wait().unwrap();
    let results = project.results(&["--continue", "--yes"], []);
    assert!(results[0].starts_with("first") && results[1..].iter().all(|it| it.contains("may have run")));
    assert!(results.len() == 3 && !project.has("never"));
}

#[test]
fn a_file_cut_anywhere_resumes_and_resumes_again() {
    let project = Project::new();
    let line_ends = SAMPLE.match_indices('\n').map(|(end, _)| end);
    for length in each_case(line_ends.flat_map(|end| [end, end + 20]).filter(|length| *length < SAMPLE.len()))
    {
        project.world.write(SAMPLE_FILE, &SAMPLE[..length]);
        let flags = ["--resume", "0123456789ab", "--no-sandbox"];
        history(&project, "[again]", &flags);
        assert_has(&history(&project, "more", &flags).concat(), "[again]");
    }
}

#[test]
fn a_file_that_an_editor_has_saved_still_resumes() {
    let project = Project::new();
    project.world.write(SAMPLE_FILE, format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n\r\n")));
    history(&project, "[again]", &["--resume", "flaky test"]);
    let said = history(&project, "more", &["--resume", "flaky test"]).concat();
    assert!(said.contains("test_clock") && said.contains("[again]"), "{said}");
}

#[test]
fn a_damaged_or_newer_file_is_refused_and_left_alone() {
    let project = Project::new();
    for (text, expected) in each_case([
        (SAMPLE.replace(r#"{"type":"compaction""#, "{oops"), "line 6 is damaged"),
        (SAMPLE.replace(r#""version":1"#, r#""version":2"#), "needs a newer autohand"),
    ]) {
        project.world.write(SAMPLE_FILE, &text);
        assert_has(&project.run(&Model::new([Step::Hang]), &["-r", "0123456789ab"]).stderr, expected);
        assert_eq!(project.world.read(SAMPLE_FILE), Some(text));
    }
}

#[test]
fn a_task_runs_where_nothing_can_be_saved() {
    let project = Project::new();
    project.world.write(".autohand/sessions", "not a folder");
    assert_has(&project.run(&Model::new([]), &[]).succeeded().stderr, "this session is not saved");
}
