//! The entries that make up a conversation, as a session file stores them.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::protocol::{Image, SessionGrant};
use crate::provider::{Reply, ToolResult};
use crate::toolbox::skills::SkillRestriction;

/// A line of a session's file, after the first.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum SessionEntry {
    Name {
        name: String,
    },
    Task {
        at: Timestamp,
        #[serde(flatten)]
        task: Task,
    },
    Reply(Reply),
    Result(ToolResult),
    /// It follows all the results of the reply that asked for it.
    Image(Image),
    /// Autohand's own words to the model.
    Note {
        text: String,
    },
    /// A resumed session has it again.
    Grant(GivenGrant),
    /// Recorded before the skill's text, so that a resumed session never has the text without the
    /// restriction.
    Skill(SkillRestriction),
    /// `summary` replaces all but the last `kept` messages.
    Compaction {
        summary: String,
        kept: usize,
    },
    /// All from this task on, counted from 0, is taken back.
    Rewind {
        task: usize,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GivenGrant {
    pub grant: SessionGrant,
    /// Where its path led then. Another jail may have put a link there since.
    pub leads_to: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The user's own words.
    pub text: String,
    /// What was piped in beside `text`. It is data, and carries none of the user's authority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// The instructions of the skills that `text` names. The session fills this in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skills: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

impl From<&str> for Task {
    fn from(text: &str) -> Self {
        Self { text: text.into(), input: None, skills: None, images: Vec::new() }
    }
}
