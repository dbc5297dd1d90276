//! The `permissions` section of the config file.

use std::fmt;

use serde::Deserialize;

use super::rule::{Effect, Matcher, Rule};
use crate::tools::Tool;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Reads run. Edits and commands need a rule that allows them.
    #[default]
    Interactive,
    /// Everything that the sandbox confines runs.
    AcceptEdits,
    /// The workspace is read-only.
    Restricted,
    /// Everything runs that no rule denies. The sandbox stays on.
    Unrestricted,
    #[value(hide = true)]
    Auto,
    #[value(hide = true)]
    Plan,
}

impl Mode {
    /// Whether this mode lets nothing run unasked that `other` would not. Neither of `interactive` and
    /// `restricted` is within the other: one lets a rule approve edits, the other runs commands.
    pub fn is_within(self, other: Self) -> bool {
        use Mode::{AcceptEdits, Interactive, Restricted, Unrestricted};
        self == other
            || matches!(
                (self, other),
                (Interactive | Restricted, AcceptEdits | Unrestricted) | (AcceptEdits, Unrestricted)
            )
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Interactive => "interactive",
            Self::AcceptEdits => "accept-edits",
            Self::Restricted => "restricted",
            Self::Unrestricted => "unrestricted",
            Self::Auto => "auto",
            Self::Plan => "plan",
        })
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PermissionSettings {
    pub mode: Mode,
    #[serde(alias = "allowList")]
    whitelist: Vec<Matcher>,
    #[serde(alias = "denyList")]
    pub blacklist: Vec<Matcher>,
    pub rules: Vec<Rule>,
    pub available_tools: Option<Vec<Tool>>,
    /// A run that asks nothing has no answers to remember, so either value holds.
    #[serde(rename = "rememberSession")]
    _remember_session: bool,
}

impl PermissionSettings {
    pub(super) fn all_rules(&self) -> Vec<Rule> {
        let allowed =
            self.whitelist.iter().map(|matcher| Rule { matcher: matcher.clone(), effect: Effect::Allow });
        let denied =
            self.blacklist.iter().map(|matcher| Rule { matcher: matcher.clone(), effect: Effect::Deny });
        allowed.chain(denied).chain(self.rules.iter().cloned()).collect()
    }
}
