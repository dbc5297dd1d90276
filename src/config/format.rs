//! JSON, YAML and TOML, each read into the same tree.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::{anyhow, bail};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::messages;
use crate::base::text::line_number;

pub type Table = serde_json::Map<String, Value>;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Toml,
}

/// What is wrong with a file. It quotes none of the file's values, since one may be an API key.
#[derive(Debug)]
pub struct ParseError {
    pub line: Option<usize>,
    pub message: String,
}

impl ParseError {
    pub fn in_file(self, path: &Path) -> anyhow::Error {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        anyhow!("{}{line}: {}", path.display(), self.message)
    }
}

impl Format {
    pub fn of(path: &Path) -> anyhow::Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("json") => Ok(Self::Json),
            Some("yaml" | "yml") => Ok(Self::Yaml),
            Some("toml") => Ok(Self::Toml),
            _ => bail!("{}: a config file's name must end in .json, .yaml, .yml or .toml", path.display()),
        }
    }

    /// An empty file is an empty table.
    pub(super) fn tree(self, text: &str) -> Result<Value, ParseError> {
        let mut tree = if text.trim().is_empty() { Value::Null } else { self.parse(text)? };
        drop_nulls(&mut tree);
        Ok(if tree.is_null() { Table::new().into() } else { tree })
    }

    pub fn render(self, table: &Table) -> anyhow::Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(table)? + "\n",
            Self::Yaml => serde_saphyr::to_string(table)?,
            Self::Toml => toml::to_string_pretty(table)?,
        })
    }

    fn parse(self, text: &str) -> Result<Value, ParseError> {
        match self {
            Self::Json => {
                // Unlike the other two, JSON's parser lets a repeated key silently replace the first.
                self.walk(text, None)?;
                serde_json::from_str(text).map_err(json_error)
            }
            Self::Yaml => {
                // Otherwise the network modes `on` and `off` would be read as booleans.
                let options = serde_saphyr::options! { strict_booleans: true };
                serde_saphyr::from_str_with_options(text, options).map_err(yaml_error)
            }
            Self::Toml => toml::from_str(text).map_err(|error| toml_error(text, &error)),
        }
    }

    /// The line of the value at `path`. Parsers report positions only for errors, so cause one there.
    pub(super) fn line_of(self, text: &str, path: &[String]) -> Option<usize> {
        self.walk(text, Some(path)).err()?.line
    }

    fn walk(self, text: &str, target: Option<&[String]>) -> Result<(), ParseError> {
        let walk = KeyVisitor { target };
        match self {
            Self::Json => walk.deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(json_error),
            Self::Yaml => serde_saphyr::with_deserializer_from_str(text, |input| walk.deserialize(input))
                .map_err(yaml_error),
            Self::Toml => toml::Deserializer::parse(text)
                .and_then(|input| walk.deserialize(input))
                .map_err(|error| toml_error(text, &error)),
        }
    }
}

/// A key with no value, as YAML has when everything below it is commented out, is not set.
fn drop_nulls(value: &mut Value) {
    if let Value::Object(table) = value {
        table.retain(|_, value| !value.is_null());
        table.values_mut().for_each(drop_nulls);
    }
}

fn json_error(error: serde_json::Error) -> ParseError {
    ParseError { line: Some(error.line()), message: messages::syntax("JSON", &error.to_string()) }
}

fn yaml_error(error: serde_saphyr::Error) -> ParseError {
    let line = error.location().and_then(|location| location.line().try_into().ok());
    let message = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
    ParseError { line, message: messages::syntax("YAML", &message) }
}

fn toml_error(text: &str, error: &toml::de::Error) -> ParseError {
    let line = error.span().map(|span| line_number(text.as_bytes(), span.start));
    ParseError { line, message: messages::syntax("TOML", error.message()) }
}

/// Visits a whole document, and fails at a repeated key or on reaching its target.
#[derive(Clone, Copy)]
struct KeyVisitor<'a> {
    /// The remaining steps to the target, or `None` in a subtree that does not hold it.
    target: Option<&'a [String]>,
}

impl KeyVisitor<'_> {
    fn below(self, step: &str) -> Self {
        let on_the_way = self.target.and_then(<[_]>::split_first).filter(|(next, _)| *next == step);
        Self { target: on_the_way.map(|(_, rest)| rest) }
    }

    fn arrive<E: de::Error>(self) -> Result<(), E> {
        if self.target.is_some_and(<[_]>::is_empty) { Err(E::custom("here")) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for KeyVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for KeyVisitor<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<(), A::Error> {
        self.arrive()?;
        let mut seen = BTreeSet::new();
        while let Some(key) = table.next_key::<String>()? {
            if !seen.insert(key.clone()) {
                return Err(de::Error::custom(format!("the key {} appears twice", messages::key(&key))));
            }
            table.next_value_seed(self.below(&key))?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.arrive()?;
        let mut index = 0_usize;
        while list.next_element_seed(self.below(&index.to_string()))?.is_some() {
            index += 1;
        }
        Ok(())
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.arrive()
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<(), E> {
        self.arrive()
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<(), E> {
        self.arrive()
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<(), E> {
        self.arrive()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<(), E> {
        self.arrive()
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<(), E> {
        self.arrive()
    }
}
