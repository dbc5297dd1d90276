//! Compaction, and calls that keep failing.

use serde_json::{Value, json};

use crate::captures::capture;
use crate::support::harness::{JAILED, Project, assert_paired, events};
use crate::support::model::{
    Model, Request, Step, call, call_events, event, http, reply, say, shell, stream,
};
use crate::support::{assert_has, each_case};

/// The events of a call that prints this many bytes between two marks.
fn printing(index: usize, mark: &str, bytes: usize) -> String {
    let line =
        format!("echo {mark}-$((1))st; head -c {bytes} /dev/zero | tr '\\0' x; echo; echo {mark}-$((2))nd");
    call_events(index, "run_command", &json!({ "command": line }).to_string())
}

fn prints(mark: &str, bytes: usize) -> Step {
    reply(&printing(0, mark, bytes), "tool_calls")
}

/// Two turns that take most of a window of 12,000 tokens. Each result alone would pass uncut.
fn long_turns(last_calls: usize) -> [Step; 2] {
    let calls: String = (0..last_calls).map(|index| printing(index, &format!("last{index}"), 5800)).collect();
    let (end, usage) = (event(json!({}), Some("tool_calls")), json!({"usage": {"prompt_tokens": 8000}}));
    [prints("old", 5800), stream(&format!("{calls}{end}data: {usage}\n\n"))]
}

fn with_window(model: &Model, tokens: u32) -> Project {
    Project::new()
        .with(json!({"openai": {"api": "openai", "baseUrl": model.address, "contextWindow": tokens}}))
}

fn is_summary(request: &Request) -> bool {
    request.body["tools"].is_null()
}

fn shape(model: &Model) -> String {
    model.requests().iter().map(|request| if is_summary(request) { 's' } else { 'r' }).collect()
}

#[test]
fn whole_turns_are_summarised_before_the_window_fills_and_a_resumed_session_agrees() {
    let model = Model::new(long_turns(1).into_iter().chain([say("[notes]"), shell("echo new")]));
    let project = with_window(&model, 12_000);
    let run = project.run(&model, &["--yes", "--json"]).succeeded();
    assert_eq!((shape(&model).as_str(), events(&run, "compacted").len()), ("rrsrr", 1));
    let summarised: String =
        model.requests().iter().filter(|it| is_summary(it)).map(|it| it.body.to_string()).collect();
    let last = model.requests().pop().unwrap();
    assert_paired(&last);
    assert_has(&summarised, "old-1st");
    assert!(!last.body.to_string().contains("old-1st"));
    assert_has(&model.heard("user")[0], "[notes]\n\n[The user's latest request, in full:]\ndo the task");

    project.run(&model, &["--yes", "--continue"]).succeeded();
    let (before, after) = (last.body["messages"].as_array().unwrap(), model.requests().pop().unwrap());
    assert_eq!(after.body["messages"].as_array().unwrap()[1..before.len()], before[1..]);
}

#[test]
fn an_overflow_compacts_and_all_of_the_text_reaches_the_summary_in_parts_that_fit() {
    let overflow = capture("llama-openai-error-context-overflow.txt");
    let script = [prints("big", 12_000), shell("echo recent"), overflow.clone(), overflow];
    let model = Model::new(script.into_iter().chain(["[a]", "[b]", "[c]", "[d]"].map(say)));
    let run = Project::new().run(&model, JAILED).succeeded();
    assert_eq!((shape(&model).as_str(), run.stdout.as_str()), ("rrrssssr", "[d]\n"));
    let parts: Vec<_> =
        model.requests()[4..7].iter().map(|it| it.body["messages"][1]["content"].to_string()).collect();
    assert!(parts[0].contains("big-1st") && parts[2].contains("big-2nd") && parts[2].contains("[b]"));
    assert!(parts.concat().matches('x').count() >= 12_000);
    assert_eq!(model.heard("tool"), ["recent\n[exit status 0]"]);
    assert_has(&model.heard("user")[0], "[c]");
}

#[test]
fn one_result_never_fills_the_window_and_the_model_is_told_of_the_cut() {
    let list = json!({"data": [{"id": "gpt-4o", "context_length": 12_000}]});
    let model = Model::new([prints("big", 29_000)]).on("/v1/models", http("200 OK", list));
    Project::new()
        .with(json!({"openai": {"api": "openai", "baseUrl": model.address, "model": "gpt-4o"}}))
        .run(&model, JAILED)
        .succeeded();
    let result = &model.heard("tool")[0];
    assert!(result.len() < 8000 && shape(&model) == "rr", "{result}");
    for part in ["big-1st", "big-2nd", "Ask for less at a time"] {
        assert_has(result, part);
    }
}

#[test]
fn many_large_results_of_one_reply_are_shown_to_the_model_and_not_summarised() {
    let model = Model::new(long_turns(5).into_iter().chain([say("[notes]")]));
    with_window(&model, 12_000).run(&model, JAILED).succeeded();
    assert_eq!(shape(&model), "rrsr");
    assert!(!model.requests()[2].body.to_string().contains("last0"));
    let results = model.heard("tool");
    let cut: Vec<_> = results.iter().map(|result| result.contains("Ask for less at a time")).collect();
    assert_eq!(cut, [false, false, true, true, true]);
    assert_has(&results[4], "last4-2nd\n[exit status 0]");
}

#[test]
fn a_summary_that_fails_loses_nothing() {
    let overflow = http("400 Bad", json!({"error": {"code": "context_length_exceeded", "message": "long"}}));
    let project = Project::new();
    let run = project.run(&Model::new([prints("kept", 5000), overflow, say(""), say("")]), JAILED);
    assert_eq!(run.code, 1);
    assert_has(&run.stderr, "cannot compact the conversation");
    assert_has(&project.results(&["-c"], [])[0], "kept-2nd");
}

#[test]
fn the_window_comes_from_the_servers_list() {
    for (window, expected) in each_case([(Value::from(12_000), true), (Value::Null, false)]) {
        let list = json!({"data": [{"id": "other", "context_length": 10}, {"id": "gpt-4o", "context_length": window}]});
        let model = Model::new(long_turns(1)).on("/v1/models", http("200 OK", list));
        Project::new()
            .with(json!({"openai": {"api": "openai", "baseUrl": model.address, "model": "gpt-4o"}}))
            .run(&model, JAILED)
            .succeeded();
        assert_eq!(shape(&model).contains('s'), expected);
    }
}

#[test]
fn a_call_that_keeps_failing_is_questioned_then_refused_then_ends_the_task() {
    let project = Project::new();
    let model = Model::new(vec![shell("echo >>tries; echo took $RANDOM ms; false"); 20]);
    let run = project.run(&model, JAILED);
    let results = model.heard("tool");
    assert!(!results[1].contains("Do not repeat") && results[2].contains("failed 3 times in the same way"));
    assert_has(&results[5], "not run");
    assert_eq!(
        (run.code, model.requests().len(), project.world.read("project/tries").unwrap().len()),
        (1, 8, 5)
    );
    assert_has(&run.stderr, "kept repeating a failing call");
}

#[test]
fn a_test_that_fails_after_each_new_edit_is_no_loop() {
    for (variety, is_loop) in each_case([(9, false), (1, true)]) {
        let edit =
            |round: u32| call("write_file", json!({"path": "a", "contents": (round % variety).to_string()}));
        let results = Project::new().results(JAILED, (0..4).flat_map(|round| [edit(round), shell("false")]));
        assert_eq!(results.concat().contains("Do not repeat"), is_loop);
    }
}
