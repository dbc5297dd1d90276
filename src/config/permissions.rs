//! The `permissions` section of the config file.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::rule::{Effect, Matcher, PermissionRule, ToolPattern};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Reads run. Edits and commands need a rule that allows them.
    #[default]
    Interactive,
    /// Everything that the sandbox confines runs.
    AcceptEdits,
    /// A classifier model approves or denies edits and commands.
    Auto,
    /// The workspace is read-only, and the answer is saved as a plan.
    Plan,
    /// The workspace is read-only.
    Restricted,
    /// Everything runs that no rule denies. The sandbox stays on.
    Unrestricted,
}

impl Mode {
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::Plan | Self::Restricted)
    }

    pub fn refuse_without_jail(self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.is_read_only(),
            "{self} mode needs the sandbox, which is what keeps the workspace read-only"
        );
        Ok(())
    }

    /// Whether this mode lets nothing run unasked that `other` would not. Neither of `interactive` and
    /// `restricted` is within the other: one lets a rule approve edits, the other runs commands. Nor
    /// is `interactive` within `auto`, which sets broad rules aside.
    pub fn is_within(self, other: Self) -> bool {
        match other {
            Self::Unrestricted => true,
            Self::AcceptEdits => !matches!(self, Self::Auto | Self::Unrestricted),
            Self::Plan | Self::Restricted => self.is_read_only(),
            Self::Interactive | Self::Auto => self == other,
        }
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

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PermissionSettings {
    pub mode: Mode,
    /// Calls that need no approval.
    #[serde(alias = "allowList")]
    pub whitelist: Vec<Matcher>,
    /// Calls that are denied in every mode.
    #[serde(alias = "denyList")]
    pub blacklist: Vec<Matcher>,
    pub rules: Vec<PermissionRule>,
    /// The only tools that the model is given.
    pub available_tools: Option<Vec<ToolPattern>>,
    /// Whether an approval can last for the session. It can by default.
    pub remember_session: Option<bool>,
}

impl PermissionSettings {
    pub fn all_rules(&self) -> Vec<PermissionRule> {
        let allowed = self
            .whitelist
            .iter()
            .map(|matcher| PermissionRule { matcher: matcher.clone(), effect: Effect::Allow });
        let denied = self
            .blacklist
            .iter()
            .map(|matcher| PermissionRule { matcher: matcher.clone(), effect: Effect::Deny });
        allowed.chain(denied).chain(self.rules.iter().cloned()).collect()
    }
}
