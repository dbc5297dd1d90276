//! Configs that mix settings with tokens, rewritten without the tokens.
//!
//! A scrubber parses its input and writes a new file from what it understood. Comments and unknown
//! syntax therefore never reach the jail, and a file that does not parse yields nothing at all.

mod filter;
pub mod git;
mod input;
mod lines;
pub mod redact;
pub mod secret;
mod tree;
mod xml;

use serde::Deserialize;

use self::filter::Filter;
pub use self::filter::Scrubbed;
use self::input::body;
pub use self::input::{MAX_CONFIG_BYTES, ScrubError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ScrubFormat {
    /// `key=value` lines: `.npmrc`, Go's `env`.
    Lines,
    /// Python's dialect, with sections and indented continuations: `pip.conf`.
    Ini,
    /// Java properties: `gradle.properties`. `.yarnrc`, with its `key value` lines, is a subset.
    Properties,
    Toml,
    Yaml,
    Xml,
}

impl ScrubFormat {
    /// Keeps the booleans, and the settings whose name `is_listed` accepts and that hold no secret.
    pub fn scrub(self, input: &[u8], is_listed: &dyn Fn(&str) -> bool) -> Result<Scrubbed, ScrubError> {
        let mut filter = Filter::new(is_listed);
        let text = self.rewrite(input, &mut filter)?;
        filter.finish(text)
    }

    /// Every setting, secrets included, in the file's order. They are for the host alone.
    pub fn settings(self, input: &[u8]) -> Result<Vec<(String, String)>, ScrubError> {
        let mut filter = Filter::new(&|_| false);
        filter.unscrubbed = Some(Vec::new());
        self.rewrite(input, &mut filter).map(|_| filter.unscrubbed.unwrap_or_default())
    }

    fn rewrite(self, input: &[u8], filter: &mut Filter) -> Result<String, ScrubError> {
        let input = body(input)?;
        let text = str::from_utf8(input).map_err(|error| {
            ScrubError::at(input, error.valid_up_to(), "not UTF-8; save the file as UTF-8")
        })?;
        match self {
            Self::Lines => lines::scrub_plain(text, filter),
            Self::Ini => lines::scrub_ini(text, filter),
            Self::Properties => lines::scrub_properties(text, filter),
            Self::Toml => tree::scrub_toml(text, filter),
            Self::Yaml => tree::scrub_yaml(text, filter),
            Self::Xml => xml::scrub(text, filter),
        }
    }

    /// A file with no settings that the tool still accepts.
    pub fn empty(self) -> &'static str {
        match self {
            Self::Lines | Self::Ini | Self::Properties | Self::Toml => "",
            Self::Yaml => tree::EMPTY_YAML,
            Self::Xml => "<settings/>\n",
        }
    }
}
