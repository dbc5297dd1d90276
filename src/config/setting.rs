//! The unit in which a project's settings are judged, shown and remembered.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::format::Table;
use super::messages;
use crate::broker::settings::keys::DOMAINS_KEY;

/// A project's value replaces these lists. It is appended to every other list.
const REPLACED_LISTS: [[&str; 2]; 2] = [["permissions", "availableTools"], ["sandbox", "profiles"]];

/// A person has to be able to read through a file's settings.
const MAX_SETTINGS: usize = 1000;
/// Each entry of a list stores a copy of the key.
const MAX_KEY_BYTES: usize = 1024;

/// One value, or one entry of a list that is appended. An entry is still wrapped in a list.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    key: Vec<String>,
    value: Value,
}

impl Setting {
    /// An empty table yields nothing, and neither does an empty list that would be appended.
    pub(super) fn all_in(table: &Table) -> Result<Vec<Self>, String> {
        let mut all = Vec::new();
        table.iter().try_for_each(|(name, value)| Self::gather(vec![name.clone()], value, &mut all))?;
        Ok(all)
    }

    fn gather(key: Vec<String>, value: &Value, all: &mut Vec<Self>) -> Result<(), String> {
        if key.iter().map(String::len).sum::<usize>() > MAX_KEY_BYTES {
            return Err(format!("it has a key of more than {MAX_KEY_BYTES} bytes"));
        }
        // An MCP server is one setting, since merging two servers' arguments would give a command that nobody wrote.
        let is_server = matches!(&key[..], [mcp, servers, _] if mcp == "mcp" && servers == "servers");
        match value {
            Value::Object(table) if !is_server => {
                for (name, value) in table {
                    Self::gather([&key[..], std::slice::from_ref(name)].concat(), value, all)?;
                }
            }
            Value::Array(entries) if is_appended(&key) => {
                let setting = |entry: &Value| Self { key: key.clone(), value: [entry.clone()].into() };
                all.extend(entries.iter().take(MAX_SETTINGS + 1).map(setting));
            }
            _ => all.push(Self { key, value: value.clone() }),
        }
        if all.len() > MAX_SETTINGS {
            return Err(format!("it has more than {MAX_SETTINGS} values and list entries"));
        }
        Ok(())
    }

    /// An entry of the list at the dotted `key`.
    pub fn entry(key: &str, entry: impl Into<Value>) -> Self {
        Self { key: key.split('.').map(String::from).collect(), value: [entry.into()].into() }
    }

    pub fn approval(rule: &str) -> Self {
        Self::entry("permissions.whitelist", rule)
    }

    pub fn allowed_domain(entry: &str) -> Self {
        Self::entry(DOMAINS_KEY, entry)
    }

    pub fn key(&self) -> Vec<&str> {
        self.key.iter().map(String::as_str).collect()
    }

    pub fn value<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        T::deserialize(&self.value)
    }

    /// The key, safe to show in a notice.
    pub fn name(&self) -> String {
        messages::dotted(&self.key)
    }

    pub(super) fn merge_into(&self, table: &mut Table) {
        let Some((first, rest)) = self.key.split_first() else { return };
        let target = rest.iter().fold(table.entry(first).or_insert(Value::Null), |parent, step| {
            if !parent.is_object() {
                *parent = Value::Object(Table::new());
            }
            &mut parent[step]
        });
        match (target, &self.value) {
            (Value::Array(list), Value::Array(more)) if is_appended(&self.key) => {
                list.extend_from_slice(more)
            }
            (target, value) => *target = value.clone(),
        }
    }
}

fn is_appended(key: &[String]) -> bool {
    !REPLACED_LISTS.iter().any(|whole| key == whole)
}

/// One line of printable ASCII, so that nothing in it can hide or pass for something else.
impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key.iter().map(|step| step.escape_default().to_string()).collect::<Vec<_>>().join(".");
        let text = match (&self.key()[..], self.value.as_array().map(Vec::as_slice)) {
            ([.., "apiKey"], _) if self.value.is_string() => format!("{key} = (not shown)"),
            (_, Some([entry])) if is_appended(&self.key) => format!("{key} += {entry}"),
            _ => format!("{key} = {}", self.value),
        };
        text.chars().try_for_each(|letter| match letter {
            ' '..='~' => write!(out, "{letter}"),
            _ => write!(out, "{}", letter.escape_unicode()),
        })
    }
}
