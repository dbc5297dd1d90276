//! What each provider's documentation asks of a request, and says of a reply.

use serde_json::{Value, json};

use crate::captures::run;
use crate::support::harness::{JAILED, KEY, Project, events};
use crate::support::model::{Model, Step, call_events, event, http, reply, shell, stream, text_events};
use crate::support::{Ran, assert_has, each_case};

/// A message in Anthropic's format. Each block is its start and then its deltas.
fn message(blocks: &[&[Value]], stop_reason: &str) -> Step {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20});
    let mut events =
        vec![json!({"type": "message_start", "message": {"usage": usage}}), json!({"type": "ping"})];
    for (index, block) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block[0]}));
        events.extend(
            block[1..].iter().map(|it| json!({"type": "content_block_delta", "index": index, "delta": it})),
        );
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 9}}));
    events.push(json!({"type": "message_stop"}));
    stream(
        &events
            .iter()
            .map(|it| format!("event: {}\r\ndata: {it}\r\n\r\n", it["type"].as_str().unwrap()))
            .collect::<String>(),
    )
}

fn answer() -> Step {
    message(&[&[json!({"type": "text", "text": ""}), json!({"text": "fine"})]], "end_turn")
}

fn thoughtful_calls() -> Step {
    let call = |id: &str| json!({"type": "tool_use", "id": id, "name": "run_command", "input": {}});
    let blocks: [&[Value]; 4] = [
        &[
            json!({"type": "thinking", "thinking": ""}),
            json!({"thinking": "hm"}),
            json!({"signature": "c2ln"}),
        ],
        &[call("a"), json!({"partial_json": "{\"command\":"}), json!({"partial_json": "\"true\"}"})],
        &[json!({"type": "redacted_thinking", "data": "AAAA"})],
        &[call("b"), json!({"partial_json": "{\"command\":\"false\"}"})],
    ];
    message(&blocks, "tool_use")
}

fn with_anthropic(project: Project, model: &Model) -> Project {
    project.with(json!({"provider": "anthropic", "anthropic": {"baseUrl": model.address, "apiKey": KEY, "model": "m"}}))
}

#[test]
fn anthropic_gets_cache_marks_signed_thinking_and_results_in_one_turn() {
    let model = Model::new([thoughtful_calls(), answer(), answer()]);
    let project = with_anthropic(Project::new(), &model);
    let run = project.run(&model, &["--yes", "--json"]).succeeded();
    let usage =
        json!({"input_tokens": 250, "output_tokens": 18, "cache_read_tokens": 200, "cache_write_tokens": 40});
    assert_eq!(events(&run, "finish")[0]["usage"], usage);

    let request = &model.requests()[1];
    assert!(request.head.starts_with("POST /v1/messages ") && !request.head.contains("authorization"));
    assert!(
        request.head.contains(&format!("x-api-key: {KEY}"))
            && request.head.contains("anthropic-version: 2023-06-01")
    );
    assert!(request.body["max_tokens"].is_u64() && request.body["tools"][0]["input_schema"].is_object());
    let (mark, turns) = (json!({"type": "ephemeral"}), &request.body["messages"]);
    assert_eq!(request.body["system"][0]["cache_control"], mark);
    let sent_back = json!([
        {"type": "thinking", "thinking": "hm", "signature": "c2ln"},
        {"type": "tool_use", "id": "a", "name": "run_command", "input": {"command": "true"}},
        {"type": "redacted_thinking", "data": "AAAA"},
        {"type": "tool_use", "id": "b", "name": "run_command", "input": {"command": "false"}},
    ]);
    assert_eq!(turns[1]["content"], sent_back);
    let results = json!([
        {"type": "tool_result", "tool_use_id": "a", "content": "[exit status 0]", "is_error": false},
        {"type": "tool_result", "tool_use_id": "b", "content": "[exit status 1]", "is_error": true, "cache_control": mark},
    ]);
    assert_eq!(turns[2]["content"], results);

    // Under another system prompt the signature would be refused.
    project.run(&model, &["--continue", "--restricted"]).succeeded();
    let resumed = model.requests()[2].body.to_string();
    assert!(!resumed.contains("c2ln") && resumed.matches("cache_control").count() <= 4);
    assert_eq!(model.requests()[2].body["messages"][1]["content"], json!([sent_back[1], sent_back[3]]));
}

