//! The unit in which a project's settings are judged, shown and remembered.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Table, explain};

/// These lists name all that there is. Every other list adds to the one below it.
const WHOLE_LISTS: [[&str; 2]; 2] = [["permissions", "availableTools"], ["sandbox", "profiles"]];

/// One value, or one entry of a list that adds up. An entry is still wrapped in a list.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    key: Vec<String>,
    value: Value,
}

impl Setting {
    /// An empty table yields nothing, and neither does an empty list that adds up.
    pub fn all_in(table: &Table) -> Vec<Self> {
        table.iter().flat_map(|(name, value)| Self::all_at(vec![name.clone()], value)).collect()
    }

    fn all_at(key: Vec<String>, value: &Value) -> Vec<Self> {
        match value {
            // A server is one thing: half of another's arguments would make a third.
            Value::Object(table) if !matches!(&key[..], [mcp, servers, _] if mcp == "mcp" && servers == "servers") =>
            {
                let below = |name| [&key[..], std::slice::from_ref(name)].concat();
                table.iter().flat_map(|(name, value)| Self::all_at(below(name), value)).collect()
            }
            Value::Array(entries) if adds_up(&key) => {
                entries.iter().map(|entry| Self { key: key.clone(), value: [entry.clone()].into() }).collect()
            }
            _ => vec![Self { key, value: value.clone() }],
        }
    }

    /// An entry of `permissions.whitelist`.
    pub fn approval(rule: &str) -> Self {
        Self { key: vec!["permissions".into(), "whitelist".into()], value: [rule].into() }
    }

    pub fn allowed_domain(entry: &str) -> Self {
        Self { key: ["sandbox", "network", "allowedDomains"].map(String::from).into(), value: [entry].into() }
    }

    pub fn key(&self) -> Vec<&str> {
        self.key.iter().map(String::as_str).collect()
    }

    pub fn value<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        T::deserialize(&self.value)
    }

    /// The key, fit for a notice.
    pub fn name(&self) -> String {
        self.key.iter().map(|step| explain::key(step)).collect::<Vec<_>>().join(".")
    }

    pub(super) fn lay_over(&self, table: &mut Table) {
        let Some((first, rest)) = self.key.split_first() else { return };
        let slot = rest.iter().fold(table.entry(first).or_insert(Value::Null), |parent, step| {
            if !parent.is_object() {
                *parent = Value::Object(Table::new());
            }
            &mut parent[step]
        });
        match (slot, &self.value) {
            (Value::Array(list), Value::Array(more)) if adds_up(&self.key) => list.extend_from_slice(more),
            (slot, value) => *slot = value.clone(),
        }
    }
}

fn adds_up(key: &[String]) -> bool {
    !WHOLE_LISTS.iter().any(|whole| key == whole)
}

/// One line of printable ASCII, so that nothing in it can hide or pass for something else.
impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key.iter().map(|step| step.escape_default().to_string()).collect::<Vec<_>>().join(".");
        let text = match (&self.key()[..], self.value.as_array().map(Vec::as_slice)) {
            ([.., "apiKey"], _) => format!("{key} = (not shown)"),
            (_, Some([entry])) if adds_up(&self.key) => format!("{key} += {entry}"),
            _ => format!("{key} = {}", self.value),
        };
        text.chars().try_for_each(|letter| match letter {
            ' '..='~' => write!(out, "{letter}"),
            _ => write!(out, "{}", letter.escape_unicode()),
        })
    }
}
