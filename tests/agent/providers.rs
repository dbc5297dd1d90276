//! What model servers do, and what autohand does about it.

use std::time::Duration;

use serde_json::json;

use crate::support::harness::{JAILED, KEY, Project};
use crate::support::model::{Model, Step, call_events, event, http, reply, say, stream, text_events};
use crate::support::{Ran, assert_has, each_case};

fn error(head: &str, message: &str) -> Step {
    http(head, json!({"error": {"message": message}}))
}

#[test]
fn each_provider_gets_its_own_request() {
    for provider in
        each_case(["openrouter", "llmgateway", "llamacpp", "mlx", "gemini", "kimi", "glm", "groq", "mistral"])
    {
        let model = Model::new([]);
        let section = json!({"baseUrl": model.address, "apiKey": format!("key-of-{provider}")});
        let project = Project::new().with(json!({ provider: section }));
        assert_eq!(project.run(&model, &["--provider", provider, "--model", "m2"]).stdout, "done\n");
        let request = &model.requests()[0];
        assert!(request.head.starts_with("POST /v1/chat/completions "));
        assert_has(&request.head, &format!("authorization: Bearer key-of-{provider}\r\n"));
        assert_eq!((&request.body["model"], &request.body["stream"]), (&json!("m2"), &json!(true)));
        assert_eq!(request.body["max_tokens"].is_number(), provider == "mlx");
    }
}

#[test]
fn with_no_config_the_key_variable_finds_the_provider() {
    let (project, model) = (Project::new(), Model::new([]));
    let mut command = project.command(&model, &[]);
    std::fs::remove_file(project.config_file()).unwrap();
    let run = Ran::of(command.env("OPENAI_API_KEY", KEY).env("OPENAI_BASE_URL", &model.address));
    assert_has(&run.stderr, "using openai: OPENAI_API_KEY is set");
    assert_has(&model.requests()[0].head, KEY);
}

#[test]
fn a_redirect_is_not_followed_and_an_echoed_key_is_hidden() {
    let elsewhere = Model::new([]);
    let redirect = format!("307 Moved\r\nLocation: {}/v1/chat/completions", elsewhere.address);
    let model =
        Model::new([error("500 Oops", &format!("with {KEY}")), error(&redirect, &format!("for {KEY}"))]);
    let run = Project::new().run(&model, &[]);
    assert_eq!((run.code, elsewhere.requests().len()), (1, 0));
    assert_has(&run.stderr, "redirects are not followed");
    assert!(!run.stderr.contains(KEY), "{}", run.stderr);
}

#[test]
fn retries_honour_retry_after_and_are_limited() {
    let model = Model::new([error("429 Busy\r\nRetry-After: 1", "slow down"), say("at last")]);
    assert_eq!(Project::new().run(&model, &[]).stdout, "at last\n");
    assert!(model.requests()[1].at - model.requests()[0].at >= Duration::from_secs(1));

    let cases = [
        (error("502 Bad Gateway", "down"), 4, "down (tried 4 times)"),
        (error("401 No", "who?"), 1, "check the API key"),
        (error("429 Busy\r\nRetry-After: 86400", "quota"), 1, "a wait of 86400 s"),
        (
            http("400 Bad", json!({"error": {"message": "9 > 8", "type": "exceed_context_size_error"}})),
            1,
            "larger context",
        ),
    ];
    for (step, requests, expected) in each_case(cases) {
        let model = Model::new(vec![step; 9]);
        let run = Project::new().run(&model, &[]);
        assert_eq!((run.code, run.stdout.as_str(), model.requests().len()), (1, "", requests));
        assert_has(&run.stderr, expected);
    }
}

#[test]
fn a_loading_model_is_awaited_past_the_retry_limit() {
    let model = Model::new(vec![error("503 Unavailable", "Loading model"); 5]);
    assert_eq!(Project::new().run(&model, &[]).stdout, "done\n");
}

