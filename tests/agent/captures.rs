//! Replays what real servers sent: llama.cpp 9222 and Ollama 0.24, each serving a SmolLM2 model.

use serde_json::{Value, json};

use crate::support::harness::{JAILED, Project, events};
use crate::support::model::{Model, Step, http};
use crate::support::{Ran, assert_has, each_case};

/// A `.txt` file has the request, the status, the content type, and the body. Others are a body alone.
pub fn capture(name: &str) -> Step {
    let text = std::fs::read_to_string(format!("{}/tests/agent/captures/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap();
    Step::Raw(match name.rsplit('.').next().unwrap() {
        "http" => text,
        "sse" => format!("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{text}"),
        "ndjson" => format!("HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\n\r\n{text}"),
        _ => {
            let parts: Vec<_> = text.split_once("\nHTTP ").unwrap().1.splitn(3, '\n').collect();
            format!("HTTP/1.1 {} Recorded\r\n{}\r\n\r\n{}", parts[0], parts[1], parts[2])
        }
    })
}

pub fn server(script: impl IntoIterator<Item = Step>) -> Model {
    let about = json!({"model_info": {"general.architecture": "llama", "llama.context_length": 8192}});
    Model::new(script).on("/api/show", http("200 OK", about))
}

pub fn run(provider: &str, model: &Model, flags: &[&str]) -> Ran {
    let section =
        json!({"baseUrl": model.address, "model": "smol", "api": (provider == "openai").then_some("openai")});
    let project = Project::new().with(json!({"provider": provider, provider: section}));
    project.write("version.txt", "7.3.1\n");
    project.run(model, &[JAILED, &["--json"], flags].concat())
}

fn joined(run: &Ran, kind: &str) -> String {
    events(run, kind).iter().map(|event| event["text"].as_str().unwrap()).collect()
}

fn error(run: &Ran) -> String {
    events(run, "finish")[0]["error"].as_str().unwrap().into()
}

#[test]
fn a_call_and_its_answer_come_through_in_every_format() {
    for (provider, prefix, extension) in each_case([
        ("llamacpp", "llama-openai", "sse"),
        ("anthropic", "llama-anthropic", "sse"),
        ("ollama", "ollama-native", "ndjson"),
        ("openai", "ollama-openai", "sse"),
    ]) {
        let model = server(
            ["1-toolcall", "2-final"].map(|step| capture(&format!("{prefix}-run-{step}.{extension}"))),
        );
        let run = run(provider, &model, &[]).succeeded();
        assert_eq!(events(&run, "tool_call")[0]["arguments"], json!({"command": "cat version.txt"}));
        assert_has(&model.requests()[1].body.to_string(), r"7.3.1\n[exit status 0]");
        assert_has(events(&run, "finish")[0]["answer"].as_str().unwrap(), "7.3.1");
        let usage = &events(&run, "reply")[0]["usage"];
        assert!(
            usage["input_tokens"].as_u64() >= Some(350) && usage["output_tokens"] == 34,
            "{prefix}: {usage}"
        );
        let cached = events(&run, "finish")[0]["usage"]["cache_read_tokens"].as_u64();
        assert_eq!(cached > Some(0), prefix.starts_with("llama"), "{prefix}");
    }
}

#[test]
fn reasoning_is_kept_apart_from_the_answer_under_each_of_its_names() {
    for (provider, prefix) in each_case([
        ("llamacpp", "llama-openai"),
        ("anthropic", "llama-anthropic"),
        ("ollama", "ollama-native"),
        ("openai", "ollama-openai"),
    ]) {
        let run = run(provider, &server([capture(&format!("{prefix}-reasoning-forced.txt"))]), &[]);
        assert!(
            joined(&run, "reasoning").contains("To find") && !joined(&run, "text").contains("To find"),
            "{prefix}"
        );
    }
}

#[test]
fn errors_that_no_retry_helps_are_explained_at_once() {
    for (provider, name, expected) in each_case([
        ("llamacpp", "llama-openai-error-bad-args-in-history", "Failed to parse tool call"),
        ("llamacpp", "llama-openai-error-context-overflow", "give the model a larger context"),
        ("anthropic", "llama-anthropic-error-context-overflow", "give the model a larger context"),
        ("ollama", "ollama-native-overflow-truncate-false", "give the model a larger context"),
        ("ollama", "ollama-native-error-no-tool-support", "choose a model that does"),
        ("ollama", "ollama-native-error-unknown-model", "check the model's name"),
    ]) {
        let model = server([capture(&format!("{name}.txt"))]);
        assert_has(&error(&run(provider, &model, &[])), expected);
        assert_eq!(model.requests().len(), 1, "{name}");
    }
}

#[test]
fn a_loading_model_a_cut_call_and_missing_counts_are_got_past() {
    let script = ["llama-error-loading.http", "llama-openai-toolcall-cut-by-max-tokens.txt"].map(capture);
    let model = server(script.into_iter().chain([capture("llama-openai-no-stream-options.txt")]));
    let run = run("llamacpp", &model, &[]);
    assert_has(&model.heard("tool")[0], "token limit");
    assert_eq!(events(&run, "reply")[1]["usage"], Value::Null);
}

#[test]
fn a_model_that_cannot_think_is_asked_again_without() {
    for (provider, prefix, answer, field) in each_case([
        ("ollama", "ollama-native", "ndjson", "think"),
        ("openai", "ollama-openai", "sse", "reasoning_effort"),
    ]) {
        let script = [format!("{prefix}-error-no-thinking.txt"), format!("{prefix}-run-2-final.{answer}")];
        let model = server(script.map(|name| capture(&name)));
        assert_has(
            &run(provider, &model, &["--thinking", "extended"]).succeeded().stdout,
            "without the thinking level",
        );
        assert_eq!(
            model.requests().iter().map(|it| it.body[field].is_null()).collect::<Vec<_>>(),
            [false, true]
        );
    }
}

#[test]
fn ollama_is_told_its_window_and_not_to_drop_anything() {
    let model =
        server(["ollama-native-run-1-toolcall.ndjson", "ollama-native-run-2-final.ndjson"].map(capture));
    run("ollama", &model, &["--temperature", "0"]);
    let request = &model.requests()[1];
    assert!(request.head.starts_with("POST /api/chat "));
    assert_eq!(request.body["options"], json!({"num_ctx": 8192, "temperature": 0.0}));
    assert_eq!([&request.body["truncate"], &request.body["shift"]], [false, false]);
    assert!(request.body["messages"][2]["tool_calls"][0]["function"]["arguments"].is_object());
    assert_eq!(request.body["messages"][3]["tool_name"], "run_command");
}

#[test]
fn ollama_needs_a_models_name_if_it_has_several() {
    let model = server([]).on("/api/tags", capture("ollama-tags.txt"));
    let project = Project::new().with(json!({"provider": "ollama", "ollama": {"baseUrl": model.address}}));
    assert_has(&project.run(&model, &[]).stderr, "--model or ollama.model: plain135:latest, smol:latest");
}

#[test]
fn a_prompt_that_ollamas_other_api_has_silently_cut_is_not_taken_as_answered() {
    let model = server([capture("ollama-openai-run-2-final.sse")]);
    let model = model.on("/api/ps", capture("ollama-ps-after-openai-num_ctx-256.txt"));
    let run = run("openai", &model, &["--model", "smol135", "--sys-prompt", &"word ".repeat(5000)]);
    assert_has(&error(&run), "the model's context filled up");
}

#[test]
fn a_call_that_ollama_discards_is_asked_for_again_and_never_passes_for_an_answer() {
    let empty =
        |tokens: u32| http("200 OK", json!({"message": {"content": ""}, "done": true, "eval_count": tokens}));
    let model = server([
        empty(24),
        capture("ollama-native-run-1-toolcall.ndjson"),
        capture("ollama-native-run-2-final.ndjson"),
    ]);
    run("ollama", &model, &[]).succeeded();
    assert_has(&model.requests()[1].body.to_string(), "The only tools are: run_command");
    assert_eq!((model.heard("user"), model.heard("tool").len()), (vec!["do the task".into()], 1));
    assert_has(&error(&run("ollama", &server(vec![empty(24); 4]), &[])), "Ollama discarded the reply");
}
