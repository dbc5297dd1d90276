//! What every format needs to put a reply together from its pieces.

use std::hash::{BuildHasher, RandomState};

use serde_json::{Map, Value};

use super::failure::RequestFailure;
use crate::protocol::ToolCall;

/// Counts text, reasoning and arguments together.
const MAX_REPLY_BYTES: usize = 8 << 20;
const MAX_CALLS: usize = 128;

pub fn check_size(bytes: usize, calls: usize) -> Result<(), RequestFailure> {
    if bytes > MAX_REPLY_BYTES {
        return Err(RequestFailure::too_large(MAX_REPLY_BYTES));
    }
    if calls > MAX_CALLS {
        return Err(RequestFailure::permanent(format!("the reply has more than {MAX_CALLS} tool calls")));
    }
    Ok(())
}

pub fn append(table: &mut Map<String, Value>, field: &str, text: &str) {
    match table.get_mut(field) {
        Some(Value::String(so_far)) => so_far.push_str(text),
        _ => _ = table.insert(field.into(), text.into()),
    }
}

/// Results are paired with calls by id, which some servers omit or repeat.
pub fn with_distinct_ids(calls: impl IntoIterator<Item = ToolCall>) -> Vec<ToolCall> {
    let mut distinct: Vec<ToolCall> = Vec::new();
    for mut call in calls {
        if call.id.is_empty() || distinct.iter().any(|earlier| earlier.id == call.id) {
            call.id = format!("call_{:016x}", RandomState::new().hash_one(()));
        }
        distinct.push(call);
    }
    distinct
}

pub fn is_json_object(text: &str) -> bool {
    text.trim_end().ends_with('}') && serde_json::from_str::<Map<String, Value>>(text).is_ok()
}
