//! Tells a reply that neither calls a tool nor answers. Small models and some servers' parsers produce these.

use serde_json::Value;

use crate::protocol::ToolSpec;

/// What chat templates put around a call.
const CALL_MARKS: [&str; 6] =
    ["<tool_call>", "<function=", "<invoke name=", "[TOOL_CALLS]", "<|tool_call", "<|python_tag|>"];

const MAX_LINES: usize = 200;
/// The tool's name is among the first words of a marked call.
const MAX_WORDS_TO_NAME: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NonAnswer {
    #[error("the model's reply was empty")]
    Empty,
    #[error("the model wrote a tool call as text")]
    CallAsText,
    #[error("the model wrote a tool call in its reasoning")]
    CallInReasoning,
}

impl NonAnswer {
    /// For a reply that has no calls.
    pub fn of(text: &str, reasoning: &str, tools: &[ToolSpec]) -> Option<Self> {
        match text.trim() {
            "" if ends_in_call(reasoning, tools) => Some(Self::CallInReasoning),
            "" => Some(Self::Empty),
            text => ends_in_call(text, tools).then_some(Self::CallAsText),
        }
    }

    pub fn reminder(self) -> &'static str {
        match self {
            Self::Empty => "your reply was empty. Go on by calling a tool, or give your answer",
            Self::CallAsText | Self::CallInReasoning => {
                "nothing has run, because you wrote the call as text. Make it a real tool call, or give your answer"
            }
        }
    }
}

/// An answer may well quote a call, and then goes on after it.
fn ends_in_call(text: &str, tools: &[ToolSpec]) -> bool {
    let text = text.trim().trim_end_matches('`').trim_end();
    let starts = text.rmatch_indices(['<', '{', '[']).map(|(at, _)| at);
    let starts_line =
        |at: &usize| text[..*at].trim_end_matches(' ').chars().last().is_none_or(|it| it == '\n');
    let mut endings = starts.filter(starts_line).take(MAX_LINES).map(|at| &text[at..]);
    endings.any(|ending| {
        is_marked_call(ending, tools) || serde_json::from_str(ending).is_ok_and(|it| is_json_call(&it, tools))
    })
}

fn is_marked_call(text: &str, tools: &[ToolSpec]) -> bool {
    let words =
        text.split(|it: char| !it.is_alphanumeric() && it != '_' && it != '-').filter(|it| !it.is_empty());
    CALL_MARKS.iter().any(|mark| text.starts_with(mark))
        && text.ends_with(['>', '}', ']'])
        && words.take(MAX_WORDS_TO_NAME).any(|word| tools.iter().any(|tool| tool.name == word))
}

/// Other programs have tools with the same names, so the arguments must be ours too.
fn is_json_call(value: &Value, tools: &[ToolSpec]) -> bool {
    let call = value.get(0).unwrap_or(value);
    let call = call.get("function").unwrap_or(call);
    let Some(arguments) = call["arguments"].as_object().or(call["parameters"].as_object()) else {
        return false;
    };
    let takes_them =
        |tool: &ToolSpec| arguments.keys().all(|key| tool.parameters["properties"].get(key).is_some());
    tools.iter().any(|tool| call["name"] == tool.name && takes_them(tool))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Tool;

    fn judged(text: &str) -> Option<NonAnswer> {
        NonAnswer::of(text, "", &[Tool::ReadFile.spec(false)])
    }

    #[test]
    fn a_call_at_the_end_is_no_answer() {
        for text in [
            "<tool_call>\n{\"name\": \"read_file\", \"arguments\": {}}\n</tool_call>",
            "I will look.\n<function=read_file><parameter=path>a</parameter></function>",
            "First:\n```json\n{\n  \"name\": \"read_file\",\n  \"arguments\": {\"path\": \"a\"}\n}\n```",
            "[TOOL_CALLS]read_file{\"path\": \"a\"}",
        ] {
            assert_eq!(judged(text), Some(NonAnswer::CallAsText), "{text}");
        }
    }

    #[test]
    fn an_answer_may_hold_json_and_speak_of_calls() {
        for text in [
            "{\"name\": \"app\", \"arguments\": []}",
            "It wraps read_file in <tool_call>; see <https://example.com/read_file>",
            "{\"name\": \"read_file\", \"parameters\": {\"type\": \"object\"}}",
            "The parser looks for <tool_call> before read_file is called.",
            "{\"name\": \"read_file\", \"arguments\": {}}\nis what such a call looks like.",
        ] {
            assert_eq!(judged(text), None, "{text}");
        }
    }
}
