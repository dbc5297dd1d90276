//! `update_plan`. The conversation is the only place where the list is kept.

use std::fmt;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Checklist {
    #[serde(alias = "plan")]
    steps: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "each needs a `step`, and a `status` of pending, in_progress or completed")]
enum Item {
    Bare(String),
    WithStatus {
        step: String,
        #[serde(default)]
        status: StepStatus,
    },
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StepStatus {
    #[default]
    Pending,
    InProgress,
    #[serde(alias = "done")]
    Completed,
}

impl fmt::Display for Checklist {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.steps.is_empty() {
            return out.write_str("[the list is empty]");
        }
        self.steps.iter().try_for_each(|item| match item {
            Item::Bare(step) | Item::WithStatus { step, status: StepStatus::Pending } => {
                writeln!(out, "[ ] {step}")
            }
            Item::WithStatus { step, status: StepStatus::InProgress } => writeln!(out, "[>] {step}"),
            Item::WithStatus { step, status: StepStatus::Completed } => writeln!(out, "[x] {step}"),
        })
    }
}
