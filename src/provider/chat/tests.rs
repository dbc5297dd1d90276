use super::*;
use crate::protocol::Usage;
use crate::provider::conversation::Ending;
use crate::provider::failure::FailureKind;

fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "finish_reason": null, "delta": delta}]})
}

fn fragment(fragment: Value) -> Value {
    delta(json!({"tool_calls": [fragment]}))
}

fn end(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "finish_reason": reason, "delta": {}}]})
}

fn assemble(chunks: &[Value], closed: bool) -> Result<Reply, RequestFailure> {
    let mut assembly = ChatStream::default();
    chunks.iter().try_for_each(|chunk| assembly.add(&chunk.to_string(), &mut |_| {}))?;
    assembly.finish(closed)
}

fn calls(reply: &Reply) -> Vec<(&str, &str)> {
    reply.calls.iter().map(|call| (call.name.as_str(), call.arguments.as_str())).collect()
}

#[test]
fn interleaved_fragments_are_joined_by_index_and_usage_comes_last() {
    let chunks = [
        delta(json!({"role": "assistant", "content": null})),
        fragment(json!({"index": 0, "id": "a", "function": {"name": "search", "arguments": "{\"query\""}})),
        fragment(json!({"index": 1, "id": "b", "function": {"name": "list_tree", "arguments": "{"}})),
        fragment(json!({"index": 0, "function": {"arguments": ":\"x\"}"}})),
        fragment(json!({"index": 1, "id": "b", "function": {"name": "list_tree", "arguments": "}"}})),
        end("tool_calls"),
        json!({"choices": [], "usage": {"prompt_tokens": 12, "completion_tokens": 5}}),
    ];
    let reply = assemble(&chunks, true).unwrap();
    assert_eq!(calls(&reply), [("search", r#"{"query":"x"}"#), ("list_tree", "{}")]);
    assert_eq!(reply.usage, Some(Usage { input_tokens: 12, output_tokens: 5, ..Usage::default() }));
}

#[test]
fn parallel_calls_that_share_an_index_stay_apart_and_get_distinct_ids() {
    for ids in [[json!("a"), json!("b")], [json!("a"), json!("a")], [Value::Null, Value::Null]] {
        let [first, second] = ids;
        let chunks = [
            fragment(
                json!({"index": 0, "id": first, "function": {"name": "search", "arguments": {"query": "x"}}}),
            ),
            fragment(
                json!({"index": 0, "id": second, "function": {"name": "search", "arguments": "{\"query\":"}}),
            ),
            fragment(json!({"index": 0, "function": {"arguments": "\"y\"}"}})),
            end("stop"),
        ];
        let reply = assemble(&chunks, true).unwrap();
        assert_eq!(calls(&reply), [("search", r#"{"query":"x"}"#), ("search", r#"{"query":"y"}"#)]);
        assert!(!reply.calls[0].id.is_empty() && reply.calls[0].id != reply.calls[1].id);
    }
}

#[test]
fn a_reply_without_an_end_is_void() {
    let call =
        |arguments| fragment(json!({"index": 0, "function": {"name": "list_tree", "arguments": arguments}}));
    for (chunk, closed) in [(call("{}"), false), (call("{\"pa"), true), (call(""), true), (json!({}), true)] {
        assert_eq!(assemble(&[chunk], closed).unwrap_err().kind, FailureKind::Transient(None));
    }
    assert_eq!(assemble(&[call("{}")], true).unwrap().ending, Ending::Finished);
}

#[test]
fn an_error_inside_the_stream_fails_the_reply() {
    let failure =
        |error| assemble(&[delta(json!({"content": "Hel"})), error, end("stop")], true).unwrap_err();
    let overloaded = failure(json!({"error": {"code": 502, "message": "upstream died"}}));
    assert!(overloaded.message.contains("upstream died") && overloaded.kind == FailureKind::Transient(None));
    assert_eq!(failure(json!({"error": {"code": 402, "message": "no credit"}})).kind, FailureKind::Permanent);
    assert_eq!(failure(end("error")).kind, FailureKind::Transient(None));
}

#[test]
fn reasoning_goes_back_as_it_came_and_broken_arguments_do_not() {
    let detail = |detail| delta(json!({"reasoning": "hm", "reasoning_details": [detail]}));
    let chunks = [
        detail(json!({"type": "reasoning.text", "index": 0, "text": "First ", "signature": null})),
        detail(json!({"type": "reasoning.text", "index": 0, "text": "look.", "signature": "c2ln"})),
        detail(json!({"type": "reasoning.encrypted", "index": 0, "data": "AAAA"})),
        fragment(
            json!({"id": "a", "function": {"name": "search", "arguments": "{\"q"}, "extra_content": {"s": 1}}),
        ),
        end("length"),
    ];
    let reply = assemble(&chunks, true).unwrap();
    assert_eq!(reply.ending, Ending::OutOfTokens);
    let expected = json!({
        "role": "assistant",
        "content": "",
        "reasoning": "hmhmhm",
        "reasoning_details": [
            {"type": "reasoning.text", "index": 0, "text": "First look.", "signature": "c2ln"},
            {"type": "reasoning.encrypted", "index": 0, "data": "AAAA"},
        ],
        "tool_calls": [
            {"id": "a", "type": "function", "function": {"name": "search", "arguments": "{}"}, "extra_content": {"s": 1}},
        ],
    });
    assert_eq!(message(&Message::Assistant(reply)), expected);
}

#[test]
fn long_arguments_are_not_parsed_again_for_each_fragment() {
    let start =
        fragment(json!({"id": "a", "function": {"name": "write_file", "arguments": "{\"contents\":\""}}));
    let more = fragment(json!({"function": {"arguments": "}".repeat(400)}}));
    let begun = std::time::Instant::now();
    let reply = assemble(&[vec![start], vec![more; 10_000], vec![end("stop")]].concat(), true).unwrap();
    assert!(reply.calls[0].arguments.len() > 4_000_000 && begun.elapsed().as_secs() < 20);
}

#[test]
fn replies_are_bounded() {
    let text = vec![delta(json!({"content": "x".repeat(1 << 20)})); 9];
    assert!(assemble(&text, true).unwrap_err().message.contains("larger than 8 MiB"));
    let calls: Vec<_> = (0..200).map(|index| fragment(json!({"index": index}))).collect();
    assert!(assemble(&calls, true).unwrap_err().message.contains("more than 128"));
}
