//! `update_plan`. The conversation is the only place where the list is kept.

use std::fmt;

use serde::{Deserialize, Serialize};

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

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    #[default]
    Pending,
    InProgress,
    #[serde(alias = "done")]
    Completed,
}

impl Checklist {
    pub fn steps(&self) -> impl Iterator<Item = (&str, StepStatus)> {
        self.steps.iter().map(|item| match item {
            Item::Bare(step) => (&**step, StepStatus::Pending),
            Item::WithStatus { step, status } => (&**step, *status),
        })
    }
}

impl fmt::Display for Checklist {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.steps.is_empty() {
            return out.write_str("[the list is empty]");
        }
        self.steps().try_for_each(|(step, status)| match status {
            StepStatus::Pending => writeln!(out, "[ ] {step}"),
            StepStatus::InProgress => writeln!(out, "[>] {step}"),
            StepStatus::Completed => writeln!(out, "[x] {step}"),
        })
    }
}
