//! OpenAI's Responses format.

use serde_json::{Value, json};

use crate::support::assert_has;
use crate::support::harness::{JAILED, Project};
use crate::support::model::{Model, Step, http, say, stream};

fn response(items: &[Value]) -> Step {
    let done = items.iter().map(|item| json!({"type": "response.output_item.done", "item": item}));
    let usage = json!({"input_tokens": 30, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 8}});
    let end = json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}});
    stream(&done.chain([end]).map(|event| format!("data: {event}\n\n")).collect::<String>())
}

fn message(text: &str) -> Value {
    json!({"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": [{"type": "output_text", "text": text}]})
}

fn function_call() -> Value {
    json!({"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "run_command", "arguments": r#"{"command":"echo hi"}"#})
}

fn on_openai(model: &Model) -> Project {
    Project::new().with(json!({"openai": {"baseUrl": model.address, "apiKey": "k"}}))
}

#[test]
fn items_go_back_as_they_came_and_nothing_is_stored() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"});
    let items = [reasoning, message("Looking."), function_call()];
    let model = Model::new([response(&items), response(&[message("over")]), response(&[message("again")])]);
    let project = on_openai(&model);
    let run = project.run(&model, JAILED).succeeded();
    assert!(run.stdout == "over\n" && run.stderr.contains("60 tokens in (16 cached)"), "{run:?}");
    project.run(&model, &["--continue"]).succeeded();
    for request in &model.requests()[1..] {
        assert!(request.head.starts_with("POST /v1/responses "));
        assert_eq!(
            (&request.body["store"], &request.body["include"]),
            (&json!(false), &json!(["reasoning.encrypted_content"]))
        );
        let input = request.body["input"].as_array().unwrap();
        assert_eq!(input[1..4], items);
        assert_eq!(
            input[4],
            json!({"type": "function_call_output", "call_id": "c1", "output": "hi\n[exit status 0]"})
        );
    }
}

#[test]
fn reasoning_that_is_only_a_reference_is_not_sent_back() {
    let reference = json!({"type": "reasoning", "id": "rs_1", "summary": []});
    let model = Model::new([response(&[reference, function_call()]), response(&[message("over")])]);
    on_openai(&model).run(&model, JAILED).succeeded();
    let sent = model.requests()[1].body.to_string();
    assert!(!sent.contains("rs_1") && !sent.contains("fc_1") && sent.contains("c1"), "{sent}");
}

#[test]
fn a_gateway_that_has_only_chat_completions_keeps_working() {
    for refusal in [http("404 Not Found", json!({})), say("in the other format")] {
        let model = Model::new([]).on("/v1/responses", refusal);
        assert_eq!(on_openai(&model).run(&model, &[]).stdout, "done\n");
    }
}

#[test]
fn a_model_that_is_gone_is_named_with_those_that_exist() {
    let gone = http("404 Not Found", json!({"error": {"message": "The model `old` does not exist"}}));
    let model =
        Model::new([gone.clone(), gone]).on("/v1/models", http("200 OK", json!({"data": [{"id": "new"}]})));
    let run = on_openai(&model).run(&model, &["--model", "old"]);
    assert_has(&run.stderr, "It does not offer the model old. Choose one with --model or /model: new");
}

#[test]
fn reasoning_that_the_provider_cannot_read_is_left_out() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"});
    let refusal = http(
        "400 Bad Request",
        json!({"error": {"message": "The encrypted content could not be verified."}}),
    );
    let model = Model::new([response(&[reasoning, function_call()]), refusal, response(&[message("over")])]);
    on_openai(&model).run(&model, JAILED).succeeded();
    assert!(!model.requests()[2].body["input"].to_string().contains("sealed"));
}
