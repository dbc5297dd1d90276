//! `sandbox.git`: what git may do through the host.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::wildcard;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GitSettings {
    pub fetch: bool,
    /// The branches that may be created or moved forward. It implies `fetch`.
    pub push: Vec<BranchPattern>,
    /// The host signs commits and tags with your key.
    pub sign: bool,
}

impl GitSettings {
    pub fn fetches(&self) -> bool {
        self.fetch || !self.push.is_empty()
    }

    pub fn covers(&self, branch: &str, kind: PushKind) -> bool {
        kind == PushKind::Branch && self.push.iter().any(|pattern| wildcard::matches(&pattern.0, branch))
    }
}

/// What git may do.
impl fmt::Display for GitSettings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let branches = Vec::from_iter(self.push.iter().map(BranchPattern::as_str)).join(" ");
        let all = [
            (self.fetches(), "fetch".into()),
            (!self.push.is_empty(), format!("push to {branches}")),
            (self.sign, "sign".into()),
        ];
        out.write_str(
            &Vec::from_iter(all.into_iter().filter_map(|(is_granted, what)| is_granted.then_some(what)))
                .join(" and "),
        )
    }
}

/// A branch's name, in which `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct BranchPattern(String);

impl BranchPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for BranchPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().trim_start_matches("refs/heads/");
        let is_special = |it: char| it.is_control() || " ~^:?[\\".contains(it);
        let is_valid = !name.is_empty()
            && !name.contains(is_special)
            && !name.starts_with("refs/")
            && !name.starts_with('+');
        is_valid.then(|| Self(name.into())).ok_or("expected a branch's name, or a pattern such as agent/*")
    }
}

impl TryFrom<String> for BranchPattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// What a push does. A grant covers only the first kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PushKind {
    /// Creates a branch, or moves it forward.
    Branch,
    Forced,
    Deletion,
    /// A tag, or any other ref that is no branch.
    Tag,
    Submodule,
    /// From a read-only jail, or a copy of the workspace.
    FromHere,
    /// One that the managed policy forbids.
    Managed,
}

impl PushKind {
    /// As far as the request alone tells.
    pub fn of(full_name: &str, has_commit: bool) -> Self {
        match (has_commit, full_name.starts_with("refs/heads/")) {
            (false, _) => Self::Deletion,
            (true, true) => Self::Branch,
            (true, false) => Self::Tag,
        }
    }

    pub fn describe(self, exists: bool) -> &'static str {
        match self {
            Self::Forced => "FORCED: the remote loses what it has there",
            Self::Deletion => "DELETED",
            _ if exists => "moves forward",
            _ => "new",
        }
    }
}
