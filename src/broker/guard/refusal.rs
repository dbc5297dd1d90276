//! A refused change, and how it is worded.

use std::io;
use std::path::{Path, PathBuf};

use super::rules::GuardedKind;
use super::users_config;
use crate::base::scrub::git;

/// A change that was not made, for the user and the model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct GuardRefusal {
    pub path: PathBuf,
    pub kind: GuardedKind,
    pub reason: String,
}

pub fn reason_for(kind: GuardedKind, part: Option<&[u8]>) -> String {
    let setting = part.filter(|_| kind == GuardedKind::Config).and_then(|part| git::parse(part).ok()?.pop());
    match (kind, setting) {
        (GuardedKind::Config, Some(entry)) => {
            format!("{} is not known to be harmless", users_config::name_of(&entry))
        }
        (GuardedKind::Config, None) => "only git may change it, and only in harmless ways".into(),
        (GuardedKind::Hook | GuardedKind::Settings, _) => {
            "it may only hold what you put there, or have committed".into()
        }
        _ => "it would lead git to a place that is not guarded".into(),
    }
}

pub fn refusal(path: &Path, kind: GuardedKind, reason: String) -> io::Error {
    io::Error::other(GuardRefusal { path: path.into(), kind, reason })
}