#[test]
fn anthropics_models_say_how_they_think_and_how_much_they_write() {
    for (adaptive, thinking) in each_case([
        (true, json!({"type": "adaptive", "display": "summarized"})),
        (false, json!({"type": "enabled", "budget_tokens": 4096})),
    ]) {
        let about = json!({"max_tokens": 8192, "capabilities": {"thinking": {"types": {"adaptive": {"supported": adaptive}}}}});
        let model = Model::new([answer()]).on("/v1/models/smol", http("200 OK", about));
        run("anthropic", &model, &["--thinking", "extended"]).succeeded();
        assert_eq!(
            [&model.requests()[0].body["thinking"], &model.requests()[0].body["max_tokens"]],
            [&thinking, &json!(8192)]
        );
    }
}

#[test]
fn anthropics_failures_are_retried_or_reported() {
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let no_temperature =
        json!({"error": {"type": "invalid_request_error", "message": "`temperature` is deprecated"}});
    let model = Model::new([
        http("400 Bad", no_temperature),
        http("529 Busy", overloaded.clone()),
        stream(&format!("event: error\ndata: {overloaded}\n\n")),
        stream("data: {\"type\": \"message_start\"}\n\n"),
        message(&[], "refusal"),
    ]);
    assert_has(&run("anthropic", &model, &["--temperature", "0"]).stdout, "content filter");
    assert_eq!(
        model.requests().iter().map(|it| it.body["temperature"].is_null()).collect::<Vec<_>>(),
        [false, true, true, true, true]
    );
}

#[test]
fn a_session_moves_between_providers_without_what_only_the_first_understands() {
    let thinking = event(json!({"reasoning": "private"}), None)
        + &call_events(0, "run_command", r#"{"command":"true"}"#);
    let project = Project::new();
    project.results(JAILED, [reply(&thinking, "tool_calls"), shell("true")]);

    let model = Model::new([]);
    let project = project.with(json!({"provider": "deepseek", "deepseek": {"baseUrl": model.address}}));
    project.run(&model, &["-c"]).succeeded();
    let past = &model.requests()[0].body["messages"][2];
    assert!(past["reasoning_content"] == "" && past["reasoning"].is_null(), "{past}");

    let model = Model::new([answer()]);
    with_anthropic(project, &model).run(&model, &["-c"]).succeeded();
    let turns = &model.requests()[0].body["messages"];
    assert_ne!(turns[1]["content"][0]["id"], turns[3]["content"][0]["id"]);
    assert_eq!(turns[3]["content"][0]["id"], turns[4]["content"][0]["tool_use_id"]);
}

#[test]
fn the_thinking_level_is_spelled_as_each_provider_wants() {
    let cases = [
        ("openai", "extended", "reasoning_effort", json!("high")),
        ("openrouter", "none", "reasoning", json!({"effort": "none"})),
        ("deepseek", "none", "thinking", json!({"type": "disabled"})),
        ("deepseek", "Extended", "reasoning_effort", json!("max")),
        ("llamacpp", "none", "chat_template_kwargs", json!({"enable_thinking": false})),
        ("openai", "normal", "reasoning_effort", Value::Null),
    ];
    for (provider, level, field, expected) in each_case(cases) {
        let model = Model::new([]);
        let project =
            Project::new().with(json!({"provider": provider, provider: {"baseUrl": model.address, "api": (provider == "openai").then_some("openai")}}));
        Ran::of(project.command(&model, &[]).env("AUTOHAND_THINKING_LEVEL", level)).succeeded();
        assert_eq!(model.requests()[0].body[field], expected);
    }
}

#[test]
fn a_profile_has_its_own_address_key_and_limits() {
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 30, "prompt_cache_hit_tokens": 24}});
    let model =
        Model::new([stream(&format!("{}data: {usage}\n\n", event(json!({"content": "hi"}), Some("stop"))))]);
    let profile = json!({"baseUrl": model.address, "apiKeyEnv": "MINE", "model": "m", "maxTokens": 99, "temperature": 0.5});
    let project = Project::new().with(json!({"providers": {"mine": profile}}));
    let run = Ran::of(project.command(&Model::new([]), &["--provider", "mine"]).env("MINE", "own-key"));
    assert!(run.stderr.contains("m on mine") && run.stderr.contains("(24 cached)"), "{run:?}");
    let request = &model.requests()[0];
    assert_has(&request.head, "Bearer own-key");
    assert_eq!([&request.body["max_tokens"], &request.body["temperature"]], [&json!(99), &json!(0.5)]);
}

#[test]
fn an_error_line_in_a_stream_is_reported() {
    let failing = stream(&format!(
        "{}error: {{\"code\":400,\"message\":\"no slot\"}}\n\ndata: [DONE]\n\n",
        text_events("half")
    ));
    let run = Project::new().run(&Model::new([failing]), &[]);
    assert_eq!((run.code, run.stdout.as_str()), (1, ""));
    assert_has(&run.stderr, "no slot");
}
