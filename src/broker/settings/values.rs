//! The values in the `sandbox` settings that have a syntax of their own.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::Context;
use autohand_sandbox::Source;
use autohand_sandbox::proxy::Domain;
use schemars::JsonSchema;
use serde::Deserialize;

use super::RequestPattern;

/// An entry of `allowedDomains`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum DomainEntry {
    Domain(Domain),
    /// `@name`, which a profile defines.
    Preset(String),
}

/// By name.
pub type Presets = BTreeMap<String, Preset>;

#[derive(Clone, Debug, Default)]
pub struct Preset {
    pub domains: Vec<Domain>,
    /// The only requests that a package registry gets. Empty for any other preset.
    pub requests: Vec<RequestPattern>,
}

/// An entry of the allowlist, with its preset spelled out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedDomain {
    pub domain: Domain,
    pub source: Source,
    /// The preset that limits it to downloads.
    pub registry: Option<String>,
}

impl ListedDomain {
    /// The part of this entry that `limit` allows too. If both are for downloads only, `limit`'s preset holds.
    pub fn within(&self, limit: &Self, source: &Source) -> Option<Self> {
        let domain = self.domain.within(&limit.domain)?;
        Some(Self {
            domain,
            source: source.clone(),
            registry: limit.registry.clone().or(self.registry.clone()),
        })
    }
}

impl DomainEntry {
    pub fn spelled_out(&self, presets: &Presets, source: &Source) -> anyhow::Result<Vec<ListedDomain>> {
        let (domains, registry) = match self {
            Self::Domain(domain) => (std::slice::from_ref(domain), None),
            Self::Preset(name) => {
                let preset = presets.get(name).with_context(|| {
                    let known: Vec<_> = presets.keys().map(|name| format!("@{name}")).collect();
                    format!("there is no preset @{name}; the presets are {}", known.join(", "))
                })?;
                (&preset.domains[..], (!preset.requests.is_empty()).then_some(name))
            }
        };
        let listed = |domain: &Domain| ListedDomain {
            domain: domain.clone(),
            source: source.clone(),
            registry: registry.cloned(),
        };
        Ok(domains.iter().map(listed).collect())
    }
}

impl FromStr for DomainEntry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().strip_prefix('@') {
            Some(name) => Ok(Self::Preset(name.to_ascii_lowercase())),
            None => text.trim().parse().map(Self::Domain).map_err(|error| error.to_string()),
        }
    }
}

impl fmt::Display for DomainEntry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Domain(domain) => domain.fmt(out),
            Self::Preset(name) => write!(out, "@{name}"),
        }
    }
}

impl TryFrom<String> for DomainEntry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A number of bytes, or one with a unit such as `8GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "serde_json::Value")]
#[schemars(with = "serde_json::Value")]
pub struct Size(u64);

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
/// Less than this is a number whose unit was forgotten.
const SMALLEST: f64 = 1e6;

impl Size {
    pub fn of_bytes(bytes: u64) -> Self {
        Self(bytes.max(1))
    }

    pub fn bytes(self) -> u64 {
        self.0
    }

    /// As in Docker and systemd, a bare `G` is binary.
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_uppercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (prefix, rest) = if matches!(unit, "" | "B") { ("B", "") } else { unit.split_at_checked(1)? };
        let power = UNITS.iter().position(|name| name.starts_with(prefix))?;
        let base: f64 = match rest {
            "" | "I" | "IB" => 1024.0,
            "B" => 1000.0,
            _ => return None,
        };
        let bytes = number.trim().parse::<f64>().ok()? * base.powi(power as i32);
        (SMALLEST..u64::MAX as f64).contains(&bytes).then_some(Self(bytes as u64))
    }
}

impl TryFrom<serde_json::Value> for Size {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let size = value.as_str().map_or_else(|| Self::parse(&value.to_string()), Self::parse);
        size.ok_or("expected a size of at least 1MB, such as 512MiB or 8GiB")
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.ilog(1024) as usize).min(UNITS.len() - 1);
        let number = self.0 as f64 / 1024f64.powi(power as i32);
        write!(out, "{} {}", (number * 10.0).round() / 10.0, UNITS[power])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_takes_the_usual_spellings() {
        for (text, bytes) in [
            ("8GiB", 8 << 30),
            (" 8 gib ", 8 << 30),
            ("8g", 8 << 30),
            ("512Mi", 512 << 20),
            ("1.5GB", 1_500_000_000),
            ("2097152", 2 << 20),
        ] {
            assert_eq!(Size::parse(text), Some(Size(bytes)), "{text}");
        }
        assert_eq!(Size(1536 << 20).to_string(), "1.5 GiB");
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for text in ["", "512", "0GiB", "-1GiB", "GiB", "8 gigs", "8é", "inf", "NaN", "1e9", "99999999999TiB"]
        {
            assert_eq!(Size::parse(text), None, "{text}");
        }
    }
}
