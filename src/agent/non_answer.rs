//! Tells a reply that neither calls a tool nor answers. Small models and some servers' parsers produce these.

use serde_json::Value;

use crate::protocol::ToolSpec;

/// What chat templates put around a call.
const CALL_MARKS: [&str; 6] =
    ["<tool_call>", "<function=", "<invoke name=", "[TOOL_CALLS]", "<|tool_call", "<|python_tag|>"];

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
    let names_tool = |text: &str| tools.iter().any(|tool| text.contains(&tool.name));
    let starts_line =
        |at: &usize| text[..*at].trim_end_matches(' ').chars().last().is_none_or(|it| it == '\n');
    let mark = CALL_MARKS.iter().filter_map(|mark| text.find(mark)).min();
    let is_marked = mark.is_some_and(|at| names_tool(&text[at..])) && text.ends_with(['>', '}', ']']);
    let is_call = |value: Value| {
        let call = value.get(0).unwrap_or(&value);
        let call = call.get("function").unwrap_or(call);
        let has_arguments = ["arguments", "parameters"].iter().any(|key| call.get(key).is_some());
        has_arguments && tools.iter().any(|tool| call["name"] == tool.name)
    };
    let starts = text.rmatch_indices(['{', '[']).map(|(at, _)| at).filter(starts_line);
    is_marked || starts.take(50).any(|at| serde_json::from_str(&text[at..]).is_ok_and(is_call))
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
            "The parser looks for <tool_call> before read_file is called.",
            "{\"name\": \"read_file\", \"arguments\": {}}\nis what such a call looks like.",
        ] {
            assert_eq!(judged(text), None, "{text}");
        }
    }
}
