//! Configs that mix settings with tokens, rewritten without the tokens.
//!
//! A scrubber parses its input and writes a new file from what it understood. Comments and unknown
//! syntax therefore never reach the jail, and a file that does not parse yields nothing at all.

mod filter;
pub mod git;
mod lines;
pub mod redact;
pub mod secret;
mod tree;
mod xml;

use serde::Deserialize;

use self::filter::Filter;

/// No real config comes near this size.
pub const MAX_CONFIG_BYTES: usize = 4 << 20;
/// Each item of a list counts, and holds a copy of the list's name.
const MAX_SETTINGS: usize = 50_000;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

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

#[derive(Debug)]
pub struct Scrubbed {
    pub text: String,
    /// What was kept. The name of a nested setting is its path, joined with dots.
    pub settings: Vec<(String, String)>,
    /// Whether any setting was dropped or changed.
    pub withheld: bool,
}

impl ScrubFormat {
    /// Keeps the booleans, and the settings whose name `is_listed` accepts and that hold no secret.
    pub fn scrub(self, input: &[u8], is_listed: &dyn Fn(&str) -> bool) -> Result<Scrubbed, ScrubError> {
        let input = body(input)?;
        let text = str::from_utf8(input).map_err(|error| {
            ScrubError::at(input, error.valid_up_to(), "not UTF-8; save the file as UTF-8")
        })?;
        let mut filter = Filter::new(is_listed);
        let text = match self {
            Self::Lines => lines::scrub_plain(text, &mut filter),
            Self::Ini => lines::scrub_ini(text, &mut filter),
            Self::Properties => lines::scrub_properties(text, &mut filter),
            Self::Toml => tree::scrub_toml(text, &mut filter),
            Self::Yaml => tree::scrub_yaml(text, &mut filter),
            Self::Xml => xml::scrub(text, &mut filter),
        }?;
        filter.finish(text)
    }

    /// A file with no settings that the tool still accepts.
    pub fn empty(self) -> &'static str {
        match self {
            Self::Lines | Self::Ini | Self::Properties | Self::Toml => "",
            Self::Yaml => "{}\n",
            Self::Xml => "<settings/>\n",
        }
    }
}

/// The messages never quote the file, since the line at fault may hold the token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScrubError {
    #[error("line {line}: {problem}")]
    Syntax { line: usize, problem: &'static str },
    #[error("{0}")]
    Shape(&'static str),
    #[error("it is larger than {} MiB", MAX_CONFIG_BYTES >> 20)]
    TooLarge,
    #[error("it has more than {MAX_SETTINGS} settings")]
    TooManySettings,
}

impl ScrubError {
    fn at(input: &[u8], offset: usize, problem: &'static str) -> Self {
        let line = 1 + input.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        Self::Syntax { line, problem }
    }
}

/// The checks that every format shares. Returns the input less its byte order mark.
fn body(input: &[u8]) -> Result<&[u8], ScrubError> {
    if input.len() > MAX_CONFIG_BYTES {
        return Err(ScrubError::TooLarge);
    }
    match memchr::memchr(0, input) {
        Some(offset) => Err(ScrubError::at(input, offset, "a NUL byte; save the file as UTF-8")),
        None => Ok(input.strip_prefix(BYTE_ORDER_MARK).unwrap_or(input)),
    }
}
