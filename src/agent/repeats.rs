//! Notices a call that keeps failing in the same way.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use anyhow::anyhow;
use serde_json::Value;

use crate::protocol::{Outcome, Status, Tool, ToolError};

/// After this many identical failures the model is warned, then the call is refused, and then the task
/// ends.
const WARN_AT: u32 = 3;
const REFUSE_AFTER: u32 = 5;
const GIVE_UP_AT: u32 = 8;

const ADVICE: &str = "Do not repeat it. Find the cause, try another way, or tell the user what blocks you.";

/// Calls and failures are kept as digests, since one can hold a whole file.
#[derive(Default)]
pub struct Repeats {
    /// For each call, how it last failed and how often it has in that way.
    failures: HashMap<u64, (u64, u32)>,
    successes: HashSet<u64>,
    digests: RandomState,
}

impl Repeats {
    pub fn watch(&mut self, name: &str, arguments: &Value, run: impl FnOnce() -> Outcome) -> Outcome {
        let call = self.digests.hash_one((name, arguments));
        if let Some((_, count @ REFUSE_AFTER..)) = self.failures.get_mut(&call) {
            *count += 1;
            return Outcome::from(match *count {
                GIVE_UP_AT.. => {
                    ToolError::Fatal(anyhow!("the model kept repeating a failing call to {name}"))
                }
                _ => ToolError::Failed(format!(
                    "not run: this call has failed {REFUSE_AFTER} times alike. {ADVICE}"
                )),
            });
        }
        let mut outcome = run();
        if outcome.status == Status::Ok {
            self.failures.remove(&call);
            // After a change, a failed call may succeed, so the counts start again. Repeating a change does
            // not reset them.
            let may_change = Tool::named(name).is_none_or(|tool| tool.writes() || tool == Tool::RunCommand);
            if may_change && self.successes.insert(call) {
                self.failures.clear();
            }
            return outcome;
        }
        // Digits are ignored, since timings and process ids differ between otherwise identical failures.
        let failure =
            self.digests.hash_one(outcome.output.replace(|letter: char| letter.is_ascii_digit(), ""));
        let (last, count) = self.failures.entry(call).or_default();
        *count = if *last == failure { *count + 1 } else { 1 };
        *last = failure;
        if *count >= WARN_AT {
            outcome
                .output
                .push_str(&format!("\n[This call has now failed {count} times in the same way. {ADVICE}]"));
        }
        outcome
    }
}