#[test]
fn a_call_from_a_broken_stream_never_runs() {
    let project = Project::new();
    let events =
        format!("{}{}", text_events("void words"), call_events(0, "run_command", r#"{"command":"touch x"}"#));
    let failing =
        format!("{events}data: {}\n\ndata: [DONE]\n\n", json!({"error": {"code": 502, "message": "died"}}));
    let model = Model::new([stream(&events), stream(&events[..events.len() - 30]), stream(&failing)]);
    assert_eq!(project.run(&model, JAILED).stdout, "done\n");
    assert!(!project.has("x") && model.heard("assistant").is_empty());

    project.results(JAILED, [reply(&events, "stop")]);
    assert!(project.has("x"));
}

#[test]
fn calls_cut_by_the_token_limit_do_not_run_or_spoil_the_history() {
    let project = Project::new();
    let events = call_events(0, "run_command", r#"{"command":"touch x"}"#)
        + &call_events(1, "run_command", r#"{"comm"#);
    let model = Model::new([reply(&events, "length"), reply(&text_events("Half an ans"), "length")]);
    let run = project.run(&model, JAILED);
    assert_eq!((run.code, run.stdout.as_str(), project.has("x")), (1, "Half an ans\n", false));
    assert_eq!(model.heard("tool").iter().filter(|result| result.contains("token limit")).count(), 2);
    assert_eq!(model.requests()[1].body["messages"][2]["tool_calls"][1]["function"]["arguments"], "{}");
}

#[test]
fn a_reply_that_is_not_streamed_works_and_its_reasoning_goes_back() {
    let call = json!({"id": "c", "function": {"name": "run_command", "arguments": {"command": "echo hi"}}});
    let message = json!({"content": null, "reasoning_content": "try it", "tool_calls": [call]});
    let model =
        Model::new([http("200 OK", json!({"choices": [{"message": message, "finish_reason": "stop"}]}))]);
    Project::new().run(&model, JAILED);
    assert_eq!(model.heard("tool"), ["hi\n[exit status 0]"]);
    assert_eq!(model.requests()[1].body["messages"][2]["reasoning_content"], "try it");
}

#[test]
fn a_slow_server_is_awaited_and_a_dead_one_is_not() {
    let project = Project::new().with(json!({"network": {"timeout": 500, "maxRetries": 0}}));
    let slow = Model::new([Step::After(Duration::from_secs(2), Box::new(say("worth it")))]);
    assert_eq!(project.run(&slow, &[]).stdout, "worth it\n");
    let run = project.run(&Model::new([Step::Hang]).otherwise(Step::Hang), &[]);
    assert_eq!(run.code, 1);
    assert_has(&run.stderr, "no answer for");
}

#[test]
fn a_reply_without_end_is_refused() {
    for text in each_case([event(json!({"content": "x".repeat(60_000)}), None), "x".repeat(60_000)]) {
        let run = Project::new().run(&Model::new([Step::Endless(text)]), &[]);
        assert_eq!((run.code, run.stdout.as_str()), (1, ""));
        assert_has(&run.stderr, "the reply is larger than");
    }
}

#[test]
fn a_llama_server_that_would_drop_the_tools_is_refused() {
    for (supports_tools, code) in each_case([(false, 1), (true, 0)]) {
        let properties = json!({"chat_template_caps": {"supports_tools": supports_tools}});
        let model = Model::new([]).otherwise(http("200 OK", properties));
        let project =
            Project::new().with(json!({"provider": "llamacpp", "llamacpp": {"baseUrl": model.address}}));
        let run = project.run(&model, &[]);
        assert_eq!((run.code, run.stderr.contains("--jinja")), (code, !supports_tools));
    }
}

#[test]
fn an_answer_that_the_server_gave_up_on_is_asked_for_again() {
    let half = text_events("half an");
    let error_event =
        format!("{half}event: error\ndata: {{\"message\": \"overloaded\"}}\n\ndata: [DONE]\n\n");
    let model = Model::new([
        reply(&half, "abort"),
        reply(&half, "insufficient_system_resource"),
        stream(&error_event),
    ]);
    let run = Project::new().run(&model, &[]);
    assert_eq!(run.stdout, "done\n");
    assert_has(&run.stderr, "overloaded");
}
